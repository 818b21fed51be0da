"""Rankings as a TREC run."""

import math
import re
from collections.abc import Iterator
from urllib.parse import quote

from jobs.replay.cases import Ranked

_WHITESPACE = re.compile(r"\s")


def trec_lines(query_id: str, ranked: Ranked, run: str) -> Iterator[str]:
    """Evaluators order by score and ignore the rank, so a tie is broken by the least step that a double has."""
    query_id = _WHITESPACE.sub(lambda space: quote(space[0]), query_id)
    ceiling = math.inf
    for rank, (artifact_id, _, score) in enumerate(ranked, 1):
        score = min(score, ceiling)
        yield f"{query_id} Q0 {artifact_id} {rank} {score!r} {run}\n"
        ceiling = math.nextafter(score, -math.inf)
