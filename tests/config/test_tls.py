import pytest

from rep.config.tls import TLSError, load_all
from rep.model.config import Config
from tests.support.agent import running_agent
from tests.support.blobstore import Blobstore, make_tar
from tests.support.fake_diego import Certificates
from tests.support.work import download, serial, task, upload


@pytest.fixture
def certificates(tmp_path):
    return Certificates(tmp_path)


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [
        ("cert_file", "absent", "cert_file: cannot read .*absent: No such file"),
        ("ca_cert_file", "cell.key", "ca_cert_file: .* holds no PEM certificate"),
        ("key_file", "foreign.key", "cert_file and key_file: .* do not belong together"),
        ("key_file", "ca.crt", "must be PEM, with no passphrase"),
        ("locket_client_key_file", "foreign.key", "locket_client_key_file: .* do not belong"),
        ("trusted_system_certificates_path", "ca.crt", "certificates_path: .* is not a directory"),
        ("path_to_tls_ca_cert", "absent", "path_to_tls_ca_cert: cannot read"),
    ],
)
def test_a_bad_file_is_named(certificates, tmp_path, key, name, message):
    names = {"ca_cert_file": "ca.crt", "cert_file": "cell.crt", "key_file": "cell.key", key: name}
    files = {each: str(tmp_path / file) for each, file in names.items()}
    with pytest.raises(TLSError, match=message):
        load_all(Config(bbs_address="https://bbs.test", **files))


@pytest.mark.parametrize(
    ("trust", "identified", "failed"),
    [
        ("path_to_ca_certs_for_downloads", True, False),
        ("path_to_tls_ca_cert", True, False),
        ("skip_cert_verify", True, False),
        ("path_to_tls_ca_cert", False, True),
        (None, True, True),
    ],
)
async def test_transfers_use_the_configured_certificates(
    certificates, tmp_path, trust, identified, failed
):
    settings = {trust: trust == "skip_cert_verify" or str(certificates.ca_file)} if trust else {}
    if identified:
        cert, key = map(str, certificates.cell)
        settings |= {"path_to_tls_cert": cert, "path_to_tls_key": key}
    async with (
        Blobstore(ssl=certificates.server_context()) as blobs,
        running_agent("process", tmp_path, **settings) as agent,
    ):
        url = blobs.put("app", make_tar({"f": b"x"}))
        action = serial(download(url), upload("/tmp/app/f", blobs.url("upload")))
        record = await agent.run(task("t", action))
    assert record["failure_reason"] == ("Downloading failed" if failed else "")
    assert len(blobs.uploads) == (not failed)
