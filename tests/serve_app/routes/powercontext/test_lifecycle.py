"""Remembering, forgetting and restoring memories, and the states of skills."""

import pytest

from tests.support import artifact_path, memory, ok, refusal, skill

A = artifact_path("s", "a")


def restore(api, **target):
    return api.post("atomic-memory/restorations", scope_id="s", target={"artifact_id": "a", **target})


def state(api):
    return api.http.get(A + "/state").headers["ETag"]


def test_remembering_never_deduplicates(api):
    body = {"scope_id": api.new_scope(), "kind": "fact", "text": " apples ", "reason": "why"}
    first, second = (ok(api.post("memory/remember", **body))["records"][0] for _ in range(2))
    assert first["artifact"] != second["artifact"]
    assert (first["text"], first["state"], first["state_version"]) == ("apples", "active", 0)
    assert ok(api.read(body["scope_id"], first["artifact"]["artifact_id"]))["reason"] == "why"
    legacy = api.post("memory/remember", expected_revision=1, **body)
    assert refusal(legacy)[:2] == (422, "legacy_memory_operation_unsupported")
    assert len(api.ids(body["scope_id"], "apples")) == 2


def test_forgetting_checks_what_the_caller_saw(api):
    api.batch("s", memory("a", "apples"))
    assert refusal(api.try_forget("s", "a", revision=2))[:2] == (409, "revision_conflict")
    assert ok(api.try_forget("s", "a"))["changed"] is True
    assert refusal(api.try_forget("s", "a"))[:2] == (409, "atomic_memory_changed")
    assert ok(api.try_forget("s", "a", state_version=1))["changed"] is False
    assert state(api) == '"revision:1:state:1"'
    assert refusal(api.try_forget("s", "absent"))[:2] == (404, "artifact_not_found")


def test_a_forgotten_memory_stays_out_of_search_until_it_is_restored(open_api, minilm):
    api, other = open_api(minilm), open_api(minilm)
    api.batch("s", memory("a", "apples"))
    assert other.ids("s", "apples", mode="hybrid") == ["a"]
    ok(api.try_forget("s", "a"))
    assert other.ids("s", "apples", mode="hybrid") == []
    ok(api.put(A, '"revision:1"', content={"kind": "note", "text": "green apples"}))
    assert api.batch("s", memory("a", "red apples")) == [3]
    assert other.ids("s", "apples", mode="hybrid") == []

    assert [ref["revision"] for ref in ok(restore(api))["restored"]] == [4]
    assert state(other) == '"revision:4:state:2"'
    (found,) = other.search("s", "apples", mode="hybrid", include_scores=True)
    assert (found["content"]["text"], found["scores"]["retrieval"]) == ("red apples", 1)


def test_restoring_an_active_memory_needs_a_revision_to_do_anything(api):
    api.batch("s", memory("a", "apples"))
    api.batch("s", memory("a", "pears"))
    unchanged = ok(restore(api))
    assert (unchanged["changed"], [ref["revision"] for ref in unchanged["restored"]]) == (False, [2])
    assert refusal(restore(api, revision=3))[:2] == (404, "artifact_not_found")
    assert ok(restore(api, revision=1))["changed"] is True
    (found,) = api.search("s", "apples")
    assert (found["revision"], [ref["revision"] for ref in found["lineage"]["artifacts"]]) == (3, [2, 1])
    assert (state(api), ok(api.read("s", "a"))["restored_from_revision"]) == ('"revision:3:state:0"', None)


def test_only_active_skills_are_searched_and_retiring_is_final(api):
    api.batch("s", skill("a", "ledger"), skill("b"))
    deprecated = ok(api.try_govern("s", "a", "deprecated", replacement_artifact_id="b"))
    assert (deprecated["governance_generation"], deprecated["replacement_artifact_id"]) == (1, "b")
    assert api.ids("s", "ledger", family="skill") == []
    assert refusal(api.try_govern("s", "a", "active"))[:2] == (409, "generation_conflict")
    assert ok(api.try_govern("s", "a", "active", 1))["replacement_artifact_id"] is None
    assert api.ids("s", "ledger", family="skill") == ["a"]
    ok(api.try_govern("s", "a", "retired", 2))
    for generation in (3, 0):
        assert refusal(api.try_govern("s", "a", "active", generation))[:2] == (422, "invalid_lifecycle")
    revised = api.put(artifact_path("s", "a", "skill"), '"revision:1"', content=skill("a")["content"])
    assert refusal(revised)[:2] == (422, "invalid_lifecycle")
    assert ok(api.try_govern("s", "a", "retired", 3))["governance_generation"] == 4


@pytest.mark.parametrize(
    ("new_state", "replacement", "refused"),
    [
        ("deprecated", "absent", (404, "artifact_not_found", None)),
        ("deprecated", "a", (422, "invalid_lifecycle", "replacement_artifact_id")),
        ("deprecated", "retired", (422, "invalid_lifecycle", "replacement_artifact_id")),
        ("active", "b", (422, "invalid_request", "replacement_artifact_id")),
        ("retired", "b", (422, "invalid_request", "replacement_artifact_id")),
    ],
)
def test_a_replacement_is_another_living_skill_for_a_deprecated_one(api, new_state, replacement, refused):
    api.batch("s", skill("a"), skill("b"), skill("retired"))
    ok(api.try_govern("s", "retired", "retired"))
    assert refusal(api.try_govern("s", "a", new_state, replacement_artifact_id=replacement)) == refused
