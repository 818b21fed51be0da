"""Who is calling, and what that caller may do."""

from dataclasses import dataclass
from typing import Literal

from cluster.tables.keys import Keyring
from schemas.api.keys import Role
from schemas.errors import ScopefuseError, SetupError
from schemas.fields import MAX_SCOPE_ID_LENGTH

Permission = Literal["public", "key", "read", "write", "admin"]
"""`key` is any valid key; `read` and `write` also need the request's scope to be one of the key's."""

GRANTED: dict[Role | None, set[Permission]] = {
    None: {"public"},
    "read": {"public", "key", "read"},
    "write": {"public", "key", "read", "write"},
    "admin": {"public", "key", "read", "write", "admin"},
}


@dataclass(frozen=True)
class Caller:
    key_id: str | None = None
    role: Role | None = "admin"
    scopes: frozenset[str] | None = None
    """Those that the key names. None is every scope."""
    scope_prefix: str | None = None
    """The key also opens every scope whose id starts with this."""

    def require(self, permission: Permission, scope_id: str | None = None) -> None:
        if permission not in GRANTED[self.role]:
            raise ScopefuseError("forbidden", f"this needs a key with {permission} permission")
        if scope_id is not None and not self._opens(scope_id):
            raise ScopefuseError("forbidden", f"the key does not open the scope {scope_id!r}")

    def _opens(self, scope_id: str) -> bool:
        if self.scopes is None or scope_id in self.scopes:
            return True
        return self.scope_prefix is not None and scope_id.startswith(self.scope_prefix)

    def opened_under(self, prefix: str) -> tuple[frozenset[str], str | None]:
        """What it opens of the ids with that prefix: some by name, and all with the prefix returned, if any."""
        own = "" if self.scopes is None else self.scope_prefix
        named = frozenset(scope_id for scope_id in self.scopes or () if scope_id.startswith(prefix))
        if own is not None and (own.startswith(prefix) or prefix.startswith(own)):
            return named, max(own, prefix, key=len)
        return named, None

    def tenant(self, scope_id: str | None = None) -> str:
        """The name under which a request is rate-limited: its scope's id or, without one, its key's."""
        if scope_id and len(scope_id) <= MAX_SCOPE_ID_LENGTH and "/" not in scope_id:
            return scope_id
        return f"/{self.key_id}"


ANYBODY = Caller()
"""The caller of a server that asks for no keys."""
NOBODY = Caller(role=None, scopes=frozenset())
"""The caller of a public path, whose token is not looked at."""


async def authenticate(keyring: Keyring, authorization: str) -> Caller:
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "bearer" or not (token := token.strip()):
        raise ScopefuseError("unauthorized", "this server needs a key, as `Authorization: Bearer TOKEN`")
    try:
        key = await keyring.find(token)
    except SetupError as error:  # its message names paths, which are not for strangers
        raise ScopefuseError("internal_error", "the server cannot read its keys; see its log") from error
    if key is None:
        raise ScopefuseError("unauthorized", "no key has this token")
    if (state := key.state) != "active":
        raise ScopefuseError("unauthorized", f"the key {key.id} is {state}")
    return Caller(key.id, key.record.role, key.scopes, key.record.scope_prefix)
