"""Caches around the channels and models, since a replay's runs mostly send them the same requests."""

from collections.abc import Sequence

import numpy as np

from cluster.channels.base import ChannelRequest, Channels
from cluster.channels.warm import IndexVersion
from cluster.models.embedders.base import Embedder, Purpose
from cluster.models.embedding import Vectors
from retrieval.ranking import ChannelResult


class CachedChannels:
    def __init__(self, channels: Channels, with_distribution: bool) -> None:
        """Other methods ignore the distribution that `z_sum` needs, so with it one result serves all."""
        self._channels = channels
        self._with_distribution = with_distribution
        self.known: dict[ChannelRequest, ChannelResult | Exception] = {}

    async def search(self, requests: list[ChannelRequest]) -> list[ChannelResult | Exception]:
        if self._with_distribution:
            requests = [r._replace(query=r.query._replace(wants_distribution=True)) for r in requests]
        if new := [request for request in dict.fromkeys(requests) if request not in self.known]:
            self.known.update(zip(new, await self._channels.search(new), strict=True))
        return [self.known[request] for request in requests]

    async def load(self, version: IndexVersion) -> None:
        await self._channels.load(version)


class CachedEmbedder:
    """Caches by text alone, so it serves only queries."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self.info = embedder.info
        self.batch_size, self.concurrency = embedder.batch_size, embedder.concurrency
        self.known: dict[str, Vectors] = {}

    async def embed(self, texts: Sequence[str], purpose: Purpose) -> Vectors:
        if new := [text for text in dict.fromkeys(texts) if text not in self.known]:
            self.known.update(zip(new, await self._embedder.embed(new, purpose), strict=True))
        return np.stack([self.known[text] for text in texts])
