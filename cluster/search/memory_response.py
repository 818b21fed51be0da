"""A search's outcome as the memory route's response, which `schemas.api.memories.Results` describes."""

import itertools
from dataclasses import dataclass

import orjson

from cluster.catalog.browsing import Neighbours, neighbours_of
from cluster.catalog.heads import Head
from cluster.search.outcome import Hit, SearchOutcome
from cluster.search.response import explanations
from retrieval.analysis import load_analyzer
from retrieval.passages.locating import best_span_by_words
from schemas.api.memories import SearchMemories
from schemas.errors import ScopefuseError
from schemas.json import Json
from schemas.storage.records import Artifact

MOST_ANSWER_BYTES = 64 * 2**20
LONG_CHARACTERS = 2000
NO_RESULTS = orjson.dumps({"results": [], "went_without": [], "search_id": None})


def memory_view(memory: Artifact) -> Json:
    context = memory.context
    return {
        "id": memory.memory_id,
        "text": memory.content["text"],
        "kind": memory.content["kind"],
        "tags": memory.tags,
        "metadata": memory.metadata,
        "thread": context.get("thread"),
        "position": context.get("position"),
        "author": context.get("author"),
        "time": context["time"] if memory.memory_facts()["has_time"] else None,
        "expires": memory.expires,
        "revision": memory.revision,
        "created": memory.created,
        "updated": memory.updated,
    }


@dataclass(slots=True)
class _Shown:
    """A hit, as far as it fits into the answer."""

    hit: Hit
    passage: tuple[int, int]
    cut_text: str | None = None
    sides: tuple[list[Head], list[Head]] | None = None
    """Its neighbours before and after, the nearest first."""

    def encoded(self, more: Json) -> bytes:
        head, (start, end) = self.hit.head, self.passage
        if self.cut_text is None:
            memory = head.view(memory_view)
        else:
            memory = orjson.dumps(memory_view(head.artifact()) | {"text": self.cut_text})
        before, after = map(_views, self.sides) if self.sides else ([], [])
        own = {
            "scope": self.hit.scope.scope_id,
            "score": self.hit.candidate.score,
            "passage": {"start": start, "end": end},
            "is_cut": self.cut_text is not None,
            "repeats": [repeat.artifact().memory_id for repeat in self.hit.repeats],
            "before": before[::-1],
            "after": after,
        }
        return b"".join([memory[:-1], b",", orjson.dumps(own | more)[1:]])


def _views(heads: list[Head]) -> list[orjson.Fragment]:
    return [orjson.Fragment(head.view(memory_view)) for head in heads]


def memory_response(outcome: SearchOutcome, request: SearchMemories) -> bytes:
    """Blocks, with `around`."""
    shown = [_Shown(hit, _passage(outcome, hit)) for hit in outcome.hits]
    room = _fit(shown, request.max_chars) if request.max_chars else None
    if request.around:
        room = _add_neighbours(shown, outcome, request.around, room)
    for each in shown:
        if (
            room
            and each.cut_text
            and (rest_of_it := each.hit.head.status().text_length - len(each.cut_text)) <= room
        ):
            room, each.cut_text = room - rest_of_it, None
    rest: Json = {"went_without": outcome.degraded, "search_id": outcome.search_id}
    more: list[Json] = [{}] * len(shown)
    if outcome.retrieval.plan.request.wants_explanation:
        rest["explain"], explained = explanations(outcome)
        more = [{"explain": explanation} for explanation in explained]
        if request.why is not None:
            rest["explain"]["why"]["artifact_id"] = request.why
    results = b",".join([each.encoded(own) for each, own in zip(shown, more, strict=False)])
    return b"".join([b'{"results":[', results, b"],", orjson.dumps(rest)[1:]])


def has_long_uncut_text(hit: Hit) -> bool:
    """Only storage format 1 has such memories."""
    status = hit.head.status()
    return not status.is_in_passages and status.text_length > LONG_CHARACTERS


def _passage(outcome: SearchOutcome, hit: Hit) -> tuple[int, int]:
    if not has_long_uncut_text(hit):
        return outcome.best_span(hit)
    plan = outcome.retrieval.plan
    return best_span_by_words(hit.head.text(), load_analyzer(plan.analyzer), plan.query.text)


def _fit(shown: list[_Shown], room: int) -> int:
    """Keeps the best hits that fit, each long one as its passage. Returns the characters that are left."""
    for number, each in enumerate(shown):
        start, end = each.passage
        if end - start > room:
            if number:
                del shown[number:]
                break
            end = start + room  # rather part of the best than nothing
        if end - start < each.hit.head.status().text_length:
            each.passage, each.cut_text = (start, end), each.hit.head.artifact().content["text"][start:end]
        room -= end - start
    return room


def _add_neighbours(shown: list[_Shown], outcome: SearchOutcome, count: int, room: int | None) -> int | None:
    """To the best hit first. A side ends at the first that does not fit, and the room left is returned."""
    threads = outcome.threads(each.hit for each in shown)
    where = outcome.retrieval.plan.query.where
    found = {n: neighbours_of(outcome.scopes[n].catalog, own, where, count) for n, own in threads.items()}
    sent, nbytes = {(each.hit.scope_number, each.hit.artifact_id) for each in shown}, 0
    for each in shown:
        by_hit, heads = found.get(number := each.hit.scope_number, ({}, {}))
        sides, is_open = by_hit.get(each.hit.artifact_id, Neighbours([], [])), [True, True]
        each.sides = sides_shown = list[Head](), list[Head]()
        for distance, side in itertools.product(range(count), range(2)):
            id_ = sides[side][distance] if is_open[side] and distance < len(sides[side]) else None
            if id_ not in heads or (number, id_) in sent:
                continue
            if room is not None:
                is_open[side] = (length := heads[id_].status().text_length) <= room
                room -= length if is_open[side] else 0
            if is_open[side]:
                sent.add((number, id_))
                sides_shown[side].append(heads[id_])
                nbytes += len(heads[id_].body)
        if nbytes > MOST_ANSWER_BYTES:
            reason = (
                f"the neighbours take over {MOST_ANSWER_BYTES >> 20} MiB; ask for fewer, or give max_chars"
            )
            raise ScopefuseError("request_too_large", f"around: {reason}")
    return room
