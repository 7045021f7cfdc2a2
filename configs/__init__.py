"""The packaged configs."""

from pathlib import Path


def packaged() -> dict[str, Path]:
    """Return their files, by name."""
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
