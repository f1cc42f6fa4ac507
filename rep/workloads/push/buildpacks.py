"""Names buildpacks, and knows where Cloud Foundry's official ones are released."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}")

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://|[\w.-]+@[\w.-]+:")


class Official(NamedTuple):
    """One of Cloud Foundry's own buildpacks."""

    language: str
    version: str
    signs: str
    """A pattern for the paths that its `bin/detect` looks for, which make it worth fetching."""

    @property
    def name(self) -> str:
        return f"{self.language.replace('-', '_')}_buildpack"

    def url(self, base_url: str, stack: str) -> str:
        project, tag = f"{self.language}-buildpack", f"v{self.version}"
        release = f"{base_url.rstrip('/')}/{project}/releases/download/{tag}"
        return f"{release}/{project}-{stack}-{tag}.zip"

    def may_claim(self, files: Collection[str]) -> bool:
        return any(map(re.compile(self.signs).fullmatch, files))


_JAVA = (
    r"META-INF/MANIFEST\.MF|(BOOT|WEB)-INF/.+|pom\.xml|build\.gradle(\.kts)?"
    r"|[^/]+\.(jar|war|groovy)|([^/]+/)?lib/[^/]+\.jar|([^/]+/){0,2}[^/]+\.class"
    r"|(application-root/|staged-app/)?start"
)
_GO = r"go\.mod|glide\.yaml|Gopkg\.toml|Godeps/.+|vendor/vendor\.json|(src/.+|[^/]+)\.go"
_DOTNET = r"[^/]+\.runtimeconfig\.json|.+\.(cs|fs|vb)proj"

# The versions and the order of detection are those of cf-deployment 58.
OFFICIAL = {
    each.name: each
    for each in (
        Official("staticfile", "1.6.38", "Staticfile"),
        Official("java", "5.0.4", _JAVA),
        Official("ruby", "1.11.1", "Gemfile"),
        Official("dotnet-core", "2.4.51", _DOTNET),
        Official("nodejs", "1.9.2", r"package\.json"),
        Official("go", "1.10.47", _GO),
        Official("python", "1.9.1", r"requirements\.txt|setup\.py|Pipfile|environment\.yml"),
        Official("php", "5.0.6", r"composer\.json|.+\.php"),
        Official("nginx", "1.2.38", r"nginx\.conf"),
        Official("r", "1.2.28", r"r\.yml"),
        Official("binary", "2.0.0", ""),
    )
}


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def reference(text: str, base: Path) -> str | Path:
    """A buildpack's name or URL as it is, or its local path from `base`. Raises `ValueError`."""
    if NAME.fullmatch(text := text.strip()) or is_url(text):
        return text
    try:
        (path := base / Path(text).expanduser()).stat()
    except (OSError, RuntimeError, ValueError):
        path = None
    if not (text and path):
        raise ValueError(f'"{text[:200]}" is not a name or a URL, nor a path from {base.resolve()}')
    return path
