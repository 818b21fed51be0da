"""Access keys: how one is asked for, stored and shown."""

import re
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, Self

import orjson
from pydantic import AfterValidator, Field, model_validator

from schemas.fields import NO_CONTROLS, Label, Omittable, ScopeId, ScopePrefix, Shape, format_time, length
from schemas.storage.records import Record

Role = Literal["read", "write", "admin"]
KeyState = Literal["active", "expired", "revoked"]

MAX_SCOPES_PER_KEY = 1000
UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def _future_time(text: str) -> str:
    now = datetime.now(UTC)
    try:
        if duration := re.fullmatch(r"([0-9]+)([smhd])", text):
            moment = now + timedelta(**{UNITS[duration[2]]: int(duration[1])})
        else:
            moment = datetime.fromisoformat(text)
            moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except ValueError:
        raise ValueError("must be a duration such as 45s, 10m, 12h or 30d, or an ISO 8601 time") from None
    except OverflowError:
        raise ValueError("must lie between now and the year 9999") from None
    if moment <= now:
        raise ValueError("must lie in the future")
    return format_time(moment)


class CreateKey(Shape):
    """Give `scopes`, `scope_prefix` or both; or else exactly one of `all_scopes` and `admin`."""

    name: Omittable[Annotated[Label, NO_CONTROLS]] = Field(
        None, description="A label for people. It need not be unique."
    )
    scopes: Omittable[Annotated[list[ScopeId], Field(min_length=1, max_length=MAX_SCOPES_PER_KEY)]] = None
    scope_prefix: Omittable[ScopePrefix] = Field(
        None,
        description="Opens every scope whose id starts with this text, in the same letter case, future ones too.",
    )
    all_scopes: bool = False
    admin: bool = False
    write: bool = False
    expires: Omittable[Annotated[str, length(64), AfterValidator(_future_time)]] = Field(
        None, description="A duration such as `45s`, `10m`, `12h` or `30d`, or an ISO 8601 time."
    )

    @model_validator(mode="after")
    def _has_one_reach(self) -> Self:
        if bool(self.scopes or self.scope_prefix) + self.all_scopes + self.admin != 1:
            raise ValueError("give scopes, scope_prefix or both; or else exactly one of all_scopes and admin")
        return self

    @property
    def role(self) -> Role:
        return "admin" if self.admin else "write" if self.write else "read"


class NewKey(Shape):
    id: str
    token: str = Field(description="Shown only this once.")


class KeyDescription(Shape):
    id: str
    name: str | None
    role: Role
    scopes: list[str] | None = Field(description="The scopes that it names. `null` is every scope.")
    scope_prefix: str | None = Field(description="It also opens every scope whose id starts with this.")
    state: KeyState
    created_at: str
    expires_at: str | None
    revoked_at: str | None


@dataclass(slots=True, kw_only=True)
class KeyRecord(Record):
    token_sha256: str
    role: Role
    scopes: list[str] | None
    """None is every scope; an empty list names none."""
    created_at: str
    expires_at: str | None = None
    revoked_at: str | None = None
    name: str | None = None
    scope_prefix: str | None = None

    def encode(self) -> bytes:
        """A release that does not know a field refuses the whole table, and may be serving the same store."""
        fields = asdict(self)
        for optional in ("name", "scope_prefix"):
            if fields[optional] is None:
                del fields[optional]
        return orjson.dumps(fields)
