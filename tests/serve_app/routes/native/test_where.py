"""`where` against a naive evaluator, through every route that takes it."""

import itertools
import operator
import re
from datetime import datetime

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from cluster.maintenance import purge
from tests.cluster.maintenance.test_huge_scopes import made_huge
from tests.support import ok, refusal

ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
TIME_FIELDS = "time", "created", "updated", "expires"
TIMES = "2026-03-04T09:30:00+08:00", "2026-03-04T01:30:00Z", "1901-01-01", "9000-01-01T00:00:00.000001Z"
DAYS = tuple(time[:10] for time in TIMES)
FUTURE = "9000-01-01T00:00:00.000001Z", "9000-01-01T00:00:00.000002Z"
IDS = [*(f"m{n}" for n in range(57)), "https://例.example/a b", "..", "😀"]
SCALARS = [
    1,
    1.0,
    2,
    -0.0,
    0,
    2.5,
    2**53,
    2**53 + 1,
    2**64 - 1,
    "1",
    "",
    "a",
    "B",
    "\uff5e",
    "😀",
    "' OR 1=1",
]
SCALARS += [True, False, None, *TIMES[:3], "2026-13-01"]

scalars = st.sampled_from(SCALARS)
values = st.recursive(
    scalars, lambda v: st.lists(v, max_size=3) | st.dictionaries(st.just("b"), v), max_leaves=4
)
labels = st.sampled_from(["a", "B", "1"])
FIELD_VALUES = {
    "kind": labels,
    "tags": st.lists(st.sampled_from(["Straße", "a", "B"]), unique=True),
    "thread": labels,
    "author": labels,
    "position": st.integers(0, 3),
    "time": st.sampled_from(TIMES),
    "expires": st.sampled_from(FUTURE),
    "metadata": st.dictionaries(st.sampled_from(["a", "c", "a.b"]), values),
}
memories = st.fixed_dictionaries({}, optional=FIELD_VALUES)


def comparisons(field):
    operands = st.sampled_from([*TIMES, *FUTURE, None]) if field in TIME_FIELDS else scalars
    operands |= st.sampled_from({"id": IDS, "tags": ["STRASSE", "b"]}.get(field, [None]))
    operands |= st.sampled_from(TIMES).map(lambda time: {"$date": time})
    ordered = operands.filter(lambda operand: not isinstance(operand, bool | None))
    tests = st.one_of(
        st.tuples(st.sampled_from(["$eq", "$ne"]), operands),
        st.tuples(st.sampled_from(list(ORDERINGS)), ordered),
        st.tuples(st.sampled_from(["$in", "$nin"]), st.lists(operands, max_size=3)),
        st.tuples(st.just("$exists"), st.booleans()),
    )
    return st.tuples(st.just(field), operands | st.lists(tests, min_size=1, max_size=2).map(dict))


FIELDS = ["id", "kind", "tags", "thread", "position", "author", *TIME_FIELDS, "time_text"]
FIELDS += [
    "metadata.a",
    "metadata.c",
    "metadata.a.b",
    r"metadata.a\.b",
    "metadata.a.b.b",
    "metadata.never",
] * 2
filters = st.recursive(
    st.lists(st.sampled_from(FIELDS).flatmap(comparisons), min_size=1, max_size=2).map(dict),
    lambda inner: (
        st.dictionaries(st.just("$not"), inner, min_size=1)
        | st.dictionaries(
            st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=3), min_size=1
        )
    ),
    max_leaves=4,
)


def leaves(value, keys):
    if isinstance(value, list) and (value or keys):
        return [leaf for element in value for leaf in leaves(element, keys)]
    if not keys:
        return [value]
    return leaves(value[keys[0]], keys[1:]) if isinstance(value, dict) and keys[0] in value else []


def typed(field, value):
    if isinstance(value, dict) and "$date" in value:
        return typed("time", value["$date"])
    if field in TIME_FIELDS and value is not None:
        return "time", datetime.fromisoformat(value if "T" in value else f"{value}T00:00Z")
    if type(value) in (int, float):
        return "number", value
    return type(value), value.casefold() if field == "tags" and isinstance(value, str) else value


def holds(field, name, operand, held):
    match name:
        case "$eq":
            return typed(field, operand) in held
        case "$in":
            return any(typed(field, one) in held for one in operand)
        case "$ne" | "$nin":
            return not holds(field, {"$ne": "$eq", "$nin": "$in"}[name], operand, held)
        case "$exists":
            return any(value is not None for _, value in held) == operand
    wanted, bound = typed(field, operand)
    return any(kind == wanted and ORDERINGS[name](value, bound) for kind, value in held)


def passes(memory, where):
    def one(key, tests):
        if key in ("$and", "$or"):
            return {"$and": all, "$or": any}[key](passes(memory, part) for part in tests)
        if key == "$not":
            return not passes(memory, tests)
        # No text is ever changed here, so a memory without a time has that of its creation.
        facts = memory | {"time": memory["time"] or memory["created"], "tags": memory["tags"] or None}
        facts["time_text"] = memory["time"]
        path = [part.replace("\\.", ".") for part in re.split(r"(?<!\\)\.", key)]
        held = [typed(key, leaf) for leaf in leaves(facts, path) or [None]]
        held += [typed("time", value) for kind, value in held if kind is str and value.startswith(DAYS)]
        is_bare = not isinstance(tests, dict) or "$date" in tests
        return all(
            holds(key, name, given, held) for name, given in ({"$eq": tests} if is_bare else tests).items()
        )

    return all(one(key, tests) for key, tests in where.items())


@pytest.mark.parametrize("size", ["small", "huge"])
def test_it_agrees_with_a_naive_evaluator(bench, monkeypatch, size):
    monkeypatch.setattr(purge, "LOG_DELAY_SECONDS", 0)
    bench = made_huge(bench) if size == "huge" else bench
    api, other, stored, outcomes = bench.api, bench.server(), {}, set()

    marks = itertools.count()

    def write(fields_by_id):
        api.add(
            "s", *({"id": id_, "text": f"apples {id_}", **fields} for id_, fields in fields_by_id.items())
        )

    def passing(where):
        return {id_ for id_, memory in stored.items() if passes(memory, where)}

    def read_back():
        stored.clear()
        stored.update((memory["id"], memory) for memory in api.memories("s", limit=100))

    write({id_: {} for id_ in IDS})
    if size == "huge":
        bench.command("compact")
        assert bench.tables("vectors-")

    @settings(max_examples=25, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(
        st.lists(memories, min_size=12, max_size=12), st.lists(filters, min_size=5, max_size=5), st.randoms()
    )
    def agrees(written, wheres, dice):
        write({id_: {} for id_ in IDS} | dict(zip(dice.sample(IDS, 12), written, strict=True)))
        read_back()
        *read, updated, deleted = wheres
        for where, mode in zip(read, ["text", "vector", "hybrid"], strict=True):
            expected, reader = passing(where), dice.choice([api, other])
            assert (
                set(reader.found("s", "apples", where=where, mode=mode, limit=100, fill=True)) == expected
            ), where
            assert sorted(reader.listed("s", where=where, limit=25)) == sorted(expected)
            outcomes.add(min(len(expected), 1) + (len(expected) == len(stored)))
        expected, mark = passing(updated), next(marks)
        assert other.update("s", {"metadata": {"mark": mark}}, where=updated) == len(expected)
        read_back()
        assert {id_ for id_, memory in stored.items() if memory["metadata"].get("mark") == mark} == expected
        # Only a few, so that the scope keeps most of what has been written.
        deleted = {"$and": [deleted, {"id": {"$in": dice.sample(IDS, 10)}}]}
        left = stored.keys() - passing(deleted)
        assert api.delete("s", where=deleted) == len(stored) - len(left)
        assert set(other.listed("s", limit=100)) == left

    agrees()
    assert outcomes == {0, 1, 2}, "some filters must pass none, some a part and some all"


def test_texts_that_spell_a_time_are_compared_as_instants_with_a_date(api):
    dues = {
        "east": "2026-03-04T09:30:00+08:00",
        "day": "2026-03-04",
        "late": "2026-03-04 02:00",
        "text": "soon",
    }
    api.add("s", *({"id": id_, "text": id_, "metadata": {"due": due}} for id_, due in dues.items()))
    api.add("s", {"id": "timed", "text": "timed", "time": dues["east"]})
    date = {"$date": "2026-03-04T01:30:00Z"}
    assert api.listed("s", where={"metadata.due": date}) == ["east"]
    assert api.listed("s", where={"metadata.due": {"$gt": date}}) == ["late"]
    assert api.listed("s", where={"metadata.due": {"$lte": date}}, order="id") == ["day", "east"]
    assert api.listed("s", where={"time_text": {"$gte": date}}) == ["timed"]


def nested(depth):
    return {"$not": nested(depth - 1)} if depth else {"id": "a"}


@pytest.mark.parametrize(
    ("where", "place", "said"),
    [
        ({"autor": "Ada"}, "autor", "did you mean 'author'"),
        ({"project": "x"}, "project", "'metadata.project'"),
        ({"Metadata.x": 1}, "Metadata.x", "did you mean 'metadata.x'"),
        ({"metadata": {"a": 1}}, "metadata", "must name a key"),
        ({"metadata.a..b": 1}, "metadata.a..b", "must name a key"),
        ({"metadata.a": {"b": 1}}, "metadata.a.b", "follows a dot"),
        ({"$or": [{"id": "a"}, {"position": {"$gtee": 1}}]}, "$or.1.position.$gtee", "did you mean '$gte'"),
        ({"position": {"$not": {"$gt": 1}}}, "position.$not", "around a filter"),
        ({"$nor": []}, "$nor", "did you mean"),
        ({"$and": []}, "$and", "at least one"),
        ({"$and": {"id": "a"}}, "$and", "must be a list"),
        ({"$and": [{}]}, "$and.0", "at least one field"),
        ({"$not": {}}, "$not", "at least one field"),
        ({"author": {}}, "author", "must hold one of"),
        ({"tags": ["a", "b"]}, "tags", "use $in"),
        ({"tags": {"$in": "a"}}, "tags.$in", "must be a list"),
        ({"tags": {"$in": ["a", {}]}}, "tags.$in.1", "must be a text"),
        ({"author": {"$exists": 1}}, "author.$exists", "true or false"),
        ({"position": {"$gt": None}}, "position.$gt", "has an order"),
        ({"time": {"$gt": "yesterday"}}, "time.$gt", "ISO 8601"),
        ({"metadata.due": {"$gt": {"$date": "soon"}}}, "metadata.due.$gt", "ISO 8601"),
        ({"created": 1700000000}, "created", "ISO 8601"),
        ({"metadata.n": 2**64}, "metadata.n", "64 bits"),
        (nested(17), ".".join(["$not"] * 17), "16 deep"),
        ({"$or": [{"id": "a"}] * 257}, "$or.256.id", "256"),
        ({"id": {"$in": ["a"] * 10_000}, "kind": "k"}, "kind", "10,000"),
    ],
)
def test_a_fault_is_named_with_its_place(api, where, place, said):
    for route, more in {
        "search": {"query": "a"},
        "list": {},
        "update": {"set": {"kind": "k"}},
        "delete": {},
    }.items():
        response = api.try_memories("s", route, where=where, **more)
        assert refusal(response) == (422, "invalid_request", f"where.{place}")
        assert said in response.json()["error"]["message"]


def test_what_json_should_not_hold_is_refused(api):
    for where in ('{"author": "\\ud800"}', '{"metadata.\\ud800": 1}', '{"\\ud800": 1}', '{"position": NaN}'):
        sent = {"content": f'{{"where": {where}}}', "headers": {"Content-Type": "application/json"}}
        assert api.http.post("/v1/scopes/s/memories/list", **sent).status_code == 422


def test_a_repeated_key_is_refused_since_the_filter_would_lose_a_test(api):
    api.add("s", "x")
    for padding in ("", " " * 1000):
        sent = f'{{"where": {{"author": "Ada", "author": null}}{padding}}}'
        response = api.http.post(
            "/v1/scopes/s/memories/delete", content=sent, headers={"Content-Type": "application/json"}
        )
        assert (response.status_code, "'author'" in response.text) == (422, True)
    assert len(api.listed("s")) == 1


def test_neither_a_long_tag_nor_many_paths_make_work_multiply(api, monkeypatch):
    monkeypatch.setattr("schemas.api.where.tag_key", None)
    api.add("s", {"text": "x", "metadata": {"a": [0, {"k": 1}] * 3000}})
    where = {"$or": [{"tags": "a" + "\u0315\u0316" * 200}, *({f"metadata.a.k{n}": 1} for n in range(255))]}
    assert api.listed("s", where=where) == []
    with api.engine.catalogs.recent("s").memory_table(frozenset()) as table:
        assert table.nbytes < 10_000


def test_filters_at_the_limits_work_and_ever_new_fields_do_not_pile_up(api):
    api.add("s", {"id": "a", "text": "apples", "metadata": {"k511": 1}}, {"id": "b", "text": "apples"})
    assert api.found("s", "apples", where=nested(16)) == ["a"]
    assert api.found("s", "apples", where={"id": {"$in": [*map(str, range(9999)), "b"]}}) == ["b"]
    for start, expected in ((0, []), (256, ["a"]), (0, [])):
        where = {"$or": [{f"metadata.k{n}": 1} for n in range(start, start + 256)]}
        assert api.found("s", "apples", where=where) == api.listed("s", where=where) == expected
    with api.engine.catalogs.recent("s").memory_table(frozenset()) as table:
        assert len(table.fields.columns) < 300


def test_a_filter_comes_before_the_cut_and_changes_no_score(hybrid_api):
    api = hybrid_api
    api.add(
        "s",
        *(f"apples and apples {n}" for n in range(150)),
        {"id": "x", "text": "A fine day for sailing, rowing and apples", "author": "Ada"},
    )
    for mode in ("text", "vector", "hybrid"):
        assert "x" not in api.found("s", "apples", mode=mode, limit=1)
        assert api.found("s", "apples", mode=mode, limit=1, where={"author": "Ada"}) == ["x"]
    best = api.find("s", "apples 7", limit=3)
    assert api.find("s", "apples 7", where={"id": best[2]["id"]}) == best[2:]


@pytest.mark.parametrize("order", ["time", "created", "updated", "position", "id"])
@pytest.mark.parametrize("sign", ["", "-"])
def test_pages_follow_the_order_and_skip_nothing_while_others_write(api, order, sign):
    def made(n):
        facts = {"time": f"2020-01-0{1 + n * 7 % 5}", "position": n * 13 % 7} if n % 4 else {}
        return {"id": f"{n * 37 % 200}é", "text": "x", **facts}

    api.add("s", *map(made, range(200)))
    api.update("s", {"kind": "k"}, where={"position": 3})
    seen, cursor, kept = [], None, {f"{n}é" for n in range(20, 200)}
    for turn in range(100):
        page = ok(api.try_memories("s", "list", order=sign + order, limit=10, cursor=cursor))
        seen += page["items"]
        if (cursor := page["next_cursor"]) is None:
            break
        assert page["count"] == 200
        if turn < 3:
            api.delete("s", ids=[f"{turn}é"])
            api.add("s", {"id": f"new{turn}", "text": "x"})
    assert sorted(memory["id"] for memory in seen if memory["id"] in kept) == sorted(kept)
    keys = [memory["time"] or memory["created"] if order == "time" else memory[order] for memory in seen]
    present = [
        datetime.fromisoformat(key) if order in TIME_FIELDS else key for key in keys if key is not None
    ]
    assert present == sorted(present, reverse=bool(sign))
    assert None not in keys[: len(present)]
