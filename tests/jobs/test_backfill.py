import pytest

from jobs.backfill import Embedding, backfill
from jobs.compact import compact
from tests.jobs.support import notes, once
from tests.support import memory, refusal


def test_missing_vectors_come_from_each_scopes_own_model(bench):
    on_new = bench.server(embedding="new")
    for api, scope in ((bench.api, "old"), (on_new, "new")):
        api.batch(f"whole {scope}", *notes(20))
        api.batch(scope, *notes(5))
        api.batch(scope, *notes(15, 5), embed=False)
    bench.api.batch("bare", *notes(20), embed=False)
    assert {missing for _, missing in bench.answers("old", modes=["vector"])} == {"unembedded-records"}
    bench.answers("bare")

    assert bench.command("backfill")["records"] == 50
    assert bench.answers("old") == bench.answers("bare") == bench.answers("whole old")
    assert bench.answers("new") == bench.answers("whole new") != bench.answers("old")


def test_a_scope_without_vectors_shows_none_until_it_has_all(bench, monkeypatch):
    monkeypatch.setattr(Embedding, "task_sizes", (10, 10))
    bench.api.batch("s", *notes(20), embed=False)
    before, seen = bench.answers("s"), []
    bench.job(
        backfill,
        None,
        True,
        (),
        meanwhile=lambda _: seen.extend([bench.answers("s"), bench.answers("s", bench.server())]),
    )
    assert seen == [before] * 4


def test_a_write_may_give_the_scope_its_model_during_the_job(bench, monkeypatch):
    monkeypatch.setattr(Embedding, "task_sizes", (10, 10))
    bench.api.batch("s", *notes(20), embed=False)
    bench.job(backfill, None, True, (), meanwhile=once(lambda: bench.api.batch("s", *notes(1, 20))))
    bench.api.batch("whole", *notes(21))
    assert (bench.answers("s"), bench.record("s").other_models) == (bench.answers("whole"), {})


def test_an_unlisted_model_can_be_prepared_but_not_switched_to(bench):
    bench.api.batch("s", *notes(5))
    before, files = bench.answers("s"), bench.files()
    refused = bench.try_command("backfill", "--embedding", "minilm")
    assert (refused.exit_code, "do not list 'minilm'" in refused.stderr, bench.files()) == (2, True, files)

    assert bench.command("backfill", "--embedding", "minilm", "--no-switch")["records"] == 5
    bench.job(compact, ["previous"], ())
    assert bench.answers("s") == before
    states = {
        (model["name"], model["width"], model["state"], model["scopes"])
        for model in bench.command("status")["models"]
    }
    assert states == {("old", 64, "in use", 1), ("minilm", 384, "prepared", 1)}

    listed = {"embeddings": bench.settings["embeddings"] | {"minilm": {}}}
    switched = bench.command("backfill", "--embedding", "MiniLM", **listed)
    assert (switched["records"], switched["scopes"]) == (0, 1)
    assert bench.server(**listed).ids(
        "s", "a young dog", mode="vector", admission={"min_semantic_similarity": 0}
    )
    assert refusal(bench.api.try_search("s", "dog", mode="vector"))[0] == 422


def test_a_scope_whose_model_has_left_the_settings_is_named(bench):
    bench.server(embedding="new").batch("s", *notes(1))
    result = bench.try_command("backfill", embeddings={"old": bench.settings["embeddings"]["old"]})
    assert (result.exit_code, "scope 's': the settings do not list its model, 'new'" in result.stderr) == (
        1,
        True,
    )


@pytest.mark.parametrize("fault", [{"refused_word": "poison"}, {"vectors": {"poison": [0.0] * 24}}])
def test_a_text_that_the_endpoint_cannot_embed_fails_alone(bench, mock, fault):
    bench.api.batch("s", *notes(9), memory("odd", "poison"))
    vars(mock.faults).update(fault)
    done = bench.job(backfill, "new", True, ())
    assert (done["records"], [failure["id"] for failure in done["failures"]], done["scopes"]) == (
        9,
        ["odd"],
        1,
    )


@pytest.mark.parametrize(("fault", "cause"), [({"status": 401}, "401"), ({"width": 7}, "width 7")])
def test_a_model_that_fails_as_a_whole_stops_the_job_and_blames_no_record(bench, mock, fault, cause):
    bench.api.batch("s", *notes(1))
    bench.api.batch("s", *notes(9, 1), embed=False)
    rows = bench.rows()
    vars(mock.faults).update(fault)
    result = bench.try_command("backfill")
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, cause in line, bench.rows()) == (1, True, rows)
    assert bench.command("status")["jobs"][-1]["state"] == "failed"


def test_a_rejected_models_vectors_can_be_dropped(bench):
    bench.api.batch("s", *notes(5))
    bench.command("backfill", "--embedding", "new", "--no-switch")
    bench.command("compact", "--drop-prepared")
    assert {row["model"] for row in bench.rows()} == {None, bench.record("s").model}
    assert bench.command("backfill", "--embedding", "new")["records"] == 5
