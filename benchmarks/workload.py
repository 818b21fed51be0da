"""Makes the speed benchmark's records and queries from LoCoMo's sentences."""

import hashlib
import json
import random
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import cycle
from typing import NamedTuple

from benchmarks.datasets import Query
from benchmarks.errors import BenchmarkError

SENTENCES_PER_RECORD = 2  # about the length of a LoCoMo turn
RECORDS_PER_THREAD = 22  # about the length of a LoCoMo session
WEEKS = 520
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
    """Each of several scopes draws on one conversation, so that it has two speakers and recurring subjects."""

    def __init__(
        self, turns: Sequence[Mapping[str, str]], scopes: int, records_per_scope: int, seed: int = 0
    ) -> None:
        conversations = _conversations(turns)
        self.sentences = [sentence for conversation in conversations for sentence in conversation]
        self.scopes = [f"scope-{number}" for number in range(scopes)]
        self.size = scopes * records_per_scope
        self.fingerprint = hashlib.sha256(
            repr((self.sentences, scopes, self.size, seed)).encode()
        ).hexdigest()[:12]
        self._sentences = dict(zip(self.scopes, cycle(conversations if scopes > 1 else [self.sentences])))
        self._records_per_scope = records_per_scope
        self._seed = seed

    def corpus(self) -> str:
        """JSON Lines. A record has the form of a LoCoMo turn: a speaker's name, some sentences, a context."""
        return "".join(
            json.dumps({"_id": f"record-{number}", "scope": scope, **_record(number, chosen)}) + "\n"
            for scope, number, chosen in self._draws()
        )

    def texts(self) -> Iterator[str]:
        return (_text(chosen) for *_, chosen in self._draws())

    def sentence_numbers(self) -> dict[str, tuple[int, ...]]:
        """For each record's text, where its sentences stand in `sentences`."""
        numbers = {id(sentence): number for number, sentence in enumerate(self.sentences)}
        return {_text(chosen): tuple(numbers[id(own)] for own in chosen) for *_, chosen in self._draws()}

    def _draws(self) -> Iterator[tuple[str, int, list[Sentence]]]:
        rng = random.Random(f"records {self._seed}")
        for scope, sentences in self._sentences.items():
            for number in range(self._records_per_scope):
                yield scope, number, rng.choices(sentences, k=SENTENCES_PER_RECORD)

    def queries(self, scopes: Iterable[str] | None = None) -> Iterator[Query]:
        """The same stream on every call. By default it visits the scopes in turn. It fails rather than repeat a text.

        Like LoCoMo's questions, a query names a speaker. Many records then share two words with it, which
        scopefuse's admission asks for, so that it cannot gain speed by giving shorter answers.
        """
        rng = random.Random(f"queries {self._seed}")
        asked: set[str] = set()
        for scope in scopes or cycle(self.scopes):
            draws = (_query(self._sentences[scope], rng) for _ in range(DRAWS_PER_QUERY))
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


def _text(chosen: Sequence[Sentence]) -> str:
    """As the store keeps it."""
    return unicodedata.normalize(
        "NFC", f"{chosen[0].speaker}: {' '.join(own.text for own in chosen)}"
    ).strip()


def _record(number: int, chosen: Sequence[Sentence]) -> dict[str, str | int]:
    thread, position = divmod(number, RECORDS_PER_THREAD)
    return {
        "text": _text(chosen),
        "author": chosen[0].speaker,
        "thread": f"thread-{thread}",
        "position": position,
        "time": (FIRST_THREAD + timedelta(weeks=thread % WEEKS)).isoformat(),
    }


def _query(sentences: Sequence[Sentence], rng: random.Random) -> str:
    first, second = rng.choices(sentences, k=2)
    return f"{first.speaker} {_phrase(first, rng)} {_phrase(second, rng)}?"


def _phrase(sentence: Sentence, rng: random.Random) -> str:
    length = rng.choice(WORDS_PER_PHRASE)
    start = rng.randrange(len(sentence.words) - length + 1)
    return " ".join(sentence.words[start : start + length])
