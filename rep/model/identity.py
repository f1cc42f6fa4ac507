"""Where a container finds its instance identity."""

FEATURE = "instance identity"
MOUNT = "/etc/cf-instance-credentials"
CERTIFICATE_FILE = "instance.crt"
KEY_FILE = "instance.key"
VARIABLES = {
    "CF_INSTANCE_CERT": f"{MOUNT}/{CERTIFICATE_FILE}",
    "CF_INSTANCE_KEY": f"{MOUNT}/{KEY_FILE}",
}
NOTE = "instance-identity"
"""The key of the note, in a container's record, that names its directory on the cell."""
