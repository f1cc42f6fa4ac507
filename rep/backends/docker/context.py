"""Lists a build's context as the builder sees it."""

from pathlib import Path

from docker.utils import exclude_paths


def ignore_files(context: Path, dockerfile: Path) -> tuple[Path, Path]:
    """The files that may say what to leave out. The first that exists counts."""
    return dockerfile.with_name(f"{dockerfile.name}.dockerignore"), context / ".dockerignore"


def context_paths(context: Path, dockerfile: Path) -> list[Path]:
    """What is in the context and not ignored, except git's own files. Blocks."""
    found = next((path for path in ignore_files(context, dockerfile) if path.is_file()), None)
    lines = found.read_text("utf-8-sig", "replace").splitlines() if found else []
    patterns = [line.strip() for line in lines if not line.startswith("#")]
    return [context / name for name in exclude_paths(str(context), [*patterns, "**/.git"])]
