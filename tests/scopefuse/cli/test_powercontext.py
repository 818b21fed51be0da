"""From a real PowerContext server, which `make test-slow` installs."""

import functools
import json
from pathlib import Path

import httpx
import pytest
from click.testing import CliRunner

from benchmarks.peers.powercontext import PowerContext
from schemas.fields import seconds_since
from scopefuse.cli import main
from scopefuse.cli.powercontext import _artifact
from tests.support import Api, artifact_path, experience, memory, ok, scope_path, skill, topic

pytestmark = pytest.mark.slow

PROGRAM = Path(__file__).parents[3] / ".powercontext/bin/powercontext"
FAMILIES = "atomic-memory", "topic-memory", "experience", "skill"


@pytest.fixture
def peer(tmp_path):
    with (
        PowerContext(PROGRAM, with_model=False).serving(tmp_path / "peer") as target,
        httpx.Client(base_url=target.url, timeout=60, trust_env=False) as http,
    ):
        yield Api(http)


def create(api, scope, artifact):
    body = {name: artifact[name] for name in ("family", "content")}
    return ok(api.http.post(f"{scope_path(scope)}/artifacts", json=body), 201)["artifact_id"]


def revise(api, scope, id_, artifact):
    path = artifact_path(scope, id_, artifact["family"])
    ok(api.put(path, api.http.get(path).headers["ETag"], content=artifact["content"]))


def tag(api, scope, id_, family, *tags):
    path = f"{artifact_path(scope, id_, family)}/tags"
    ok(api.put(path, api.http.get(path).headers["ETag"], tags=tags))


def everything(api):
    """As both servers tell it."""

    def items(path):
        return [item for page in api.pages(path, limit=100) for item in page]

    told = {}
    for scope in items("/v1/scopes"):
        id_ = scope["scope_id"]
        library = ok(api.post("skill/library", scope_id=id_, include_deprecated=True))["skills"]
        told[id_] = scope, sorted((own["governance"] for own in library), key=str)
        for head in (head for family in FAMILIES for head in items(f"{scope_path(id_)}/artifacts/{family}")):
            path = artifact_path(id_, head["artifact_id"], head["family"])
            facts = "revision", "content_digest", "created_at", "sources", "artifacts"
            told[path] = [[revision[name] for name in facts] for revision in items(f"{path}/revisions")]
            told[path] += [ok(api.http.get(f"{path}/tags"))]
            told[path] += [ok(api.http.get(f"{path}/state"))] if head["family"] == "atomic-memory" else []
    return told


def run_migrate(peer, here, status=0):
    flags = "--from-powercontext", peer.url, "--data", here.engine.settings.data, "--json"
    result = CliRunner().invoke(main, ["migrate", *flags])
    assert result.exit_code == status, result.stderr
    return json.loads(result.stdout)


def test_counts_digests_tags_and_states_agree_and_a_second_run_brings_the_news(peer, hybrid_api, monkeypatch):
    monkeypatch.setattr("scopefuse.client.operations.scoping.PAGE", 3)

    migrate = functools.partial(run_migrate, peer, hybrid_api)

    scope, other = peer.new_scope("one"), peer.new_scope("two")
    memories = [create(peer, scope, memory("", f"数据库 note {number}")) for number in range(7)]
    create(peer, other, memory("", "elsewhere"))
    for text in ("a cat", "The puppy is ill."):
        revise(peer, scope, memories[0], memory("", text, "fact"))
    tag(peer, scope, memories[0], "atomic-memory", "Pets", "健康")
    ok(peer.try_forget(scope, memories[1]))
    for make in (topic, experience):
        revise(peer, scope, id_ := create(peer, scope, make("", "First")), make("", "Second"))
        tag(peer, scope, id_, make("")["family"], "kept")
    active, deprecated, retired = (
        create(peer, scope, skill("", name=name)) for name in ("one", "two", "three")
    )
    ok(peer.try_govern(scope, deprecated, "deprecated", replacement_artifact_id=active))

    assert [(done["artifacts"], done["revisions_added"]) for done in (migrate(), migrate())] == [
        (13, 17),
        (13, 0),
    ]
    assert everything(hybrid_api) == everything(peer)
    found = hybrid_api.try_search(scope, "sick dog", mode="vector")
    assert (ok(found)["results"][0]["artifact_id"], found.headers["X-Scopefuse-Degraded"]) == (
        memories[0],
        "record-script",  # the others are Chinese, and none lacks its vector
    )

    revise(peer, scope, memories[2], memory("", "revised later"))
    tag(peer, scope, memories[0], "atomic-memory", "other")
    ok(peer.try_forget(scope, memories[3]))
    ok(peer.post("atomic-memory/restorations", scope_id=scope, target={"artifact_id": memories[1]}))
    ok(peer.try_govern(scope, retired, "retired"))
    assert migrate()["revisions_added"] == 2
    here, path = everything(hybrid_api), artifact_path(scope, retired, "skill")
    del here[path]  # which only this server lists
    assert here == everything(peer)
    assert ok(hybrid_api.http.get(path, params={"include_details": True}))["details"]["state"] == "retired"

    for api in (peer, hybrid_api):
        revise(api, scope, memories[4], memory("", f"written at {api.url}"))
    assert [failure["id"] for failure in migrate(status=1)["failures"]] == [memories[4]]
    assert hybrid_api.url in ok(hybrid_api.read(scope, memories[4]))["content"]["text"]


def test_a_second_run_keeps_the_later_state_and_misses_no_retirement(peer, hybrid_api):
    scope = peer.new_scope()
    forgotten_here = create(peer, scope, memory("", "first"))
    retired_here, retired_there = (create(peer, scope, skill("", name=name)) for name in ("one", "two"))
    for generation, state in enumerate(("deprecated", "active")):
        ok(peer.try_govern(scope, retired_there, state, generation))
    run_migrate(peer, hybrid_api)

    ok(hybrid_api.try_forget(scope, forgotten_here))
    revise(peer, scope, forgotten_here, memory("", "second"))
    ok(hybrid_api.try_govern(scope, retired_here, "retired"))
    ok(peer.try_govern(scope, retired_here, "deprecated"))
    ok(peer.try_govern(scope, retired_there, "retired", 2))
    assert run_migrate(peer, hybrid_api)["revisions_added"] == 1

    paths = [artifact_path(scope, id_, "skill") for id_ in (retired_here, retired_there)]
    assert [
        ok(hybrid_api.http.get(path, params={"include_details": True}))["details"]["state"]
        for path in (artifact_path(scope, forgotten_here), *paths)
    ] == ["forgotten", "retired", "retired"]

    assert hybrid_api.http.delete(artifact_path(scope, forgotten_here)).status_code == 204
    assert run_migrate(peer, hybrid_api)["erased_artifacts"] == 1


@pytest.mark.parametrize("time", [{}, {"created_at": None}])
def test_a_revision_from_before_times_were_kept_is_dated_by_the_copy(time):
    revision = memory("old", "text") | {"revision": 1, "sources": [], "artifacts": [], **time}
    copy = _artifact(revision, {})
    assert seconds_since(copy.created_at) < 60 and copy.context == {"time": copy.created_at}
