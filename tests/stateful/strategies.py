"""The steps that Hypothesis draws. There are few scopes, ids and words, so that steps meet."""

from hypothesis import strategies as st

from tests.stateful import bulk, reads, writes
from tests.stateful.model import MEMORY, STEMS, TOPIC, WIDTHS, WORDS, Key
from tests.stateful.steps import SCOPES

MEMORY_KEYS = [Key(MEMORY, id_) for id_ in "abcde"]
KEYS = [*MEMORY_KEYS, Key(TOPIC, "a"), Key(TOPIC, "b")]
TAGS = ["blue", "red"]


def weighted(*choices):
    """Of pairs of a weight and a strategy."""
    strategies = [strategy for weight, strategy in choices for _ in range(weight)]
    return st.sampled_from(range(len(strategies))).flatmap(lambda index: strategies[index])


nodes = st.sampled_from([0, 1])
scope_ids = st.sampled_from(SCOPES)
keys, memory_keys = st.sampled_from(KEYS), st.sampled_from(MEMORY_KEYS)
words = st.lists(st.sampled_from(WORDS), min_size=1, max_size=3)
kinds, threads = st.sampled_from(["note", "fact"]), st.sampled_from("ab")
times = st.sampled_from([f"2025-03-0{day}T00:00:00Z" for day in (1, 2, 3)])
some_tags = st.sampled_from([["blue"], ["red"], TAGS])
tags = st.sampled_from([[], ["blue"], ["red"], TAGS])
mostly = st.sampled_from([True, True, True, False])
limits = st.sampled_from([100, 2])
queries = st.lists(
    st.sampled_from(WORDS), min_size=1, max_size=3, unique_by=lambda word: STEMS.get(word, word)
).map(" ".join)
modes = st.sampled_from(["hybrid", "text", "vector"])

listing_filters = st.one_of(
    st.just({}),
    st.fixed_dictionaries({"kind": kinds}),
    st.fixed_dictionaries({"tags": some_tags, "tag_match": st.sampled_from(["all", "any"])}),
)
context_filters = st.one_of(
    st.just({}),
    *(st.fixed_dictionaries(one) for one in ({"thread": threads}, {"since": times}, {"until": times})),
)
search_filters = st.just({}) | st.builds(dict.__or__, listing_filters, context_filters)


def items(keys, fewest=1):
    item = st.builds(
        writes.Item, keys, words, kinds, threads, times, st.none() | tags, mostly.map(lambda usual: not usual)
    )
    return st.lists(item, min_size=fewest, max_size=5, unique_by=lambda item: item.key)


def first_batches():
    return st.tuples(*(st.builds(writes.Batch, st.just(id_), items(keys, 3)) for id_ in SCOPES))


def any_write(scope_ids):
    return weighted(
        (7, st.builds(writes.Batch, scope_ids, items(keys), mostly)),
        (2, st.builds(writes.Replace, scope_ids, memory_keys, words)),
        (2, st.builds(writes.Tag, scope_ids, keys, tags)),
        (2, st.builds(writes.Forget, scope_ids, memory_keys)),
        (2, st.builds(writes.Restore, scope_ids, memory_keys, st.none() | st.integers(0, 2))),
        (4, st.builds(writes.EraseArtifact, scope_ids, keys)),
        (1, st.builds(writes.EraseScope, scope_ids)),
    )


cleanups = st.builds(bulk.UpkeepRound) | st.builds(bulk.Compact, drops=st.sampled_from([(), ("previous",)]))


def any_job(scope_ids):
    one_or_all = st.none() | scope_ids
    return weighted(
        (9, cleanups),
        (2, st.builds(bulk.Retokenize, one_or_all, st.sampled_from(["plain", "standard"]))),
        (2, st.builds(bulk.Backfill, one_or_all, st.sampled_from([*WIDTHS, None]))),
        (1, st.builds(bulk.Ingest, scope_ids, items(memory_keys), mostly)),
        (1, st.builds(bulk.EraseJob, scope_ids)),
    )


def searches(scope_ids):
    return weighted(
        (3, st.builds(reads.Search, scope_ids, st.just(MEMORY), queries, modes, search_filters)),
        (1, st.builds(reads.Search, scope_ids, st.just(TOPIC), queries, modes)),
    )


def any_read(scope_ids, limits=limits):
    states = st.sampled_from([("active",), ("forgotten",), ("active", "forgotten")])
    return weighted(
        (6, searches(scope_ids)),
        (1, st.builds(reads.Read, scope_ids, keys)),
        (1, st.builds(reads.ReadRevision, scope_ids, keys, st.integers(0, 3))),
        (1, st.builds(reads.ListRevisions, scope_ids, keys, limits)),
        (1, st.builds(reads.ListArtifacts, scope_ids, st.sampled_from([MEMORY, TOPIC]), limits)),
        (1, st.builds(reads.ListMemories, scope_ids, states, listing_filters, limits)),
        (1, st.builds(reads.ListScopes, limit=limits)),
    )


any_request = weighted((3, any_write(scope_ids)), (1, any_read(scope_ids)))


def _race_in(scope_id):
    here = st.just(scope_id)
    nearby = st.sampled_from([scope_id, scope_id, scope_id, *SCOPES])
    paused = weighted((2, any_write(here)), (2, any_job(here)), (1, any_read(here, st.just(100))))
    meanwhile = weighted((3, any_write(nearby)), (1, any_job(nearby)), (1, any_read(nearby)))
    return st.tuples(paused, st.lists(meanwhile, min_size=1, max_size=3))


writes_to_each_scope = st.tuples(*(any_write(st.just(scope_id)) for scope_id in SCOPES))
races = st.one_of(*map(_race_in, SCOPES))
"""A step, and what the other node does in the middle of it, mostly to the same scope."""
