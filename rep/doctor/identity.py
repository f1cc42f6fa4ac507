"""Checks that a cell can issue instance identity certificates."""

from collections.abc import Iterator

from cryptography.x509 import BasicConstraints

from rep.doctor import x509
from rep.doctor.finding import CheckFailedError, Finding
from rep.doctor.trials import try_directory
from rep.executor.identity.authority import Authority
from rep.executor.identity.protocol import IdentityError
from rep.model.config import Config
from rep.model.duration import format_duration
from rep.model.identity import FEATURE

_CA = "instance_identity_ca_path"
_DIRECTORY = "instance_identity_cred_dir"
_UNTIL_THEN = "Until then the cell starts, but its containers get no certificates."


def check_identity(config: Config) -> Iterator[Finding]:
    """Checks the authority's certificate and key, and the directory for the credentials."""
    if not config.instance_identity_cred_dir:
        yield Finding("skip", "instance_identity_cred_dir is not set, so containers get none")
        return
    try:
        certificate = Authority.load(config).certificate
    except IdentityError as error:
        raise CheckFailedError(str(error), f"Correct that. {_UNTIL_THEN}") from error
    problems = list(x509.dates(_CA, certificate))
    extensions = (extension.value for extension in certificate.extensions)
    if not any(isinstance(each, BasicConstraints) and each.ca for each in extensions):
        detail = f"{_CA} is not a CA's certificate, so no peer would trust what it signs"
        problems.append(Finding("fail", detail, "Issue it again with basicConstraints = CA:TRUE."))
    if found := try_directory(config, _DIRECTORY, feature=FEATURE, until_then=_UNTIL_THEN):
        problems.append(found)
    period = format_duration(config.instance_identity_validity_period)
    issuer = certificate.subject.rfc4514_string()
    yield from problems or [Finding("ok", f"certificates for {period}, from {issuer}")]
