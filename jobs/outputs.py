"""The files that jobs write for their users."""

from pathlib import Path

from schemas.errors import invalid


def require_new_file(out: Path) -> None:
    if out.exists() or not out.parent.is_dir():
        raise invalid(["--out"], f"{out} must be a new file in an existing folder")
