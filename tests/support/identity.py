"""The settings of a cell with instance identity."""

import trustme


def identity_settings(directory):
    """Writes a new authority into `directory`, and gives the keys that name it."""
    ca = trustme.CA()
    ca.cert_pem.write_to_path(directory / "identity.crt")
    ca.private_key_pem.write_to_path(directory / "identity.key")
    return {
        "instance_identity_cred_dir": str(directory / "credentials"),
        "instance_identity_ca_path": str(directory / "identity.crt"),
        "instance_identity_private_key_path": str(directory / "identity.key"),
    }
