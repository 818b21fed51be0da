"""Against a real SeaweedFS."""

import asyncio
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from cluster.store import Store, bucket
from schemas.api.artifacts import BatchRequest
from schemas.api.search import SearchRequest
from schemas.errors import SetupError
from schemas.families import ATOMIC
from scopefuse.cli import main
from tests.cluster.writes.test_writer import check_a_race, with_and_without_turns
from tests.jobs.ingest.exports import zipped
from tests.s3_proxy import error, through_a_proxy
from tests.seaweed import BUCKET
from tests.support import memory, new_engine, refusal

pytestmark = pytest.mark.slow


@with_and_without_turns
def test_two_processes_create_one_store_and_lose_no_write(s3, turn_seconds):
    check_a_race(s3, turn_seconds)


def test_a_commit_whose_answer_is_lost_lands_once(s3, s3_server, open_api, monkeypatch):
    Store(s3, 1)
    lost = []

    def lose_answer(request, forward):
        answer = forward()
        if request.command == "PUT" and request.path.endswith(".manifest") and not lost:
            lost.append(request.path)
            return error(500, "InternalError")
        return answer

    with through_a_proxy(s3_server, monkeypatch, lose_answer):
        api = open_api(data=s3)
        assert api.batch("s", memory("a", "apples")) == [1]
        assert (len(lost), open_api(data=s3).ids("s", "apples")) == (1, ["a"])
        assert api.engine.store.shards()[0].latest().count_rows() == 2


def test_while_the_server_fails_requests_fail_and_then_recover(s3, s3_server, open_api, monkeypatch):
    down = []
    with through_a_proxy(
        s3_server, monkeypatch, lambda _, forward: error(500, "InternalError") if down else forward()
    ):
        api = open_api(data=s3, shards=1)
        api.batch("s", memory("a", "apples"))
        down.append(True)
        for response in (api.try_search("s", "apples"), api.try_batch("s", memory("b", "apples"))):
            assert (refusal(response)[:2], response.headers["Retry-After"]) == (
                (503, "store_unavailable"),
                "1",
            )
        down.clear()
        assert api.ids("s", "apples") == ["a"]


def test_a_server_that_ignores_conditions_is_refused(s3, monkeypatch):
    call = bucket.Bucket._call
    monkeypatch.setattr(bucket.Bucket, "_call", lambda *given, IfNoneMatch=None, **more: call(*given, **more))
    with pytest.raises(SetupError, match="does not honour conditional writes"):
        Store(s3, 1)
    assert bucket.Bucket(s3).listing() == {}


@pytest.mark.parametrize(
    ("uri", "secret", "cause"),
    [
        ("s3://no-such-bucket/x", None, "NoSuchBucket"),
        (None, "wrong", "Signature"),
        ("gs://a/b", None, "s3://BUCKET"),
    ],
)
def test_a_wrong_place_or_key_is_one_line(s3, monkeypatch, uri, secret, cause):
    if secret:
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    with pytest.raises(SetupError, match=rf"\Acannot use .*{cause}.*\Z"):
        Store(uri or s3, 1)


def test_ingest_reads_files_and_folders_there(s3, s3_server, open_api):
    pq.write_table(pa.table({"id": ["p"], "text": ["apples"]}), parquet := io.BytesIO())
    prefix = s3.removeprefix(f"s3://{BUCKET}/")
    for name, body in {
        "a b/c.jsonl": json.dumps({"id": "j", "text": "apples"}),
        "d.parquet": parquet.getvalue(),
        "_x/e.jsonl": "{",
        "f.zip": zipped({"a.md": "Pears", "b.md": "Plums"}),
    }.items():
        s3_server.client.put_object(Bucket=BUCKET, Key=f"{prefix}/in/{name}", Body=body)

    def load(source):
        return CliRunner().invoke(
            main, ["ingest", source, "--scope", "s", "--no-embed", "--data", f"{s3}/store"]
        )

    assert load(f"{s3}/in/d.parquet").stdout.startswith("Loaded 1 row")
    assert load(f"{s3}/in/f.zip").stdout.startswith("Loaded 2 rows")
    assert load(f"{s3}/in/").stdout.startswith("Loaded 2 rows")
    assert open_api(data=f"{s3}/store").ids("s", "apples") == ["j", "p"]
    assert (load(f"{s3}/missing").exit_code, "e.jsonl, line 1" in load(f"{s3}/in/_x/e.jsonl").stderr) == (
        2,
        True,
    )


def test_warm_searches_share_one_request_to_their_shard_and_make_none_within_max_staleness(
    s3, s3_server, monkeypatch
):
    requests = []

    async def requests_for_searches(engine, scopes):
        requests.clear()
        answers = await asyncio.gather(
            *(engine.searcher.search(scope, ATOMIC, SearchRequest(query="text")) for scope in scopes)
        )
        assert [len(answer.hits) for answer in answers] == [1] * len(scopes)
        return len(requests)

    async def run(**settings):
        engine, scopes = new_engine(s3, shards=1, **settings), [f"s{number}" for number in range(8)]
        for scope in scopes:
            await engine.batch(scope, BatchRequest(artifacts=[memory("a", "text")]))
        await requests_for_searches(engine, scopes)
        return [await requests_for_searches(engine, asked) for asked in (scopes[:1], scopes)]

    with through_a_proxy(
        s3_server, monkeypatch, lambda request, forward: requests.append(request.path) or forward()
    ):
        assert asyncio.run(run()) == [1, 1]
        assert asyncio.run(run(max_staleness=3600)) == [0, 0]
