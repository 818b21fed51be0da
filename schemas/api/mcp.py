"""What the MCP tools take and give. The descriptions are written for the model that calls them."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from schemas.api.memories import Cursor, Order
from schemas.api.where import Where
from schemas.errors import MAX_NAME_CHARACTERS, ScopefuseError, invalid
from schemas.fields import Count, Kind, Label, MemoryId, Omittable, Tag, Time, TimeToLive

MAX_MESSAGE_BYTES = 2 * 2**20  # the longest text, with every character escaped
MAX_MESSAGE_VALUES, MAX_MESSAGE_DEPTH = 20_000, 64


class Message(BaseModel):
    """Any JSON-RPC message that is small enough for the SDK to parse on the event loop."""

    encoded: str

    @model_validator(mode="before")
    @classmethod
    def _within_limits(cls, message: object) -> dict[str, str]:
        level, count = [message], 0
        for _ in range(MAX_MESSAGE_DEPTH):
            nests = [nest for nest in level if isinstance(nest, dict | list)]
            if (count := count + sum(map(len, nests))) > MAX_MESSAGE_VALUES:
                break
            level = [value for nest in nests for value in (nest.values() if isinstance(nest, dict) else nest)]
            if not level:
                return {"encoded": json.dumps(message)}
        limits = f"{MAX_MESSAGE_VALUES:,} values, nested {MAX_MESSAGE_DEPTH} deep"
        raise ScopefuseError("request_too_large", f"a message may hold {limits}")


class Arguments(BaseModel):
    """Not strict about types, since models write "5" for 5."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_and_given(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        for name in arguments:
            if name not in cls.model_fields:
                known = ", ".join(cls.model_fields)
                raise invalid(
                    [name[:MAX_NAME_CHARACTERS]], f"is no argument of this tool, which takes {known}"
                )
        # Some models send null for every argument that they do not use, so it must not clear a field.
        return {name: value for name, value in arguments.items() if value is not None}


Id = Annotated[MemoryId, Field(description="As another tool gave it.")]
Text = Annotated[str, Field(description="A fact that makes sense by itself, or a document of up to 256 KiB.")]
TagList = Annotated[list[Tag], Field(max_length=32)]


class Filters(Arguments):
    tags: Omittable[TagList] = Field(None, description="Only memories that have all of these.")
    kind: Omittable[Kind] = Field(None, description="Only memories of this kind.")
    thread: Omittable[Label] = Field(None, description="Only this conversation or document.")
    author: Omittable[Label] = Field(None, description="Only what this author said.")
    since: Omittable[Time] = Field(None, description="Only from this ISO 8601 time on. UTC without a zone.")
    until: Omittable[Time] = Field(None, description="Only before this time.")
    where: Omittable[Where] = None


class Search(Filters):
    query: str = Field(description="A question or keywords, in English or Chinese.")
    limit: int = Field(5, ge=1, le=20)
    around: int = Field(0, ge=0, le=5, description="Also give this many memories each way in a hit's thread.")
    now: Omittable[Time] = Field(
        None, description='The user\'s present time with its zone, by which "yesterday" in the query is read.'
    )


class List(Filters):
    ids: Omittable[Annotated[list[MemoryId], Field(max_length=50)]] = Field(None, description="Only these.")
    order: Order = Field("-time", description="A minus means descending. `position` reads a thread in order.")
    limit: int = Field(20, ge=1, le=50)
    cursor: Omittable[Cursor] = Field(
        None, description="The `next_cursor` of the page before. Repeat the other arguments."
    )
    text_offset: Count = Field(0, description="Characters to skip in each text, to read on in a long one.")


class Facts(Arguments):
    tags: Omittable[TagList] = None
    kind: Omittable[Kind] = Field(None, description="Such as `preference` or `decision`.")
    metadata: Omittable[dict[str, Any]] = Field(None, description="Fields that `where` can test.")
    thread: Omittable[Label] = Field(None, description="The conversation or document that it belongs to.")
    position: Omittable[Count] = Field(None, description="Its place in the thread.")
    author: Omittable[Label] = Field(None, description="Who said it.")
    time: Omittable[Time] = Field(None, description="When it was said or happened, in ISO 8601.")


class Remember(Facts):
    text: Text
    ttl: Omittable[TimeToLive] = Field(None, description="Seconds after which it is erased for good.")


class Update(Facts):
    # Without `ttl`, by which an agent could erase what no operator can bring back.
    id: Id
    text: Omittable[str] = Field(None, description="Replaces the whole text.")


class Forget(Arguments):
    id: Id


class Shown(BaseModel):
    """A memory. Fields that it lacks are left out."""

    id: str
    text: str
    is_cut: bool = Field(description="Whether `text` is only a part. `list` reads the rest by `text_offset`.")
    text_offset: int | None = Field(None, description="Where that part starts.")
    text_length: int | None = Field(None, description="Of the whole text.")
    tags: list[str]
    time: str = Field(description="When it was said or happened, or else stored.")
    kind: str
    thread: str | None = None
    position: int | None = None
    author: str | None = None
    expires: str | None = None
    metadata: dict[str, Any] | None = None
    is_metadata_left_out: bool | None = Field(None, description="Because it is large.")


class Found(Shown):
    score: float
    before: list[Shown] | None = Field(None, description="Its neighbours, in the thread's order.")
    after: list[Shown] | None = None


class Findings(BaseModel):
    memories: list[Found] = Field(description="The best first.")
    left_out: int = Field(description="Further matches and neighbours, for which the answer had no room.")
    went_without: list[str] | None = Field(None, description="What the search had to do without.")


class Listing(BaseModel):
    memories: list[Shown]
    count: int = Field(description="Of all that match, on every page.")
    next_cursor: str | None = Field(None, description="Given if there is a further page.")


class Done(BaseModel):
    id: str
