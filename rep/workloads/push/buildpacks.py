"""Names buildpacks, and knows where Cloud Foundry's official ones are released."""

import re
from collections.abc import Collection
from fnmatch import translate
from pathlib import Path
from typing import NamedTuple

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}")

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://|[\w.-]+@[\w.-]+:")


class Official(NamedTuple):
    """One of Cloud Foundry's own buildpacks."""

    language: str
    version: str
    signs: tuple[str, ...]
    """Patterns for the files of an app that it may claim, and so is worth fetching for."""

    @property
    def name(self) -> str:
        return f"{self.language.replace('-', '_')}_buildpack"

    def url(self, base_url: str, stack: str) -> str:
        project, tag = f"{self.language}-buildpack", f"v{self.version}"
        release = f"{base_url.rstrip('/')}/{project}/releases/download/{tag}"
        return f"{release}/{project}-{stack}-{tag}.zip"

    def may_claim(self, files: Collection[str]) -> bool:
        signs = re.compile("|".join(map(translate, self.signs)))
        return bool(self.signs) and any(map(signs.match, files))


# The versions and the order of detection are those of cf-deployment 58.
OFFICIAL = {
    each.name: each
    for each in (
        Official("staticfile", "1.6.38", ("Staticfile",)),
        Official("java", "5.0.4", ("META-INF/*", "WEB-INF/*", "*.class", "*.jar", "*.groovy")),
        Official("ruby", "1.11.1", ("Gemfile", "gems.rb")),
        Official("dotnet-core", "2.4.51", ("*.[cf]sproj", "*.vbproj", "*.runtimeconfig.json")),
        Official("nodejs", "1.9.2", ("package.json",)),
        Official("go", "1.10.47", ("go.mod", "*.go")),
        Official(
            "python",
            "1.9.1",
            ("requirements.txt", "setup.py", "pyproject.toml", "Pipfile", "environment.yml"),
        ),
        Official("php", "5.0.6", ("composer.json", "*.php")),
        Official("nginx", "1.2.38", ("nginx.conf",)),
        Official("r", "1.2.28", ("r.yml", "*.[rR]")),
        Official("binary", "2.0.0", ()),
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
