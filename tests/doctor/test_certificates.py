from datetime import UTC, datetime, timedelta

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from rep.doctor import CHECKS, run_checks
from rep.doctor.finding import CheckFailedError
from rep.doctor.x509 import read
from rep.model.config import Config

NAMES = ("127.0.0.1", "cell-1.cell.service.cf.internal")
JOINED = {"bbs_address": "https://127.0.0.1:1"}


def days(count):
    return datetime.now(UTC) + timedelta(days=count)


@pytest.fixture(scope="module")
def ca():
    return trustme.CA()


@pytest.fixture
def files(tmp_path, ca):
    def write(chain, key, *, trusted=None, keys=("ca_cert_file", "cert_file", "key_file")):
        contents = (trusted or ca.cert_pem.bytes(), chain, key)
        for name, content in zip(keys, contents, strict=True):
            (tmp_path / name).write_bytes(content)
        return {name: str(tmp_path / name) for name in keys}

    return write


def issue(ca, *names, **options):
    """Issues a certificate, and returns its chain and its key."""
    leaf = ca.issue_cert(*names or NAMES, **{"key_type": trustme.KeyType.RSA} | options)
    return b"".join(pem.bytes() for pem in leaf.cert_chain_pems), leaf.private_key_pem.bytes()


def reissue(pem, ca, *, usage=None, until=None):
    """Issues a certificate again with another usage or expiry, for which trustme has no option."""
    old = x509.load_pem_x509_certificate(pem)
    builder = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), 1, days(-9), until or days(99)
    )
    for each in old.extensions:
        replaced = usage and isinstance(each.value, x509.ExtendedKeyUsage)
        value = x509.ExtendedKeyUsage([usage]) if replaced else each.value
        builder = builder.add_extension(value, each.critical)
    key = serialization.load_pem_private_key(ca.private_key_pem.bytes(), None)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def only_finding(check, **settings):
    ((_, found),) = run_checks({check: CHECKS[check]}, Config(**settings), timeout_s=60)
    return f"{found.status}: {found.detail} -- {found.fix}"


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        (NAMES, {}, "ok: for 127.0.0.1 and cell-1.cell.service.cf.internal, valid until"),
        (("127.0.0.1", "*.Cell.service.cf.internal"), {}, "ok: "),
        (("127.0.0.1", "*.service.cf.internal"), {}, "with DNS:cell-1.cell.service.cf.internal"),
        (NAMES[1:], {}, "fail: cert_file is not for 127.0.0.1, but for cell-1."),
        (NAMES, {"not_after": days(-1)}, "fail: cert_file expired on"),
        (NAMES, {"not_after": days(29)}, "warn: cert_file expires on"),
        (NAMES, {"not_after": days(31)}, "ok: "),
        (NAMES, {"not_before": days(1)}, "fail: cert_file is not valid until"),
        (NAMES, {"key_type": trustme.KeyType.ECDSA}, "warn: cert_file has no RSA key"),
    ],
)
def test_names_dates_and_key_type(ca, files, names, options, expected):
    assert expected in only_finding("cell-cert", **JOINED, **files(*issue(ca, *names, **options)))


def test_only_a_joined_cell_needs_both_usages_and_its_name(ca, files):
    chain, key = issue(ca)
    serving = files(reissue(chain, ca, usage=x509.OID_SERVER_AUTH), key)
    assert "fail: cert_file lacks the key usage clientAuth" in only_finding(
        "cell-cert", **JOINED, **serving
    )
    assert "ok: for 127.0.0.1, valid" in only_finding("cell-cert", cell_id="other", **serving)


def test_the_chain_must_lead_to_the_ca(ca, files):
    chain, key = issue(ca.create_child_ca())
    assert "ok: " in only_finding("cell-cert", **files(chain, key))
    alone = x509.load_pem_x509_certificate(chain).public_bytes(serialization.Encoding.PEM)
    for bad in ((alone, key), issue(trustme.CA())):
        assert "fail: cert_file is not issued by ca_cert_file" in only_finding(
            "cell-cert", **files(*bad)
        )


def test_an_expired_ca_fails_unless_it_has_been_renewed(ca, files):
    expired, leaf = reissue(ca.cert_pem.bytes(), ca, until=days(-1)), issue(ca)
    found = only_finding("cell-cert", **files(*leaf, trusted=expired))
    assert found.startswith("fail: cert_file's issuer")
    assert "expired on" in found
    assert "ok: " in only_finding(
        "cell-cert", **files(*leaf, trusted=expired + ca.cert_pem.bytes())
    )


def test_files_must_load(ca, files):
    (chain, key), (_, other_key) = issue(ca), issue(ca)
    assert "do not belong together" in only_finding("cell-cert", **files(chain, other_key))
    assert "holds no PEM" in only_finding("cell-cert", **files(chain, key, trusted=b"junk"))
    absent = files(chain, key) | {"key_file": "/no/such/key"}
    assert "fail: key_file: cannot read /no/such/key" in only_finding("cell-cert", **absent)


def test_lockets_own_certificate_is_checked(ca, files):
    cell = JOINED | files(*issue(ca))
    assert "skip: the same files" in only_finding("locket-cert", **cell)
    keys = ("locket_ca_cert_file", "locket_client_cert_file", "locket_client_key_file")
    expired = files(*issue(ca, not_after=days(-1)), keys=keys)
    assert "fail: locket_client_cert_file expired" in only_finding("locket-cert", **cell, **expired)


def test_download_certificates_need_not_share_an_authority(ca, files):
    keys = ("path_to_tls_ca_cert", "path_to_tls_cert", "path_to_tls_key")
    assert "ok: " in only_finding("download-cert", **files(*issue(trustme.CA()), keys=keys))
    expired = files(*issue(ca, not_after=days(-1)), keys=keys)
    assert "fail: path_to_tls_cert expired" in only_finding("download-cert", **expired)
    old_ca = files(*issue(ca), trusted=reissue(ca.cert_pem.bytes(), ca, until=days(-1)), keys=keys)
    assert "fail: path_to_tls_ca_cert expired" in only_finding("download-cert", **old_ca)


def test_an_empty_bundle_adds_nothing(tmp_path):
    (bundle := tmp_path / "empty").write_text("\n")
    found = only_finding("download-cert", path_to_ca_certs_for_downloads=str(bundle))
    assert found == "ok: trusts the system's authorities -- "


def test_an_endless_file_is_refused():
    with pytest.raises(CheckFailedError, match="cert_file: /dev/zero is over the limit of 16 MiB"):
        read("cert_file", "/dev/zero")
