"""One tenant's heavy work is held at some point, and another tenant's requests must be answered meanwhile."""

import json
import pickle
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from tests.support import artifact_path, memory, ok, on_a_port, refusal, skill

JSON = {"content-type": "application/json"}
PATIENCE = 30  # seconds; only a failing test waits that long


@pytest.fixture
def serve(tmp_path):
    with ExitStack() as stack:

        def serve_(*embedders, **limits):
            api = stack.enter_context(on_a_port(tmp_path / "store", embedders, shards=1, limits=limits))
            api.http.timeout = PATIENCE
            for scope in ("quiet", "noisy"):
                api.batch(scope, memory("a", "apples"))
            return api

        yield serve_


def assert_the_quiet_tenant_is_served(api, **options):
    assert api.batch("quiet", memory("b", "pears")) == [1]
    assert api.ids("quiet", "pears", **options)[0] == "b"
    assert len(ok(api.http.get("/v1/scopes/quiet/artifacts/atomic-memory"))["items"]) == 2


@contextmanager
def holding(failpoints, name, is_noisy, requests):
    """Sends the requests, and holds each noisy one at the failpoint until the block ends."""
    reached, released = threading.Event(), threading.Event()

    def hold(*details):
        if is_noisy(*details):
            reached.set()
            released.wait()

    failpoints.on(name, hold)
    with ThreadPoolExecutor(len(requests)) as clients:
        sent = [clients.submit(request) for request in requests]
        try:
            assert reached.wait(PATIENCE)
            yield
        finally:
            released.set()
        assert {response.result().status_code for response in sent} == {200}


def begin(api, path, length, body=b"{"):
    client = socket.create_connection(("127.0.0.1", api.http.base_url.port), PATIENCE)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {length}"
    client.sendall(f"{head}\r\n\r\n".encode() + body)
    return client


def status_of(client):
    return int(client.recv(12).split()[1])


@pytest.mark.parametrize("scopes", [1, 40])
def test_stalled_uploads_take_no_room_from_others(serve, scopes):
    api = serve(requests=16)
    with ExitStack() as stack:
        for n in range(40):
            stack.enter_context(begin(api, f"/v1/scopes/noisy{n % scopes}/batch", 16 * 2**20))
        time.sleep(0.5)  # for them to arrive
        assert_the_quiet_tenant_is_served(api)
        assert api.batch("quiet", *(memory(str(n), "x" * 8000) for n in range(20))) == [1] * 20


@pytest.mark.parametrize("sent", [1, 100_000])
def test_a_body_that_stops_is_given_up(serve, sent):
    api = serve(body_timeout=0.3)
    with ExitStack() as stack:
        clients = [
            stack.enter_context(begin(api, "/v1/scopes/s/batch", 2**20, b" " * sent)) for _ in range(6)
        ]
        assert list(map(status_of, clients)) == [408] * 6


def test_a_scopes_waiting_bodies_are_bounded_by_what_they_declare(serve):
    api = serve(request_bytes="16MiB", body_timeout=PATIENCE)
    with ExitStack() as stack:
        clients = [
            stack.enter_context(begin(api, "/v1/scopes/noisy/batch", 10 * 2**20, b" " * 70_000))
            for _ in range(7)
        ]
        answered, _, _ = select.select(clients, [], [], PATIENCE)
        assert list(map(status_of, answered)) == [429]
        assert api.batch("quiet", *(memory(str(n), "x" * 8000) for n in range(20))) == [1] * 20


def test_a_body_that_trickles_is_given_up(serve):
    with begin(serve(body_timeout=0.3), "/v1/scopes/s/batch", 2**20) as client:
        client.settimeout(0.05)
        for _ in range(20 * PATIENCE):
            try:
                assert status_of(client) == 408
                return
            except TimeoutError:
                client.sendall(b" ")
    pytest.fail("the upload was never ended")


def test_answers_that_are_never_read_are_bounded_for_their_scope_alone(serve):
    api = serve(request_bytes="16MiB", body_timeout=PATIENCE)
    api.batch("noisy", *(skill(str(n), instructions="x" * 130_000) for n in range(100)))
    library = json.dumps({"scope_id": "noisy", "limit": 100}).encode()
    with begin(api, "/v1/skill/library", len(library), library) as unread:
        assert status_of(unread) == 200
        assert refusal(api.post("skill/library", scope_id="noisy", limit=100))[:2] == (429, "rate_limited")
        assert_the_quiet_tenant_is_served(api)
    while (again := api.post("skill/library", scope_id="noisy", limit=100)).status_code == 429:
        pass
    assert len(ok(again)["skills"]) == 100


def test_a_short_text_is_embedded_beside_another_scopes_batches(serve, minilm, failpoints):
    api = serve(minilm)
    batches = [
        lambda n=n: api.try_batch("noisy", *(memory(f"{n}-{m}", f"noise {n} {m}") for m in range(8)))
        for n in range(4)
    ]
    with holding(failpoints, "embed.before_text", lambda text: "noise" in text, batches):
        assert_the_quiet_tenant_is_served(api, mode="hybrid")


def test_long_queries_leave_the_model_to_others(serve, minilm, failpoints):
    api = serve(minilm)
    searches = [lambda: api.try_search("noisy", "noise " * 1000, mode="hybrid")] * 4
    with holding(failpoints, "embed.before_text", lambda text: "noise" in text, searches):
        assert_the_quiet_tenant_is_served(api, mode="hybrid")


def test_tokenizing_a_batch_holds_up_no_scope_of_its_shard(serve, failpoints):
    api = serve()
    batch = [lambda: api.try_batch("noisy", memory("n", "noise"))]
    with holding(failpoints, "write.before_tokenize", lambda scope_id: scope_id == "noisy", batch):
        assert_the_quiet_tenant_is_served(api)


def test_writing_a_large_batch_holds_up_no_scope_of_its_shard(serve, failpoints):
    api = serve()
    batch = [lambda: api.try_batch("noisy", *(memory(str(n), "noise " * 1000) for n in range(100)))]
    with holding(failpoints, "commit.before_upload", lambda _, rows: len(rows) == 100, batch):
        assert_the_quiet_tenant_is_served(api)
    assert len(api.ids("noisy", "noise", limit=100)) == 100


def test_a_large_batch_that_another_replica_overtakes_lands_on_the_newer_state(serve, open_api, failpoints):
    api, other, first = serve(), open_api(), iter([True])
    batch = [lambda: api.try_batch("noisy", *(memory(str(n), "noise " * 1000) for n in range(100)))]
    with holding(failpoints, "commit.before_upload", lambda *_: next(first, False), batch):
        assert other.batch("noisy", memory("7", "earlier")) == [1]
    assert [ok(other.read("noisy", id_))["revision"] for id_ in "678"] == [1, 2, 1]


@pytest.mark.parametrize(
    ("name", "is_noisy", "options"),
    [
        ("lexical.before_search", lambda text: "apples" in text, {"query": "apples " * 1000}),
        ("lexical.before_search", lambda text: "apples" in text, {"query": "apples", "explain": True}),
        ("search.before_explain", lambda _: True, {"query": "apples", "explain": True}),
    ],
    ids=["a-long-query", "its-report", "its-explanation"],
)
def test_a_heavy_search_holds_up_no_other(serve, failpoints, name, is_noisy, options):
    api = serve()
    with holding(failpoints, name, is_noisy, [lambda: api.try_search("noisy", **options)] * 4):
        assert_the_quiet_tenant_is_served(api)


def test_slow_listings_fill_no_pool(serve, failpoints):
    api = serve(scope_searches=64)
    listings = [lambda: api.http.get("/v1/scopes/noisy/artifacts/skill")] * 40
    with holding(failpoints, "listing.before_sort", lambda heads: heads == 0, listings):
        time.sleep(0.5)  # for the others to arrive
        assert_the_quiet_tenant_is_served(api)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"artifacts": [memory(str(n), "a", metadata={"list": [0] * 32_000}) for n in range(3)]}, 200),
        ({"artifacts": [dict.fromkeys(map(str, range(60)))] * 1000}, 422),
        ([[]] * 100_000, 422),
    ],
    ids=["zeros", "unknown-keys", "empty-lists"],
)
def test_a_large_body_is_not_parsed_in_the_servers_process(api, monkeypatch, body, status):
    content, loads, sizes = json.dumps(body, separators=(",", ":")).encode(), json.loads, []
    monkeypatch.setattr(json, "loads", lambda text, **more: sizes.append(len(text)) or loads(text, **more))
    assert api.http.post("/v1/scopes/s/batch", content=content, headers=JSON).status_code == status
    assert len(content) not in sizes


@pytest.mark.parametrize(
    "content",
    [json.dumps([[]] * 100_000), "[" * 700 + '"%s"' % ("x" * 70_000) + "]" * 700],
    ids=["wide", "deep"],
)
def test_a_replacement_that_fits_no_family_is_refused_in_the_worker(api, monkeypatch, content):
    load, returned = pickle.load, []
    monkeypatch.setattr(pickle, "load", lambda pipe: returned.append(load(pipe)) or returned[-1])
    response = api.http.put(artifact_path("s", "a"), content=f'{{"content": {content}}}', headers=JSON)
    assert refusal(response) == (422, "invalid_request", "content")
    assert [body.value is None for body in returned] == [True]


@pytest.mark.parametrize("size", [1, 3000, 20_000])
def test_metadata_is_stored_and_compared_alike_in_a_body_of_any_size(api, size):
    metadata = {"z": [0] * size, "a": {"é": 1.5}}

    def write(metadata):
        return api.batch("s", *(memory(id_, "apples", metadata=metadata) for id_ in "ab"))

    assert write(metadata) == write(dict(reversed(metadata.items()))) == [1, 1]
    assert api.search("s", "apples")[0]["lineage"]["metadata"] == metadata
    assert write(metadata | {"z": [False] * min(size, 10_000)}) == [2, 2]


@pytest.mark.parametrize("size", [1000, 10_000, 1_000_000])
def test_a_long_unknown_key_is_not_echoed(api, size):
    response = api.try_batch("s", memory("a", "apples"), **{"k" * size: 1})
    assert (refusal(response)[:2], len(response.content) < 1000) == ((422, "invalid_request"), True)


def test_each_route_has_a_limit_that_fits_it(api):
    assert refusal(api.try_search("s", " " * 2**20 + "q"))[:2] == (413, "request_too_large")
    assert api.http.get("/v1/scopes", params={"tag": ["a"] * 300}).status_code == 413
    scope, wide = api.new_scope(), "\U0001f600"
    largest = skill(
        "a",
        wide * 1024,
        instructions=wide * 131_072,
        validation=[wide * 2000] * 32,
        metadata={f"{n:02}{wide * 126}": wide * 2000 for n in range(64)},
    )
    escaped = json.dumps({"family": "skill", "content": largest["content"]})
    assert api.http.post(f"/v1/scopes/{scope}/artifacts", content=escaped, headers=JSON).status_code == 201


def test_beside_others_a_scope_waits_for_the_processor_time_that_it_used(api, monkeypatch, failpoints):
    for scope in ("quiet", "noisy"):
        api.batch(scope, memory("a", "apples"))
    order = []

    def costly(scope_id, request):
        order.append(scope_id)
        end = time.thread_time() + (request.query == "costly")
        while time.thread_time() < end:
            pass

    failpoints.on("search.before_plan", costly)
    monkeypatch.setattr("serve_app.http.admission.SHARE_OF_THE_LOOP", 0.25)
    api.search("noisy", "costly")
    with ThreadPoolExecutor(1) as client:
        following = client.submit(api.ids, "noisy", "apples")
        time.sleep(0.2)  # for it to arrive first
        assert api.ids("quiet", "apples") == following.result() == ["a"]
    assert order == ["noisy", "quiet", "noisy"]
