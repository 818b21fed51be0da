"""Builds scopefuse-client from the `scopefuse` package in the repository's root."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SHIPPED = "__init__.py", "py.typed", "client", "integrations"


class SharedSource(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        # A source distribution carries its own copy.
        package = (here if (here / "PKG-INFO").exists() else here.parent) / "scopefuse"
        build_data["force_include"] |= {str(package / name): f"scopefuse/{name}" for name in SHIPPED}
