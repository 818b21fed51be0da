"""A passage that a model cannot read at once is halved until each part fits, and gets the parts' mean."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cluster.models.embedders.base import CHARACTERS_PER_TOKEN, sendable
from cluster.models.failures import bad_text

if TYPE_CHECKING:
    from tokenizers import Tokenizer

BREAKS = ("\n", ". ", "。", " ")  # best first


def halves(text: str) -> list[str]:
    """Cut at a break in the middle third. A blank half is left out, since some endpoints refuse it."""
    middle, third = len(text) // 2, len(text) // 3
    cut = middle
    for mark in BREAKS:
        found = text.rfind(mark, third, middle), text.find(mark, middle, len(text) - third)
        if cuts := [at + 1 for at in found if 0 <= at < len(text) - 1]:
            cut = min(cuts, key=lambda at: abs(at - middle))
            break
    return [half for half in (text[:cut].strip(), text[cut:].strip()) if half] or [text[:middle]]


def windows_of(
    text: str, prefix: str, max_tokens: int, count: Callable[[str], float]
) -> tuple[list[str], list[float]]:
    """What a local model is to read, each led by the prefix, and how many of the text's tokens each holds."""
    windows, sizes, waiting = [], [], [text]
    while waiting:
        part = waiting.pop()
        window = prefix + part
        # What `readable` would cut is halved uncounted, which also keeps the work linear.
        size = count(sendable(window)) if len(window) <= max_tokens * CHARACTERS_PER_TOKEN else math.inf
        if size <= max_tokens:
            windows.append(window)
            sizes.append(size)
        elif len(part) > 1:
            waiting += reversed(halves(part))
        else:
            raise bad_text("the model's passage_prefix leaves no room for a text")
    around = count(sendable(prefix)) if len(windows) > 1 else 0
    return windows, [max(size - around, 1) for size in sizes]


def count_tokens(tokenizer: "Tokenizer", text: str) -> float:
    """With the model's markers. Infinite if the tokenizer cuts the text."""
    (encoding,) = tokenizer.encode_batch_fast([text])
    return math.inf if encoding.overflowing else len(encoding)


def mean_of(vectors: Sequence[NDArray[np.float32]], weights: Sequence[float]) -> NDArray[np.float32]:
    if len(vectors) == 1:  # to the last bit
        return vectors[0]
    total = np.asarray(weights, np.float64) @ np.stack(vectors)
    return np.asarray(total / np.linalg.norm(total), np.float32)
