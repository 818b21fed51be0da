"""Scopes that take much memory for their number of records, each in another way."""

import random
import uuid
from collections.abc import Callable
from typing import Any

Item = dict[str, Any]

_HAN = [chr(code) for code in range(0x4E00, 0x9FA0)]


def _memory(number: int, text: str = "text", kind: str = "note", **more: object) -> Item:
    content = {"kind": kind, "text": text}
    return {"family": "atomic-memory", "artifact_id": f"m{number}", "content": content, **more}


def _han(draw: random.Random, length: int) -> str:
    return "".join(draw.choices(_HAN, k=length))


def _uuids(number: int, draw: random.Random) -> Item:
    return _memory(number, " ".join(str(uuid.UUID(bytes=draw.randbytes(16))) for _ in range(220)))


def _long_tokens(number: int, draw: random.Random) -> Item:
    return _memory(number, draw.randbytes(4000).hex())


def _tags(number: int, draw: random.Random) -> Item:
    return _memory(number, tags=[f"😀{draw.randbytes(31).hex()}" for _ in range(32)])


def _names(number: int, draw: random.Random) -> Item:
    context = {"author": _han(draw, 256), "thread": _han(random.Random(number // 2), 256)}
    return _memory(number, kind="😀" + draw.randbytes(63).hex(), context=context) | {
        "artifact_id": f"{number:0128}"
    }


def _metadata(number: int, draw: random.Random) -> Item:
    return _memory(number, metadata={"zeros": [0] * 32_000})


def _layers(number: int, draw: random.Random) -> Item:
    return _memory(number, layers={"l0": "a", "l1": "b"}, context={"thread": "thread", "position": number})


KINDS: dict[str, Callable[[int, random.Random], Item]] = {
    "220 UUIDs": _uuids,
    "One long token": _long_tokens,
    "32 distinct tags": _tags,
    "Long, distinct names": _names,
    "64 KB of metadata": _metadata,
    "Three vectors, little text": _layers,
}


def odd_records(kind: str, count: int) -> list[Item]:
    draw = random.Random(0)
    return [KINDS[kind](number, draw) for number in range(count)]
