"""Slack's export: a folder for each channel, and in it a file of messages for each day."""

import functools
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, Field

from jobs.ingest.readers.exports.layout import EVENTS, Layout, RecordRows, has_keys, parsed
from jobs.ingest.readers.json_values import Record, json_records
from jobs.ingest.readers.memories import memories_of
from jobs.ingest.readers.reading import Reading
from jobs.ingest.readers.sources import Source
from jobs.ingest.rows import CONTEXT_FIELDS, ID_FIELDS
from jobs.ingest.times import EPOCH, ISO_DAY, iso_time

SPOKEN = (
    None,
    "bot_message",
    "slackbot_response",
    "me_message",
    "thread_broadcast",
    "reply_broadcast",
    "file_share",
    "file_comment",
)
"""The subtypes that are no events."""
TEXT_KEYS = "pretext", "title", "text", "value", "fields", "elements", "blocks"
LISTS_OF_NAMES = "users.json", "org_users.json", "channels.json", "groups.json"
STAMP = re.compile(r"\d{1,10}\.(?P<fraction>\d+)")
MARKUP = re.compile(r"<([@#!]|(?=[a-z]+:))([^<>|]+)(?:\|([^<>]*))?>")

Stamp = Annotated[Decimal, Field(gt=0, lt=10**10)]
"""Seconds since 1970. Within a channel it is also the message's id."""


class _Profile(BaseModel):
    real_name: str | None = None
    display_name: str | None = None
    name: str | None = None

    @property
    def best_name(self) -> str | None:
        return self.real_name or self.display_name or self.name


class _Listed(_Profile):
    """A user or a channel."""

    id: str
    profile: _Profile = _Profile()


class _Message(BaseModel):
    ts: Stamp | None = None
    thread_ts: Stamp | None = None
    subtype: str | None = None
    text: str | None = None
    user: str | None = None
    username: str | None = None
    bot_id: str | None = None
    user_profile: _Profile | None = None
    bot_profile: _Profile | None = None
    blocks: list[dict[str, Any]] | None = None
    attachments: list[dict[str, Any]] | None = None

    def spoken(self) -> str:
        """Beside a text, blocks repeat it. An attachment is an app's own, a forwarded message or a link's preview."""
        text = (self.text or "").strip()
        texts = [text] if text else list(_texts_in(self.blocks))
        for attachment in self.attachments or ():
            if not (text and "from_url" in attachment) or attachment.get("is_share"):
                texts += list(_texts_in(attachment)) or _texts_in(attachment.get("fallback"))
        return "\n".join(texts)


def _texts_in(part: object) -> Iterator[str]:
    if isinstance(part, str) and part.strip():
        yield part
    elif isinstance(part, list):
        for each in part:
            yield from _texts_in(each)
    elif isinstance(part, dict) and part.get("type") != "actions":  # buttons
        for key in TEXT_KEYS:
            yield from _texts_in(part.get(key))


@functools.lru_cache(1)  # an export's files come one after another
def _names_by_id(companions: tuple[Source, ...]) -> dict[str, str]:
    lists = (file for file in companions if file.path.name in LISTS_OF_NAMES)
    listed = (parsed(_Listed, record) for file in lists for record in json_records(file.name, file.lines()))
    return {each.id: each.real_name or each.profile.best_name or each.name or each.id for each in listed}


def _plain(text: str, names: Mapping[str, str]) -> str:
    def shown(markup: re.Match[str]) -> str:
        sign, target, label = markup.groups()
        if sign == "!":  # a date, a group, or everyone
            return label or f"@{target}"
        if sign:
            return sign + (names.get(target) or label or target)
        return f"{label} ({target})" if label and label not in target else label or target

    return MARKUP.sub(shown, text).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _rows(records: Iterator[Record], file: Source, reading: Reading) -> Iterator[RecordRows]:
    stem = file.path.name.partition(".")[0]
    folder = file.path.parent.name if ISO_DAY.fullmatch(stem) else None
    channel = folder or stem or "slack"
    names_in_messages: dict[str, str] = {}
    names = ChainMap(_names_by_id(file.companions), names_in_messages)
    for record in records:
        message = parsed(_Message, record)
        profile = message.user_profile or message.bot_profile or _Profile()
        if message.user and profile.best_name:
            names_in_messages[message.user] = profile.best_name
        if message.subtype not in SPOKEN or message.ts is None:
            reading.skipped[EVENTS] += 1
            yield record, ()
            continue
        author = names.get(message.user or "") or message.username or profile.best_name
        yield (
            record,
            memories_of(
                # A file outside a channel's folder may get another name, which must not change its ids.
                f"slack:{folder or message.user or message.bot_id}:{message.ts:.6f}",
                _plain(message.spoken(), names),
                {"source": "slack", "channel": channel, "user": message.user},
                thread=f"{channel}/{message.thread_ts:.6f}" if message.thread_ts else channel,
                position=int(message.ts * 10**6),  # the same whichever days are exported
                time=iso_time(f"{message.ts:.6f}", EPOCH),
                author=author or message.user or message.bot_id,
            ),
        )


def _fits(value: Any) -> bool:
    """With a row's own fields, it is a row that was made from a message."""
    if not has_keys(value, "ts") or value.keys() & {*ID_FIELDS, *CONTEXT_FIELDS, "tags"}:
        return False
    if not (stamp := STAMP.fullmatch(str(value["ts"]))):
        return False
    return value.get("type") == "message" or ("user" in value and len(stamp["fraction"]) == 6)


LAYOUT = Layout("Slack's messages ('type' and 'ts')", _fits, _rows)
