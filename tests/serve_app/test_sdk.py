"""PowerContext's own SDK against a real cluster. It validates every response, and forbids most extra keys."""

import asyncio
import typing
from contextlib import contextmanager

import pytest
from powercontext.client import PowerContextClient, ServerResponseError

from tests.support import experience, memory, skill, topic

METHODS = {
    *("get_liveness", "get_readiness", "get_capabilities", "create_scope", "get_scope", "list_scopes"),
    *("create_artifact", "get_artifact", "get_artifact_revision", "replace_artifact", "list_artifacts"),
    *("list_artifact_revisions", "get_artifact_tags", "replace_artifact_tags", "query_artifact_tags"),
    *("remember_memory", "get_atomic_memory_state", "list_atomic_memories", "restore_atomic_memory"),
    *("change_atomic_memory_lifecycle", "get_topic_memory", "update_skill_lifecycle", "search_artifacts"),
    *("search_atomic_memory", "search_memory", "search_topic_memory", "list_managed_skills"),
}
ATOMIC = "atomic-memory"


class Sdk:
    """Calls the SDK's methods without `await`, and notes those that returned."""

    def __init__(self, client, runner):
        self._client = client
        self._runner = runner
        self.answered = set()

    def __getattr__(self, name):
        method = getattr(self._client, name)

        def call(*arguments, **options):
            """A dict stands for the method's request model."""
            if arguments and isinstance(arguments[-1], dict):
                request = typing.get_type_hints(method)["request"].model_validate(arguments[-1])
                arguments = (*arguments[:-1], request)
            answer = self._runner.run(method(*arguments, **options))
            self.answered.add(name)
            return answer

        return call

    def write(self, scope, artifact):
        body = {key: artifact[key] for key in ("family", "content")}
        return self.create_artifact(scope, body).artifact_id


@contextmanager
def refused(status, code):
    with pytest.raises(ServerResponseError) as caught:
        yield caught
    assert (caught.value.status_code, caught.value.code) == (status, code)
    assert caught.value.request_id


def plain(model):
    return model.model_dump(mode="json", by_alias=True)


def ref(artifact_id, revision=1, family=ATOMIC):
    return {"family": family, "artifact_id": artifact_id, "revision": revision}


def service(sdk, scope):
    assert sdk.get_liveness().status == "ok"
    assert plain(sdk.get_readiness())["status"] == "ready"
    capabilities = plain(sdk.get_capabilities())
    assert capabilities["artifact_families"] == [ATOMIC, "topic-memory", "experience", "skill"]
    assert capabilities["search_modes"] == ["auto", "fts", "vector", "hybrid"]


def scopes(sdk, scope):
    body = {"title": "Child", "summary": "About", "idempotency_key": scope, "parent_scope_id": scope}
    body |= {"context_references": [scope], "external_references": [{"kind": "repo", "value": "acme/app"}]}
    child = sdk.create_scope(body)
    assert plain(child).items() >= {"title": "Child", "parent_scope_id": scope, "version": 1}.items()
    assert child == sdk.create_scope(body) == sdk.get_scope(child.scope_id)
    assert sdk.list_scopes(parent_scope_id=scope).items == [child]
    first = sdk.list_scopes(limit=1)
    assert sdk.list_scopes(limit=1, cursor=first.next_cursor).items[0].scope_id > first.items[0].scope_id
    with refused(409, "scope_idempotency_conflict"):
        sdk.create_scope(body | {"title": "Other"})
    with refused(404, "scope_not_found"):
        sdk.get_scope("absent")
    with refused(400, "invalid_cursor"):
        sdk.list_scopes(cursor="made-up")


def revisions(sdk, scope):
    for make in (memory, topic, experience, skill):
        old, new = make("", "apples"), make("", "pears")
        place = scope, old["family"], sdk.write(scope, old)
        assert sdk.get_artifact(*place, if_none_match='"revision:1"') is None
        head = sdk.replace_artifact(*place, {"content": new["content"]}, expected_etag='"revision:1"')
        assert (head.revision, head) == (2, sdk.get_artifact(*place))
        assert head.content.items() >= new["content"].items()
        assert sdk.get_artifact_revision(*place, 1).content.items() >= old["content"].items()
        assert [item.revision for item in sdk.list_artifact_revisions(*place, {}).items] == [2, 1]
        (listed,) = sdk.list_artifacts(*place[:2], {}).items
        assert (listed.content_digest, listed.title) == (head.content_digest, new["content"].get("title"))
        (found,) = sdk.search_artifacts(*place[:2], {"query": "pears", "include_scores": True}).results
        assert (found.artifact_id, found.revision, found.content) == (head.artifact_id, 2, head.content)
        assert 0 < found.scores.retrieval <= 1
        with refused(412, "revision_conflict"):
            sdk.replace_artifact(*place, {"content": new["content"]}, expected_etag='"revision:1"')
        with refused(404, "artifact_not_found"):
            sdk.get_artifact_revision(*place, 3)


def tags(sdk, scope):
    sdk.write(scope, memory("", "apples without tags"))
    place = scope, ATOMIC, sdk.write(scope, memory("", "apples"))
    before = sdk.get_artifact_tags(*place)
    after = sdk.replace_artifact_tags(*place, {"tags": ["red", "Fruit"]}, expected_etag=before.etag)
    assert (plain(before.tag_set)["tags"], plain(after.tag_set)["tags"]) == ([], ["Fruit", "red"])
    assert sdk.get_artifact_tags(*place, if_none_match=after.etag) is None
    (queried,) = sdk.query_artifact_tags(scope, {"tags": ["FRUIT"]}).items
    (listed,) = sdk.list_artifacts(scope, ATOMIC, {"tag": ["red", "blue"], "tag_match": "any"}).items
    (hit,) = sdk.search_memory({"scope_id": scope, "query": "apples", "tag_filter": {"tags": ["red"]}}).hits
    assert queried.reference.artifact_id == listed.artifact_id == hit.memory.artifact.artifact_id == place[2]
    with refused(412, "tag_precondition_failed"):
        sdk.replace_artifact_tags(*place, {"tags": []}, expected_etag=before.etag)


def memories(sdk, scope):
    def listed(**options):
        return [record.text for record in sdk.list_atomic_memories({"scope_id": scope, **options}).items]

    (record,) = sdk.remember_memory({"scope_id": scope, "kind": "fact", "text": " apples "}).records
    artifact_id = record.artifact.artifact_id
    assert listed() == ["apples"]
    target = {"artifact": ref(artifact_id), "state_version": 0}
    forget = {"scope_id": scope, "target": target, "state": "forgotten"}
    assert sdk.change_atomic_memory_lifecycle(forget).changed
    state = plain(sdk.get_atomic_memory_state(scope, artifact_id))
    assert (state["state"], state["state_version"]) == ("forgotten", 1)
    assert (listed(), listed(states=["forgotten"])) == ([], ["apples"])
    restoration = sdk.restore_atomic_memory({"scope_id": scope, "target": {"artifact_id": artifact_id}})
    assert (plain(restoration)["restored"], listed()) == ([ref(artifact_id, 2)], ["apples"])
    with refused(409, "revision_conflict"):
        sdk.change_atomic_memory_lifecycle(forget)


def memory_searches(sdk, scope):
    dog = sdk.write(scope, memory("", "The puppy is ill."))
    sdk.write(scope, memory("", "Invoices close on the 3rd."))
    for search, options, mode, channels in (
        (sdk.search_atomic_memory, {}, "text", ["text"]),
        (sdk.search_atomic_memory, {"mode": "vector"}, "vector", ["vector"]),
        (sdk.search_memory, {}, "hybrid", ["text", "vector"]),
    ):
        answer = plain(search({"scope_id": scope, "query": "ill puppy", **options}))
        (hit,) = answer["hits"]
        assert (answer["mode"], hit["matched_by"], hit["memory"]["artifact"]) == (mode, channels, ref(dog))
        assert hit["score"] == pytest.approx(len(channels) / 61)
    request = {"query": "sick dog", "mode": "hybrid", "include_scores": True}
    (found,) = plain(sdk.search_artifacts(scope, ATOMIC, request))["results"]
    assert (found["scores"]["retrieval"], list(found["scores"]["channels"])) == (0.5, ["vector"])
    with refused(422, "invalid_request") as caught:
        sdk.search_artifacts(scope, ATOMIC, {"query": "dog", "limit": 101})
    assert caught.value.details["errors"][0]["loc"] == ["limit"]
    with refused(422, "artifact_search_not_supported"):
        sdk.search_artifacts(scope, "profile", {"query": "dog"})


def topics(sdk, scope):
    written = topic("", "Database migration", "How we migrate", "The migration runs on Friday.")
    reference = ref(sdk.write(scope, written), family="topic-memory")
    answer = plain(sdk.search_topic_memory({"scope_id": scope, "query": "migration"}))
    (hit,) = answer["hits"]
    assert (answer["mode"], hit["artifact"], hit["score"]) == ("hybrid", reference, 100)
    assert (len(hit["matched_by"]), hit["snippet"]) == (4, written["content"]["detail"])
    read = sdk.get_topic_memory({"scope_id": scope, "artifact": reference})
    assert plain(read).items() >= written["content"].items()


def skills(sdk, scope):
    def library(**options):
        return [
            s.artifact.artifact_id for s in sdk.list_managed_skills({"scope_id": scope, **options}).skills
        ]

    old, new = (sdk.write(scope, skill("", f"Close the {book}")) for book in ("ledger", "journal"))
    assert (library(), library(query="ledger")) == (sorted([old, new]), [old])
    change = {
        "scope_id": scope,
        "artifact_id": old,
        "expected_generation": 0,
        "lifecycle_state": "deprecated",
    }
    governance = sdk.update_skill_lifecycle(change | {"replacement_artifact_id": new})
    assert (governance.governance_generation, governance.replacement_artifact_id) == (1, new)
    assert (library(query="ledger"), library(query="ledger", include_deprecated=True)) == ([], [old])
    with refused(409, "generation_conflict"):
        sdk.update_skill_lifecycle(change)


def test_all_27_methods(server, subtests):
    with asyncio.Runner() as runner:
        client = PowerContextClient(str(server[1].http.base_url), timeout=60)
        sdk = Sdk(client, runner)
        for story in (service, scopes, revisions, tags, memories, memory_searches, topics, skills):
            with subtests.test(story.__name__):
                scope = sdk.create_scope(
                    {"title": "SDK", "summary": "SDK", "idempotency_key": story.__name__}
                )
                story(sdk, scope.scope_id)
        runner.run(client.aclose())
    assert sdk.answered == METHODS
    assert len(METHODS) == 27
