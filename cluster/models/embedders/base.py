"""The interface that every embedding model stands behind."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from retrieval.analysis.latin import is_mostly_latin

Purpose = Literal["query", "passage"]

# English BERT vocabularies have about 30,000 entries, multilingual ones well over 100,000.
MAX_LATIN_VOCABULARY = 60_000
CHARACTERS_PER_TOKEN = 32  # at most; prose has about 5


class ModelInfo(NamedTuple):
    id: str
    """Stored beside the vectors. Equal ids mean comparable vectors, wherever the model was loaded from."""
    name: str
    """What the operator calls the model."""
    latin_only: bool
    """Whether text in other scripts is beyond the model."""


class Embedder(Protocol):
    batch_size: int
    """How many texts are worth sending in one call of `embed`."""
    concurrency: int
    """How many such calls are worth running at once, for each purpose."""

    @property
    def info(self) -> ModelInfo: ...

    async def embed(self, texts: Sequence[str], purpose: Purpose) -> NDArray[np.float32]:
        """One row of unit length per text, which does not depend on the other texts.

        A passage is read whole, however long. Of a query, the model reads the beginning.
        Queries come from different searches, so one that fails by itself may get a row of NaN instead.
        """


def sendable(text: str) -> str:
    """JSON can bring in a lone surrogate, which neither UTF-8 nor a tokenizer takes."""
    return text.encode(errors="replace").decode()


def readable(text: str, max_tokens: int) -> str:
    """What a model can come to read at once. A tokenizer goes through all that it is given before it cuts."""
    return sendable(text[: max_tokens * CHARACTERS_PER_TOKEN])


def is_latin_only(vocabulary: Collection[str]) -> bool:
    # Chinese BERT's vocabulary is small too.
    return len(vocabulary) <= MAX_LATIN_VOCABULARY and is_mostly_latin("".join(vocabulary))
