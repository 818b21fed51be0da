"""Fitting memories into an answer that leaves a model's context room for other things."""

import itertools
from collections.abc import Sequence
from typing import TypeVar

import orjson
from pydantic import BaseModel

from retrieval.passages.sentences import SENTENCE_END
from schemas.api.mcp import Findings, Found, Shown
from schemas.json import Json

Memory = TypeVar("Memory", bound=Shown)

# In characters of JSON. With the rest of an answer, they keep it under 20,000.
ANSWER_ROOM = 16_000
METADATA_ROOM = 1000
WHOLE_TEXT = 2000  # characters; a longer memory is shown in part
SURROUNDINGS = 400  # characters each way, in which the sentences around a matching passage may lie


def encoded(answer: BaseModel) -> str:
    return answer.model_dump_json(exclude_none=True)


def findings(results: Json) -> Findings:
    """Of the search route's answer. The hits get their room first, and then the nearest neighbours."""
    hits = results["results"]
    memories = that_fit([Found(**vars(_matching_part(hit)), score=round(hit["score"], 3)) for hit in hits])
    room, left_out = ANSWER_ROOM - sum(len(encoded(found)) for found in memories), len(hits) - len(memories)
    for found, hit in zip(memories, hits, strict=False):
        before, after = list[Shown](), list[Shown]()
        for pair in itertools.zip_longest(reversed(hit["before"]), hit["after"]):
            for side, memory in zip((before, after), pair, strict=True):
                if memory is None:
                    continue
                if (room := room - len(encoded(neighbour := shown(memory, 0, WHOLE_TEXT)))) < 0:
                    left_out += 1
                else:
                    side.append(neighbour)
        found.before, found.after = before[::-1] or None, after or None
    return Findings(memories=memories, left_out=left_out, went_without=results["went_without"] or None)


def listed(memories: Sequence[Json], offset: int) -> list[Shown]:
    """The fewer they are, the more of each is shown."""
    characters = max(WHOLE_TEXT, ANSWER_ROOM * 3 // 4 // max(1, len(memories)))
    return that_fit([shown(memory, offset, offset + characters) for memory in memories])


def that_fit(memories: list[Memory]) -> list[Memory]:
    """The first always does."""
    sizes = itertools.accumulate(len(encoded(memory)) for memory in memories)
    return memories[: max(1, sum(size <= ANSWER_ROOM for size in sizes))]


def shown(memory: Json, start: int, end: int) -> Shown:
    """With that part of its text, or less where escapes would take it past the answer's room."""
    whole, metadata = memory["text"], memory["metadata"]
    is_large = len(orjson.dumps(metadata).decode()) > METADATA_ROOM
    part = Shown(
        **{name: memory[name] for name in ("id", "tags", "kind", "thread", "position", "author", "expires")},
        text=whole[start:end],
        is_cut=False,
        time=memory["time"] or memory["created"],
        metadata=None if is_large else metadata or None,
        is_metadata_left_out=is_large or None,
    )
    while len(encoded(part)) > ANSWER_ROOM and part.text:
        part.text = part.text[: len(part.text) // 2]
    if part.text != whole:
        part.is_cut, part.text_offset, part.text_length = True, start, len(whole)
    return part


def _matching_part(hit: Json) -> Shown:
    text, start, end = hit["text"], hit["passage"]["start"], hit["passage"]["end"]
    if hit["is_cut"]:
        return shown(hit, 0, WHOLE_TEXT).model_copy(update={"is_cut": True, "text_offset": start})
    if len(text) <= WHOLE_TEXT:
        return shown(hit, 0, len(text))
    earlier = SENTENCE_END.search(text, max(0, start - SURROUNDINGS), start)
    later = [match.end() for match in SENTENCE_END.finditer(text, end, end + SURROUNDINGS)]
    start = 0 if start <= SURROUNDINGS else earlier.end() if earlier else start
    end = len(text) if len(text) - end <= SURROUNDINGS else max(later, default=end)
    return shown(hit, start, min(end, start + WHOLE_TEXT))
