"""Who is calling, and what that caller may do."""

from dataclasses import dataclass
from typing import Literal

from schemas.errors import ScopefuseError

Permission = Literal["public", "key", "read", "write", "admin"]
"""`key` is any valid key; `read` and `write` also need the request's scope to be one of the key's."""


@dataclass(frozen=True)
class Caller:
    key_id: str | None = None
    """None on a server that asks for no keys."""
    role: Literal["read", "write", "admin"] = "admin"
    scopes: frozenset[str] | None = None
    """None is every scope."""

    def require(self, permission: Permission, scope_id: object = None) -> None:
        if self.role != "admin" and permission not in ("public", "key", "read", self.role):
            raise ScopefuseError("forbidden", f"this needs a key with {permission} permission")
        # A scope id that is no string names no scope, and is refused when the request is validated.
        if isinstance(scope_id, str) and self.scopes is not None and scope_id not in self.scopes:
            raise ScopefuseError("forbidden", f"the key does not open the scope {scope_id!r}")
