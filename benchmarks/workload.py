"""Makes the speed benchmark's records and queries from LoCoMo's sentences."""

import json
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import cycle
from typing import NamedTuple

from benchmarks.datasets import Query
from benchmarks.errors import BenchmarkError

SENTENCES_PER_RECORD = 2  # about the length of a LoCoMo turn
RECORDS_PER_THREAD = 22  # about the length of a LoCoMo session
FIRST_THREAD = datetime(2023, 1, 2)
WORDS_PER_PHRASE = (4, 5)  # a name and two phrases are about the length of a LoCoMo question
DRAWS_PER_QUERY = 1000  # this many repeats in a row mean that the sentences are used up

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+")
_WORD = re.compile(r"\w+(?:['’]\w+)*")


class Sentence(NamedTuple):
    speaker: str
    text: str
    words: list[str]


class Workload:
    """Each scope draws on one conversation, so that it has two speakers and recurring subjects."""

    def __init__(
        self, turns: Sequence[Mapping[str, str]], scopes: int, records_per_scope: int, seed: int = 0
    ) -> None:
        self._sentences = dict(
            zip((f"scope-{number}" for number in range(scopes)), cycle(_conversations(turns)))
        )
        self._records_per_scope = records_per_scope
        self._seed = seed

    @property
    def scopes(self) -> list[str]:
        return list(self._sentences)

    def corpus(self) -> str:
        """JSON Lines. A record has the form of a LoCoMo turn: a speaker's name, some sentences, a context."""
        rng = random.Random(f"records {self._seed}")
        return "".join(
            json.dumps({"_id": f"record-{number}", "scope": scope, **_record(number, sentences, rng)}) + "\n"
            for scope, sentences in self._sentences.items()
            for number in range(self._records_per_scope)
        )

    def queries(self) -> Iterator[Query]:
        """The same stream on every call. It visits the scopes in turn, and fails rather than repeat a text.

        Like LoCoMo's questions, a query names a speaker. Many records then share two words with it, which
        scopefuse's admission asks for, so that it cannot gain speed by giving shorter answers.
        """
        rng = random.Random(f"queries {self._seed}")
        asked: set[str] = set()
        for scope, sentences in cycle(self._sentences.items()):
            draws = (_query(sentences, rng) for _ in range(DRAWS_PER_QUERY))
            text = next((draw for draw in draws if draw.casefold() not in asked), None)
            if text is None:
                raise BenchmarkError(f"the sentences gave only {len(asked)} distinct queries")
            asked.add(text.casefold())
            yield Query(scope, text)


def _conversations(turns: Sequence[Mapping[str, str]]) -> list[list[Sentence]]:
    conversations: defaultdict[str, list[Sentence]] = defaultdict(list)
    for turn in turns:
        if speaker := turn.get("author"):
            for text in _SENTENCE_BREAK.split(turn["text"].removeprefix(f"{speaker}: ")):
                words = _WORD.findall(text)
                if len(words) >= max(WORDS_PER_PHRASE):
                    conversations[turn["scope"]].append(Sentence(speaker, text, words))
    if not conversations:
        raise BenchmarkError("the corpus has no sentences with an author: is it LoCoMo?")
    return list(conversations.values())


def _record(number: int, sentences: Sequence[Sentence], rng: random.Random) -> dict[str, str | int]:
    chosen = rng.choices(sentences, k=SENTENCES_PER_RECORD)
    thread, position = divmod(number, RECORDS_PER_THREAD)
    return {
        "text": f"{chosen[0].speaker}: {' '.join(sentence.text for sentence in chosen)}",
        "author": chosen[0].speaker,
        "thread": f"thread-{thread}",
        "position": position,
        "time": (FIRST_THREAD + timedelta(weeks=thread)).isoformat(),
    }


def _query(sentences: Sequence[Sentence], rng: random.Random) -> str:
    first, second = rng.choices(sentences, k=2)
    return f"{first.speaker} {_phrase(first, rng)} {_phrase(second, rng)}?"


def _phrase(sentence: Sentence, rng: random.Random) -> str:
    length = rng.choice(WORDS_PER_PHRASE)
    start = rng.randrange(len(sentence.words) - length + 1)
    return " ".join(sentence.words[start : start + length])
