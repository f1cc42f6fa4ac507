"""Instance identity: the certificates, their files, and their rotation in virtual time."""

import asyncio
import ipaddress
import os

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from msgspec.structs import replace

from rep.base.virtual import VirtualLoop
from rep.doctor import run_checks
from rep.doctor.identity import check_identity
from rep.executor.identity import authority
from rep.executor.identity.files import CredentialFiles
from rep.executor.identity.protocol import IdentityError, Subject, Validity
from rep.model.config import Config, Pause
from rep.simulation.generate.actions import run
from rep.simulation.generate.joined import open_stage
from tests.support.identity import identity_settings
from tests.support.logs import CapturedLog


@pytest.fixture
def config(tmp_path):
    return Config(backend="process", **identity_settings(tmp_path))


async def issued(config, subject):
    files = CredentialFiles.open(config, "u")
    directory = await files.make_directory("g")
    validity = await files.issue(directory, subject)
    leaf, ca = x509.load_pem_x509_certificates((directory / "instance.crt").read_bytes())
    leaf.verify_directly_issued_by(ca)
    return files, directory, leaf, validity


def doctor(config):
    ((_, finding),) = run_checks({"identity": check_identity}, config, timeout_s=60)
    return f"{finding.status}: {finding.detail}"


async def test_a_certificate_has_diegos_form_and_only_the_container_can_reach_its_key(config):
    umask = os.umask(0o077)
    try:
        _, directory, leaf, validity = await issued(
            config, Subject("g", "10.0.0.2", ("app:a", "space:é", "app:a"))
        )
    finally:
        os.umask(umask)
    assert [{each.value for each in part} for part in leaf.subject.rdns] == [
        {"app:a", "space:é"},
        {"g"},
    ]
    names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert [name.value for name in names] == ["g", ipaddress.ip_address("10.0.0.2")]
    assert validity.end_s - validity.start_s == 86400
    key = (directory / "instance.key").read_bytes()
    assert key.startswith(b"-----BEGIN RSA PRIVATE KEY-----")
    assert load_pem_private_key(key, None).public_key() == leaf.public_key()
    paths = (directory.parent.parent, directory, *directory.iterdir())
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o700, 0o755, 0o644, 0o644]
    assert doctor(config).startswith("ok: certificates for 24h")


async def test_a_guid_too_long_for_a_common_name_is_only_an_alternative_name(config):
    _, _, leaf, _ = await issued(config, Subject("g" * 65, ""))
    names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    assert (leaf.subject.rdns, names.critical, names.value[0].value) == ([], True, "g" * 65)


async def test_a_pair_is_kept_only_if_it_is_whole_and_from_this_authority(config, tmp_path):
    files, directory, _, validity = await issued(config, Subject("g", ""))
    assert await files.held(directory) == validity
    other = CredentialFiles.open(Config(**identity_settings(tmp_path)), "other")
    assert await other.held(directory) is None
    await other.sweep([])
    (directory / "instance.crt.tmp").touch()
    assert await files.held(directory) is None
    await files.sweep(["g"])
    assert (directory / "instance.key").exists()
    (directory.parent / ".rep-probe-1").touch()
    await files.sweep([])
    assert not list(directory.parent.iterdir())


async def test_a_key_that_cannot_be_made_is_an_error_with_its_cause(config, monkeypatch):
    monkeypatch.setattr(authority, "_KEYGEN", "/missing.py")
    with pytest.raises(IdentityError, match=r"cannot make a key: .*missing\.py"):
        await issued(config, Subject("g", ""))


@pytest.mark.parametrize(
    ("key", "content", "said"),
    [
        ("ca_path", None, "instance_identity_ca_path: cannot read"),
        ("ca_path", b"text", "instance ID CA is not PEM-encoded"),
        ("private_key_path", b"", "instance ID key is not PEM-encoded"),
        ("private_key_path", trustme.CA().private_key_pem.bytes(), "is not the key of the first"),
        ("cred_dir", b"", "instance_identity_cred_dir: cannot write"),
    ],
    ids=["no-ca", "bad-ca", "bad-key", "other-key", "no-directory"],
)
def test_the_cell_and_the_doctor_name_a_bad_file(config, tmp_path, key, content, said):
    if content is not None:
        (tmp_path / "bad").write_bytes(content)
    config = replace(config, **{f"instance_identity_{key}": str(tmp_path / "bad")})
    with pytest.raises(IdentityError, match=said):
        CredentialFiles.open(config, "u")
    assert doctor(config).startswith("fail")
    assert said in doctor(config)


@pytest.mark.parametrize(("life_s", "due_s"), [(86400, 84600), (14400, 12600), (80, 70)])
def test_renewal_is_due_when_it_is_in_diego(life_s, due_s):
    assert Validity(0, life_s).renewal_s == due_s


def test_rotation_keeps_its_time_across_a_restart_and_outlasts_a_short_failure():
    async def play():
        config = Config(
            backend="sim",
            instance_identity_cred_dir="/credentials",
            instance_identity_validity_period=Pause(160),
        )
        async with open_stage(config, seed=1, sink=CapturedLog()) as stage:
            await stage.start()
            guid = (await stage.app_is(stage.app(run()))).instance_guid
            first = stage.credentials.validities[guid]

            async def replaced(old):
                await stage.until(lambda: stage.credentials.validities[guid] != old)
                return stage.credentials.validities[guid]

            await asyncio.sleep(50)
            await stage.kill()
            await stage.start()
            second = await replaced(first)
            assert second.start_s - first.start_s == pytest.approx(140, abs=1)

            stage.credentials.problem = "full"
            await asyncio.sleep(150)
            stage.credentials.problem = ""
            third = await replaced(second)
            assert 150 <= third.start_s - second.start_s < 160

            stage.credentials.problem = "full"
            record = stage.cell.executor.find(guid)
            await stage.until(lambda: record.failed)
            assert record.failure_reason == "cred-manager-runner exited: full"
            stage.credentials.problem = ""
            await stage.empty()
            await stage.terminate()

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(play())
