"""The option that `rep push` and `rep buildpacks` share."""

import click

_OFFICIAL_BASE_URL = "https://github.com/cloudfoundry"

base_url_option = click.option(
    "--buildpack-base-url",
    "base_url",
    metavar="URL",
    envvar="REP_BUILDPACK_BASE_URL",
    default=_OFFICIAL_BASE_URL,
    help="Where the official buildpacks are released.  "
    f"[default: $REP_BUILDPACK_BASE_URL or {_OFFICIAL_BASE_URL}]",
)
