"""The words that some models expect before a query and before a passage."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from cluster.models.embedders.base import Embedder, Purpose
from schemas.settings.models import EmbeddingSettings

E5_PREFIXES = "query: ", "passage: "


class BareEmbedder(Embedder, Protocol):
    async def embed(self, texts: Sequence[str], purpose: Purpose, prefix: str = "") -> NDArray[np.float32]:
        """The prefix comes apart from the texts, since it leads each window of a long passage."""


class PrefixedEmbedder:
    def __init__(self, bare: BareEmbedder, query: str, passage: str) -> None:
        self._bare = bare
        self.batch_size, self.concurrency = bare.batch_size, bare.concurrency
        self._prefixes = {"query": query, "passage": passage}
        digest = hashlib.sha256(json.dumps([query, passage]).encode()).hexdigest()[:8]
        self.info = bare.info._replace(id=f"{bare.info.id}+{digest}")

    async def embed(self, texts: Sequence[str], purpose: Purpose) -> NDArray[np.float32]:
        return await self._bare.embed(texts, purpose, self._prefixes[purpose])


def with_prefixes(bare: BareEmbedder, settings: EmbeddingSettings, prompts: Mapping[str, str]) -> Embedder:
    """The settings' prefixes, else those that the model's files name, else e5's for an e5 model."""
    named = prompts.get("query") or "", prompts.get("document") or prompts.get("passage") or ""
    query, passage = E5_PREFIXES if _is_e5(settings.model) and not any(named) else named
    query = query if settings.query_prefix is None else settings.query_prefix
    passage = passage if settings.passage_prefix is None else settings.passage_prefix
    return PrefixedEmbedder(bare, query, passage) if query or passage else bare


def _is_e5(model: str) -> bool:
    words = re.split(r"[^a-z0-9]", PurePath(model).name.lower())
    return "e5" in words and "instruct" not in words  # those take a task's description instead
