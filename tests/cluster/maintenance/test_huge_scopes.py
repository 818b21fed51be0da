"""A scope with tables of its own, here from 40 rows on, beside an ordinary one that gets the same writes."""

import random

import pytest

from cluster.maintenance import purge
from cluster.maintenance.vector_indexing import renew_vector_table
from cluster.store import Store, scope_hash
from cluster.store.moving import dedicate_table
from jobs.backfill import Embedding, backfill
from jobs.ingest.load import ingest
from jobs.ingest.rows import RowFormat
from tests.cluster.maintenance.test_erasure import MARKER, delete, scope_ids
from tests.failpoints import Killed
from tests.jobs.ingest.test_writing import jsonl, rows_of
from tests.jobs.support import Bench, notes, once
from tests.support import artifact_path, memory, ok, refusal, scope_path, topic

METHODS = "rrf", "score_max", "score_sum", "bm25_scored", "z_sum"


def made_huge(bench):
    """In a new store, since the bench's own has two shards."""
    bench.settings |= {"huge_scope_rows": 40, "shards": 1, "data": f"{bench.settings['data']}-huge"}
    bench.api = bench.server()
    return bench


@pytest.fixture(autouse=True)
def without_waiting(monkeypatch):
    monkeypatch.setattr(purge, "LOG_DELAY_SECONDS", 0)


@pytest.fixture
def huge(bench):
    return made_huge(bench)


@pytest.fixture
def ordinary(tmp_path, open_api, mock):
    (folder := tmp_path / "ordinary").mkdir()
    return Bench(folder, open_api, mock)


def move(bench, scope="s"):
    return dedicate_table(Store(bench.settings["data"]), scope_hash(scope))


def listed(api, scope="s"):
    pages = api.pages(f"{scope_path(scope)}/artifacts/atomic-memory", limit=25)
    return [
        (item["artifact_id"], item["revision"], item["content_digest"]) for page in pages for item in page
    ]


def test_it_moves_and_is_indexed_while_served_and_answers_as_an_ordinary_scope(anywhere, ordinary):
    huge = made_huge(anywhere)
    replica = huge.server()

    def check(*artifacts):
        for bench in (huge, ordinary):
            if artifacts:
                bench.api.batch("s", *artifacts)
        expected = ordinary.answers("s")
        assert all(results for results, _ in expected)
        for api in (huge.api, replica, huge.server()):
            assert huge.answers("s", api) == expected
        assert listed(replica) == listed(ordinary.api)

    huge.api.batch("mate", *notes(5))
    check(*notes(30))
    check(*notes(25, 30), memory("layered", "apples", layers={"l0": "running ledger"}))
    huge.upkeep()
    (own,), (first,) = huge.tables("scope-"), huge.tables("vectors-")
    table = Store(huge.settings["data"]).table(first).latest()
    assert (table.count_rows(), table.describe_indices()[0].index_type) == (57, "IVF_SQ")
    assert "s" not in next(huge.logs()).latest().to_table()["scope_id"].to_pylist()
    check()
    for bench in (huge, ordinary):
        ok(bench.api.try_forget("s", "m10"))
    check(memory("m0", "deploy ledger again"), memory("fresh", "apples running"))
    check(*notes(10, 60))
    huge.upkeep()
    assert huge.tables("scope-") == [own]
    assert len(tables := huge.tables("vectors-")) == 1 and tables != [first]
    check(memory("m1", "pears"))
    assert ok(replica.http.get(f"{artifact_path('s', 'm0')}/revisions/1"))["content"]["text"].startswith(
        "apples"
    )
    assert scope_ids(replica) == scope_ids(huge.server()) == ["mate", "s"]
    assert [huge.command("status")[name] for name in ("scopes", "huge_scopes")] == [2, 1]


@pytest.fixture
def spread_out(huge, ordinary, mock):
    """2,000 records with vectors that never tie, of which the index returns a small part."""
    draw = random.Random(0)
    centres = [[draw.gauss(0, 1) for _ in range(64)] for _ in range(12)]
    artifacts = notes(2000)
    for number, artifact in enumerate(artifacts):
        artifact["tags"] = [
            f"{name}" for name, step in (("half", 2), ("tenth", 10), ("rare", 400)) if number % step == 1
        ]
    queries = [f"apples running {number}" for number in range(6)]
    for text in [*(artifact["content"]["text"] for artifact in artifacts), *queries]:
        mock.faults.vectors[text] = [value + draw.gauss(0.3, 0.5) for value in draw.choice(centres)]
    for bench in (huge, ordinary):
        bench.api.batch("s", *artifacts[:1000])
        bench.api.batch("s", *artifacts[1000:])
    assert huge.command("compact")["scopes_moved"] == 1
    return queries


def test_the_index_finds_what_an_exact_search_finds_under_every_method_and_filter(huge, ordinary, spread_out):
    variants = [{"mode": "hybrid", "fusion": {"method": method}} for method in METHODS]
    variants += [{"mode": "hybrid", "profile": "contextual"}, {"mode": "vector", "profile": "contextual"}]
    variants += [{"mode": "vector", "filters": {"tags": [tag]}} for tag in ("half", "tenth", "rare")]
    variants += [
        {"mode": "vector", "filters": {"thread": "t7"}, "admission": {"min_semantic_similarity": -1}}
    ]
    for options in variants:
        found, exact = (
            {(query, id_) for query in spread_out for id_ in bench.api.ids("s", query, **options)}
            for bench in (huge, ordinary)
        )
        assert len(found) == len(exact) > 0
        # The index knows nothing of neighbours, whose vectors are unrelated here.
        assert len(found & exact) >= (0.75 if "profile" in options else 0.95) * len(exact), options
    ((warm, _),) = huge.api.engine.vector.indexes.cache._entries.values()
    assert len(warm.index._matrix) == 0

    stages = (
        ok(bench.api.try_search("s", spread_out[0], mode="vector", why="m7"))["explain"]["why"]["stage"]
        for bench in (huge, ordinary)
    )
    assert len(set(stages)) == 1


def test_a_second_call_gives_the_scores_of_one_and_embeds_nothing(open_api, mock, monkeypatch):
    api = open_api(mock.embedder())
    api.batch("s", *notes(300), *(topic(f"t{n}", detail=f"apples {n}") for n in range(30)))

    def explained(family, **options):
        found = api.search("s", "apples running", family=family, mode="hybrid", explain=True, **options)
        return [(result["artifact_id"], result["explain"]) for result in found]

    def both():
        return explained("atomic-memory", profile="contextual"), explained(
            "topic-memory", fusion={"method": "z_sum"}
        )

    expected, requests = both(), len(mock.requests)
    monkeypatch.setattr("cluster.search.retriever.MANY_PASSAGES", 1)
    assert both() == expected
    assert len(mock.requests) == requests + 2


def test_writes_that_come_during_a_move_are_kept(huge, monkeypatch, failpoints):
    huge.api.batch("s", *notes(50))
    other, written = huge.server(), []

    def overtake():
        if len(written) < 3:
            written.append(memory(f"late{len(written)}", "latecomer"))
            other.batch("s", written[-1])

    failpoints.on("move.after_copy", overtake)
    monkeypatch.setattr("cluster.store.folder.TURN_SECONDS", 0)
    move(huge)
    for api in (huge.api, other):
        api.batch("s", memory("m0", f"latecomer {id(api)}"))
    assert sorted(huge.server().ids("s", "latecomer")) == ["late0", "late1", "late2", "m0"]
    keys = [(row["seq"], row["artifact_id"]) for row in huge.rows() if row["scope_id"] == "s"]
    assert len(keys) == len(set(keys)) == 1 + 50 + 3 + 2


def killed_move(bench, failpoints, scope):
    failpoints.fail("move.after_copy")
    with pytest.raises(Killed):
        move(bench, scope)


@pytest.mark.parametrize("stage", ["half moved", "indexed"])
def test_erasure_reaches_its_tables(anywhere, failpoints, stage):
    bench, scope = made_huge(anywhere), "s"
    bench.api.batch(scope, *notes(50), memory(MARKER, "apples"), memory("secret", f"{MARKER} pears"))
    killed_move(bench, failpoints, scope) if stage == "half moved" else bench.upkeep()
    before = bench.tables("vectors-")
    assert any(name.startswith("scope-") for name, _ in bench.traces_of(MARKER))
    assert bench.api.ids(scope, "apples", mode="vector")[0] == MARKER

    delete(bench.api, scope, MARKER)
    delete(bench.api, scope, "secret")
    assert MARKER not in bench.api.ids(scope, "apples", mode="vector")
    bench.upkeep()
    assert bench.traces_of(MARKER) == set()
    assert set(before).isdisjoint(bench.tables("vectors-"))
    assert bench.answers(scope) == bench.answers(scope, bench.server())

    bench.api.batch(scope, memory("more", MARKER))
    bench.command("erase", "--scope", scope, "--yes")
    assert (bench.traces_of(MARKER), bench.tables("vectors-"), scope_ids(bench.api)) == (set(), [], [])
    bench.api.batch(scope, memory("new", "apples"))
    assert bench.server().ids(scope, "apples", mode="hybrid") == ["new"]


def test_an_id_that_is_used_again_does_not_get_the_erased_vector(huge):
    huge.api.batch("s", *notes(50), memory("twice", "zebra"))
    huge.upkeep()
    delete(huge.api, "s", "twice")
    huge.api.batch("s", memory("twice", "giraffe"))
    for api in (huge.api, huge.server()):
        assert "twice" not in api.ids("s", "zebra", mode="vector")
        assert api.ids("s", "giraffe", mode="vector")[0] == "twice"


def test_a_table_that_was_begun_before_an_erasure_is_not_taken_into_use(huge, failpoints):
    huge.api.batch("s", *notes(50), memory(MARKER, "apples"))
    move(huge)

    def overtake():
        delete(huge.api, "s", MARKER)
        huge.upkeep()

    failpoints.once("vector_table.before_publish", overtake)
    renew_vector_table(Store(huge.settings["data"]), "s", 40)
    assert huge.tables("vectors-") == [huge.record("s").table["name"]]
    assert huge.traces_of(MARKER) == set()


def test_jobs_follow_a_scope_that_moves_under_them(huge, ordinary, monkeypatch):
    monkeypatch.setattr(Embedding, "task_sizes", (10, 10))
    monkeypatch.setattr("jobs.ingest.writing.EMBEDDING_TASK_SIZES", (7, 7))
    rows = jsonl(huge.folder / "rows.jsonl", rows_of("s", notes(30)) + rows_of("t", notes(30)))
    huge.job(ingest, [rows], RowFormat(), meanwhile=once(lambda: move(huge, "s")))
    huge.job(backfill, "new", True, (), meanwhile=once(lambda: move(huge, "t")))
    ordinary.job(ingest, [rows], RowFormat())
    ordinary.job(backfill, "new", True, ())
    assert len(huge.tables("scope-")) == 2
    for scope in "st":
        assert huge.record(scope).model_name == "new"
        assert huge.answers(scope) == ordinary.answers(scope)


def test_a_load_indexes_it_and_a_change_of_model_and_a_restore_keep_its_answers(huge, ordinary):
    rows = jsonl(huge.folder / "rows.jsonl", rows_of("s", notes(60)))
    for bench in (huge, ordinary):
        bench.command("ingest", rows)
    assert huge.record("s").table["rows"] == 60
    assert huge.answers("s") == ordinary.answers("s")
    for bench in (huge, ordinary):
        bench.command("backfill", "--embedding", "new")
    assert huge.answers("s") == ordinary.answers("s")
    huge.command("compact", "--drop-previous")
    assert huge.record("s").table["model"] == huge.record("s").model
    assert huge.answers("s") == ordinary.answers("s")

    for number, choice in enumerate((["--all"], ["--scope", "s"])):
        huge.command("export", *choice, "--out", file := huge.folder / f"{number}.jsonl")
        huge.command("restore", file, data=(data := str(huge.folder / f"restored{number}")))
        assert huge.answers("s", huge.server(data=data)) == ordinary.answers("s")
    assert huge.command("restore", file)["scopes_already_there"] == 1


def test_a_lost_vector_table_is_an_error_until_compact_makes_another(huge):
    huge.api.batch("s", *notes(50))
    huge.upkeep()
    expected = huge.answers("s")
    Store(huge.settings["data"]).storage_of(huge.record("s").table["name"]).delete_all()
    assert refusal((api := huge.server()).try_search("s", "apples", mode="vector"))[1] == "store_unavailable"
    huge.command("compact")
    assert huge.answers("s", api) == expected


def test_a_load_in_pieces_survives_merges_between_them(huge, ordinary, monkeypatch, failpoints):
    for start in range(0, 60, 10):
        for bench in (huge, ordinary):
            bench.api.batch("s", *notes(10, start), memory("head", f"apples {start}"))
    monkeypatch.setattr("cluster.store.scope_log.MANY_ROWS", 8)
    monkeypatch.setattr("cluster.store.scope_log.MOST_ROWS_UNSEEN", 8)
    compacted = []

    def overtake(rows):
        if "tokens" in rows.column_names and not compacted:
            compacted.append(True)
            huge.command("compact", huge_scope_rows=1000)

    failpoints.on("log.after_take", overtake)
    assert huge.answers("s", huge.server()) == ordinary.answers("s")
    assert compacted
