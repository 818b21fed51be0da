"""The lexical channels: analyse the query, and rank by BM25."""

from cluster.channels.base import ChannelRequest, LocalChannels
from cluster.channels.loading import IndexKey, IndexType
from cluster.channels.warm import WarmIndexes
from cluster.failpoints import failpoint
from cluster.store import Store
from cluster.tables.analyzers import learn_analyzer
from retrieval.analysis import load_analyzer
from retrieval.fusion import POOL_BM25
from retrieval.index.lexical import LexicalIndex
from retrieval.merging import pooled_statistics
from retrieval.ranking import ChannelResult
from schemas.api.memories import DEFAULT_KIND
from schemas.families import ATOMIC, FAMILIES, Channel


class LexicalChannels(LocalChannels[LexicalIndex]):
    def __init__(self, store: Store, cache_bytes: int) -> None:
        def new_index(key: IndexKey) -> LexicalIndex:
            learn_analyzer(store, key.producer)  # here, because indexes are built off the event loop
            return LexicalIndex(
                DEFAULT_KIND if key.family == ATOMIC.name else None
            )  # a kind opens each passage

        index_type = IndexType("analyzer", "tokens", new_index, lambda tokens: tokens)
        self.indexes = WarmIndexes(store, index_type, cache_bytes)

    async def search(self, requests: list[ChannelRequest]) -> list[ChannelResult | Exception]:
        results = await super().search(requests)
        if requests and len(requests[0].pooled_with) == len(requests):
            answered = [result for result in results if isinstance(result, ChannelResult)]
            if len(answered) == len(results):
                statistics = pooled_statistics(answered)
                return await super().search([request.with_statistics(statistics) for request in requests])
        return results

    def _search_index(self, request: ChannelRequest, index: LexicalIndex) -> ChannelResult:
        key, seq, query = request.version.key, request.version.seq, request.query
        failpoint("lexical.before_search", query.text)
        terms, family = load_analyzer(key.producer).query(query.text), FAMILIES[key.family]
        if query.pool:
            everything = Channel(POOL_BM25, "lexical", "layers" if family.has_layers else "all")
            return ChannelResult({POOL_BM25: index.search_pool(everything, terms, query, seq)})
        channels = family.channels_of("lexical")
        if request.pooled_with:
            return ChannelResult({}, statistics=index.statistics(channels[0], terms, query, seq))
        rankings = {channel.name: index.search(channel, terms, query, seq) for channel in channels}
        return ChannelResult(rankings, statistics=query.statistics)
