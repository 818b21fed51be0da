"""Sparing the channels and models from answering the same question for each of a replay's runs."""

from collections.abc import Sequence

import numpy as np

from cluster.channels.channels import ChannelQuery, Channels
from cluster.channels.warm import IndexVersion
from cluster.models.embedders.base import Embedder, Purpose
from cluster.models.embedding import Vectors
from retrieval.ranking import ChannelResult


class RememberingChannels:
    def __init__(self, channels: Channels, with_spread: bool) -> None:
        """Other methods ignore the spread that `z_sum` needs, so with it one answer serves all."""
        self._channels = channels
        self._with_spread = with_spread
        self.known: dict[ChannelQuery, ChannelResult | Exception] = {}

    async def search(self, questions: list[ChannelQuery]) -> list[ChannelResult | Exception]:
        if self._with_spread:
            questions = [
                asked._replace(lookup=asked.lookup._replace(wants_spread=True)) for asked in questions
            ]
        if new := [question for question in dict.fromkeys(questions) if question not in self.known]:
            self.known.update(zip(new, await self._channels.search(new), strict=True))
        return [self.known[question] for question in questions]

    async def load(self, version: IndexVersion) -> None:
        await self._channels.load(version)


class RememberingEmbedder:
    """For queries alone."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self.info = embedder.info
        self.batch_size, self.concurrency = embedder.batch_size, embedder.concurrency
        self.known: dict[str, Vectors] = {}

    async def embed(self, texts: Sequence[str], purpose: Purpose) -> Vectors:
        if new := [text for text in dict.fromkeys(texts) if text not in self.known]:
            self.known.update(zip(new, await self._embedder.embed(new, purpose), strict=True))
        return np.stack([self.known[text] for text in texts])
