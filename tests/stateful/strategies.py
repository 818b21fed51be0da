"""The steps that Hypothesis draws. There are few scopes, ids and words, so that steps meet."""

from hypothesis import strategies as st

from tests.stateful import bulk, memories, reads, writes
from tests.stateful.clock import HOUR
from tests.stateful.model import MEMORY, OWN_VECTORS, STEMS, TOPIC, URL, WIDTHS, WORDS, Key, key_of
from tests.stateful.steps import EMBEDDED_SCOPES, SCOPES

MEMORY_IDS = [*"abcd", URL]
MEMORY_KEYS = list(map(key_of, MEMORY_IDS))
KEYS = [*MEMORY_KEYS, Key(TOPIC, "a"), Key(TOPIC, "b")]
TAGS = ["blue", "red"]


def weighted(*choices):
    """Of pairs of a weight and a strategy."""
    strategies = [strategy for weight, strategy in choices for _ in range(weight)]
    return st.sampled_from(range(len(strategies))).flatmap(lambda index: strategies[index])


nodes = st.sampled_from([0, 1])
scope_ids = st.sampled_from(SCOPES)
memory_ids = st.sampled_from(MEMORY_IDS)
keys, memory_keys = st.sampled_from(KEYS), st.sampled_from(MEMORY_KEYS)
words = st.lists(st.sampled_from(WORDS), min_size=1, max_size=3)
kinds, threads = st.sampled_from(["note", "fact"]), st.sampled_from("ab")
times = st.sampled_from([f"2025-03-0{day}T00:00:00Z" for day in (1, 2, 3)])
some_tags = st.sampled_from([["blue"], ["red"], TAGS])
tags = st.sampled_from([[], ["blue"], ["red"], TAGS])
mostly = st.sampled_from([True, True, True, False])
seldom = mostly.map(lambda usual: not usual)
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


authors, positions = st.sampled_from(["Ada", "Bob"]), st.integers(0, 2)
metadata_values = st.sampled_from([1, 2, "1", "x", [1, "x"]])
ttls = st.sampled_from([HOUR, 3 * HOUR])
hours = st.sampled_from([f"2025-03-{hour}:00:00Z" for hour in ("01T19", "01T21", "02T00", "02T04")])


def _tests_of(name, values, *more):
    some = st.lists(values, min_size=1, max_size=2)
    operands = {"$ne": values, "$in": some, "$nin": some, "$exists": st.booleans()} | dict.fromkeys(
        more, values
    )
    tests = st.one_of(values, *(st.fixed_dictionaries({how: operand}) for how, operand in operands.items()))
    return st.fixed_dictionaries({name: tests})


tests = st.one_of(
    _tests_of("id", memory_ids, "$lt"),
    _tests_of("kind", kinds),
    _tests_of("tags", st.sampled_from(TAGS)),
    _tests_of("thread", threads),
    _tests_of("author", authors),
    _tests_of("position", positions, "$gte", "$lt"),
    _tests_of("metadata.a", st.sampled_from([1, 2, "1", "x"]), "$gte", "$lt"),
    st.builds(
        lambda name, how, hour: {name: {how: hour}},
        st.sampled_from(["time", "created", "updated", "expires"]),
        st.sampled_from(["$gte", "$lt"]),
        hours,
    ),
)
wheres = weighted(
    (3, tests),
    (1, st.builds(dict.__or__, tests, tests)),
    (1, st.builds(lambda how, *two: {how: list(two)}, st.sampled_from(["$or", "$and"]), tests, tests)),
    (1, st.fixed_dictionaries({"$not": tests})),
)
selections = st.fixed_dictionaries({"where": wheres}) | st.fixed_dictionaries(
    {"ids": st.lists(memory_ids, min_size=1, max_size=3)}
)
orders = st.sampled_from(
    [sign + name for name in ("time", "created", "updated", "position", "id") for sign in ("-", "")]
)


def fields(words, fewest=0, patches=False):
    """In `set`, which `patches`, a null clears a field or a key of the metadata. In a new memory it gives nothing."""
    clearable = {"thread": threads, "position": positions, "author": authors, "time": times, "ttl": ttls}
    values = {name: weighted((2, value), (1, st.none())) for name, value in clearable.items()}
    entries = metadata_values | st.none() if patches else metadata_values
    values |= {"kind": kinds, "tags": tags, "metadata": st.dictionaries(st.sampled_from("ab"), entries)}
    names = st.lists(st.sampled_from(["metadata", *values]), min_size=fewest, max_size=3)
    given = names.flatmap(lambda names: st.fixed_dictionaries({name: values[name] for name in names}))
    expires_in = weighted((9, st.none()), (1, st.sampled_from([0.5, 2.5, -0.5])))
    return st.builds(memories.Fields, given, words, seldom, seldom, expires_in)


def adds(scope_ids, fewest=1):
    return st.builds(
        memories.Add, scope_ids, st.dictionaries(memory_ids, fields(words), min_size=fewest, max_size=4)
    )


def items(keys, fewest=1):
    item = st.builds(writes.Item, keys, words, kinds, threads, times, st.none() | tags, seldom)
    return st.lists(item, min_size=fewest, max_size=5, unique_by=lambda item: item.key)


def first_batches():
    batches = (st.builds(writes.Batch, st.just(id_), items(keys, 3)) for id_ in EMBEDDED_SCOPES)
    return st.tuples(*batches, adds(st.just(OWN_VECTORS), 3))


def embedded(scope_ids):
    """For the writes that cannot bring a vector."""
    return scope_ids.map(lambda id_: EMBEDDED_SCOPES[0] if id_ == OWN_VECTORS else id_)


def any_write(scope_ids):
    one_id = st.fixed_dictionaries({"ids": st.lists(memory_ids, min_size=1, max_size=1)})
    backs = st.sampled_from([0, None, 0, 1])
    return weighted(
        (6, st.builds(writes.Batch, embedded(scope_ids), items(keys), mostly)),
        (6, adds(scope_ids)),
        (3, st.builds(memories.Update, scope_ids, selections, fields(st.none(), 1, True))),
        (3, st.builds(memories.Update, scope_ids, one_id, fields(st.none() | words, 1, True), backs)),
        (2, st.builds(memories.Delete, scope_ids, selections)),
        (1, st.builds(memories.SetDefaultTtl, scope_ids, ttls | st.none())),
        (2, st.builds(writes.Replace, embedded(scope_ids), memory_keys, words)),
        (2, st.builds(writes.Tag, scope_ids, keys, tags)),
        (3, st.builds(writes.Forget, scope_ids, memory_keys)),
        (1, st.builds(writes.Restore, scope_ids, memory_keys)),
        (1, st.builds(writes.Restore, embedded(scope_ids), memory_keys, st.integers(0, 2))),
        (3, st.builds(writes.EraseArtifact, scope_ids, keys)),
        (1, st.builds(writes.EraseScope, scope_ids)),
    )


cleanups = st.builds(bulk.UpkeepRound) | st.builds(bulk.Compact, drops=st.sampled_from([(), ("previous",)]))


def any_job(scope_ids):
    one_or_all = st.none() | scope_ids
    return weighted(
        (9, cleanups),
        (2, st.builds(bulk.Retokenize, one_or_all, st.sampled_from(["plain", "standard"]))),
        (2, st.builds(bulk.Backfill, one_or_all, st.sampled_from([*WIDTHS, None]))),
        (1, st.builds(bulk.Ingest, embedded(scope_ids), items(memory_keys), mostly)),
        (1, st.builds(bulk.EraseJob, scope_ids)),
    )


def any_search(scope_ids):
    also = st.just(()) | st.lists(st.sampled_from(SCOPES), min_size=1, max_size=3).map(tuple)
    profiles = st.sampled_from(["classic", "classic", "contextual"])
    return weighted(
        (4, st.builds(memories.Find, scope_ids, queries, modes, st.none() | wheres, also, profiles)),
        (3, st.builds(reads.Search, scope_ids, st.just(MEMORY), queries, modes, search_filters)),
        (1, st.builds(reads.Search, scope_ids, st.just(TOPIC), queries, modes)),
    )


def any_read(scope_ids, limits=limits):
    states = st.sampled_from([("active",), ("forgotten",), ("active", "forgotten")])
    return weighted(
        (7, any_search(scope_ids)),
        (3, st.builds(memories.Browse, scope_ids, st.just({}) | selections, orders, limits)),
        (1, st.builds(reads.Read, scope_ids, keys)),
        (1, st.builds(reads.ReadRevision, scope_ids, keys, st.integers(0, 3))),
        (1, st.builds(reads.ListRevisions, scope_ids, keys, limits)),
        (1, st.builds(reads.ListArtifacts, scope_ids, st.sampled_from([MEMORY, TOPIC]), limits)),
        (1, st.builds(reads.ListMemories, scope_ids, states, listing_filters, limits)),
        (1, st.builds(reads.ListScopes, limit=limits)),
    )


any_request = weighted((14, any_write(scope_ids)), (5, any_read(scope_ids)), (1, st.builds(memories.Wait)))


def _race_in(scope_id):
    here = st.just(scope_id)
    nearby = st.sampled_from([scope_id, scope_id, scope_id, *SCOPES])
    paused = weighted((2, any_write(here)), (2, any_job(here)), (1, any_read(here, st.just(100))))
    meanwhile = weighted((3, any_write(nearby)), (1, any_job(nearby)), (1, any_read(nearby)))
    return st.tuples(paused, st.lists(meanwhile, min_size=1, max_size=3))


def _expiry_in(scope_id):
    here = st.just(scope_id)
    short_lived = st.builds(memories.Fields, st.just({"ttl": HOUR, "author": "Ada"}), words, seldom)
    add = st.builds(memories.Add, here, st.dictionaries(memory_ids, short_lived, min_size=2, max_size=4))
    meanwhile = weighted((2, adds(here)), (2, any_write(here)), (1, any_job(here)))
    return st.tuples(add, st.lists(meanwhile, min_size=1, max_size=2))


expiries = st.one_of(*map(_expiry_in, SCOPES))
"""Memories that last an hour, and what the other node does while they are being erased."""
writes_to_each_scope = st.tuples(*(any_write(st.just(scope_id)) for scope_id in SCOPES))
races = st.one_of(*map(_race_in, SCOPES))
"""A step, and what the other node does in the middle of it, mostly to the same scope."""
