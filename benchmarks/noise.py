"""The heaviest requests that one tenant can send, and a process that sends them without pause."""

import asyncio
import itertools
import json
import random
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from schemas.fields import MAX_BODY_BYTES

MARK = "~~~~~~~~"  # replaced in each request, so that no write is a repeat
LISTED_RECORDS = 15_000


class Noise(NamedTuple):
    name: str
    clients: int
    path: str
    """Below the scope's, unless it starts with /v1."""
    body: bytes | None
    holds: list[bytes] | None = None
    """Batches that the scope is given first."""
    stalls: bool = False
    """The client sends one byte of a body of the largest size."""
    reads: bool = True


def _encoded(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def _memory(number: object, text: str, **more: object) -> dict[str, Any]:
    content = {"kind": "note", "text": text}
    return {"family": "atomic-memory", "artifact_id": str(number), "content": content, **more}


def batch(count: int, item: Callable[[int], object], embed: bool = True, first: int = 0) -> bytes:
    return _encoded({"artifacts": list(map(item, range(first, first + count))), "embed": embed})


def noises(words: list[str], scope_id: str) -> Iterator[Noise]:
    choices = random.Random(0)

    def text(size: int) -> str:
        return " ".join(choices.choices(words, k=size // 3)).encode()[:size].decode(errors="ignore").strip()

    def chinese(size: int) -> str:
        return "".join(chr(choices.randrange(0x4E00, 0x5E00)) for _ in range(size))

    def long(number: int) -> object:
        return _memory(number, f"{MARK} {text(8000)}")

    def topic(number: int) -> object:
        content = {"title": "Title", "summary": MARK, "detail": text(120_000)}
        return {"family": "topic-memory", "artifact_id": str(number), "content": content}

    def skill(number: int) -> object:
        content = {
            "name": "a",
            "description": "Steps",
            "instructions": " ".join(["x" * 999] * 130),
            "validation": ["Check"],
        }
        return {"family": "skill", "artifact_id": str(number), "content": content}

    def with_metadata(value: object) -> bytes:
        return batch(250, lambda n: _memory(n, MARK, metadata={"list": value}), embed=False)

    def query(words: str, **options: object) -> bytes:
        return _encoded({"query": words, "mode": "hybrid", **options})

    search = "/artifacts/atomic-memory/search"
    some = [batch(300, lambda n: _memory(n, text(600)))]
    many = [
        batch(1000, lambda n: _memory(n, text(200)), False, first) for first in range(0, LISTED_RECORDS, 1000)
    ]
    skills = [batch(100, skill, first=first) for first in (0, 100)]
    library = _encoded({"scope_id": scope_id, "limit": 200})
    yield Noise("16 stalled uploads", 16, "/batch", b"{", stalls=True)
    yield Noise("2,000 stalled uploads", 2000, "/batch", b"{", stalls=True)
    yield Noise("1,000 texts of 8 KB", 1, "/batch", batch(1000, long))
    yield Noise("4 x 250 texts of 8 KB", 4, "/batch", batch(250, long))
    books = [{"id": str(n), "text": f"{MARK} {text(260_000)}"} for n in range(2)]
    yield Noise("memories of 256 KB", 2, "/memories", _encoded({"memories": books}))
    update = {"where": {"kind": "note"}, "set": {"metadata": {"mark": MARK}}}
    yield Noise("updates of 15,000 memories", 2, "/memories/update", _encoded(update), many)
    tests = [{f"metadata.{MARK}{n}": {"$in": list(range(39))}} for n in range(256)]
    yield Noise("filters on 256 new fields", 4, "/memories/search", query("a", where={"$or": tests}), many)
    yield Noise("metadata of 32,000 zeros", 1, "/batch", with_metadata([0] * 32_000))
    yield Noise("metadata of 21,000 lists", 4, "/batch", with_metadata([[]] * 21_000))
    keys = dict.fromkeys((f"key-{n:04}" for n in range(50)), 0)
    unknown = keys | {"family": "atomic-memory", "content": keys, "context": keys, "layers": keys}
    yield Noise("2.6 MB of unknown keys", 4, "/batch", batch(1000, lambda _: unknown))
    yield Noise("16 MB of empty lists", 4, "/batch", _encoded([[]] * 5_500_000))
    yield Noise("a 15 MB unknown key", 4, "/batch", _encoded({"k" * 15_000_000: 1}))
    yield Noise("long explained queries", 4, search, query(text(8192), explain=True, limit=100), some)
    yield Noise("slow listings", 32, "/artifacts/atomic-memory?tag=absent", None, many)
    yield Noise("long Chinese queries", 64, search, query(chinese(8192), profile="contextual"), some)
    yield Noise("512 searches that are just light", 512, search, query(text(128), limit=20), some)
    yield Noise("512 reads", 512, "/artifacts/atomic-memory/0/tags", None, some)
    yield Noise("512 refused requests", 512, "/batch", _encoded({"artifacts": [{}] * 600}))
    yield Noise("256 one-record writes", 256, "/batch", batch(1, lambda n: _memory(MARK, text(1000))))
    chinese_batch = batch(250, lambda n: _memory(n, MARK + chinese(2700)), embed=False)
    yield Noise("Chinese texts of 8 KB", 4, "/batch", chinese_batch)
    ids = batch(1000, lambda n: _memory(n, " ".join([MARK, *(str(uuid.uuid4()) for _ in range(220))])), False)
    yield Noise("texts of 220 UUIDs", 2, "/batch", ids)
    yield Noise("100 topics of 120 KB", 2, "/batch", batch(100, topic, embed=False))
    yield Noise("answers of 26 MB", 8, "/v1/skill/library", library, skills)
    yield Noise("answers that are never read", 64, "/v1/skill/library", library, skills, reads=False)


def send(url: str, scope_id: str, noise: Noise, seconds: float) -> Counter[str]:
    """For that long, and until the open requests are answered. Counts the statuses."""
    return asyncio.run(_send(url, scope_id, noise, seconds))


async def _send(url: str, scope_id: str, noise: Noise, seconds: float) -> Counter[str]:
    address, statuses, marks = urlsplit(url), Counter[str](), itertools.count()
    end = asyncio.get_running_loop().time() + seconds
    path = noise.path if noise.path.startswith("/v1") else f"/v1/scopes/{scope_id}{noise.path}"
    body = noise.body or b""
    head = (
        f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: {address.netloc}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {MAX_BODY_BYTES if noise.stalls else len(body)}\r\n\r\n"
    ).encode()
    parts = body.split(MARK.encode())

    async def exchange(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(head)
        for piece in itertools.chain([parts[0]], *([b"%08d" % next(marks), part] for part in parts[1:])):
            writer.write(piece)
            await writer.drain()
        if not noise.reads:
            await asyncio.sleep(seconds)
        answer = (await reader.readuntil(b"\r\n\r\n")).lower()
        statuses[answer.split()[1].decode()] += 1
        left = int(answer.partition(b"content-length:")[2].split()[0])
        while left:
            left -= len(await reader.readexactly(min(left, 2**20)))

    async def client() -> None:
        while asyncio.get_running_loop().time() < end:
            reader, writer = await asyncio.open_connection(address.hostname, address.port, limit=2**20)
            with suppress(TimeoutError, ConnectionError, asyncio.IncompleteReadError):
                async with asyncio.timeout_at(end if noise.stalls or not noise.reads else None):
                    await exchange(reader, writer)
                    while asyncio.get_running_loop().time() < end and not noise.stalls:
                        await exchange(reader, writer)
            writer.close()

    await asyncio.gather(*(client() for _ in range(noise.clients)))
    return statuses
