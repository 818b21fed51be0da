"""Rankings as a TREC run."""

import math
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote

from jobs.replay.cases import Ranked

_WHITESPACE = re.compile(r"\s")


def trec_lines(query_id: str, ranked: Ranked, run: str, names: Mapping[str, str]) -> Iterator[str]:
    """Evaluators order by score and ignore the rank, so a tie is broken by the least step that a double has."""
    ceiling = math.inf
    for rank, (key, _, score) in enumerate(ranked, 1):
        score = min(score, ceiling)
        yield f"{_word(query_id)} Q0 {_word(names.get(key, key))} {rank} {score!r} {run}\n"
        ceiling = math.nextafter(score, -math.inf)


def _word(id_: str) -> str:
    return _WHITESPACE.sub(lambda space: quote(space[0]), id_)
