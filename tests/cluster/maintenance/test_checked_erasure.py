"""An erasure is done only when its bytes are gone, whatever the store's clock says or its deletes do."""

import os
import re
import threading
import time
from datetime import datetime, timedelta
from pathlib import Path

import botocore.session
import pytest

from cluster.maintenance import purge, upkeep
from cluster.store import Store
from cluster.store.cleaning import remove_history
from schemas.settings.root import Settings
from tests.cluster.maintenance.test_erasure import MARKER, delete
from tests.cluster.maintenance.test_huge_scopes import made_huge
from tests.jobs.support import Bench, notes
from tests.s3_proxy import Answer, error, through_a_proxy
from tests.support import memory, ok

WEEKS = 14 * 86_400


@pytest.fixture(autouse=True)
def without_waiting(monkeypatch):
    monkeypatch.setattr(purge, "LOG_DELAY_SECONDS", 0)


def with_a_secret(bench):
    bench.api.batch(MARKER, memory("a", MARKER))
    bench.api.batch("mate", *notes(2))
    ok(bench.api.post("keys", scopes=[MARKER, "mate"]), 201)
    return bench


def shift_times(bench, seconds):
    for file in bench.files():
        os.utime(file, (time.time(), file.stat().st_mtime + seconds))


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [600, -WEEKS])
def test_s3s_clock_does_not_matter(s3, s3_server, open_api, mock, tmp_path, monkeypatch, seconds):
    def shifted(match):
        moment = datetime.fromisoformat(match[0].decode()) + timedelta(seconds=seconds)
        return f"{moment:%Y-%m-%dT%H:%M:%SZ}".encode()

    def shift(_, forward):
        answer = forward()
        return answer._replace(body=re.sub(rb"(?<=<LastModified>)[^<]+", shifted, answer.body))

    with through_a_proxy(s3_server, monkeypatch, shift):
        bench = with_a_secret(Bench(tmp_path, open_api, mock, s3, shards=1))
        bench.command("erase", "--scope", MARKER, "--yes")
        assert (bench.traces_of(MARKER), len(bench.server().ids("mate", "apples"))) == (set(), 2)


@pytest.mark.slow
@pytest.mark.parametrize("refusal", [error(403, "AccessDenied"), Answer(204, {})], ids=["refused", "ignored"])
def test_an_erasure_whose_deletes_fail_is_not_done(
    s3, s3_server, open_api, mock, tmp_path, monkeypatch, refusal
):
    refusing = [True]

    def refuse(request, forward):
        is_delete = request.command == "DELETE" or "?delete" in request.path
        return (
            refusal
            if refusing and is_delete and b"/data/" in request.path.encode() + request.body
            else forward()
        )

    with through_a_proxy(s3_server, monkeypatch, refuse):
        bench = with_a_secret(Bench(tmp_path, open_api, mock, s3, shards=1))
        assert bench.try_command("erase", "--scope", MARKER, "--yes").exit_code == 1
        assert bench.command("status")["erasures"]["pending"] == 1
        refusing.clear()
        bench.command("erase", "--scope", MARKER, "--yes")
        assert (bench.traces_of(MARKER), bench.command("status")["erasures"]["pending"]) == (set(), 0)


@pytest.mark.slow
def test_an_erasure_takes_the_uploads_that_a_killed_writer_left(s3, open_api, mock, tmp_path, monkeypatch):
    monkeypatch.setattr(purge, "DEAD_UPLOAD_SECONDS", 1)
    bench = with_a_secret(Bench(tmp_path, open_api, mock, s3, shards=1))
    client, (bucket, prefix) = botocore.session.get_session().create_client("s3"), s3.split("/")[2:]
    for key in (f"{prefix}/shard-0000.lance/data/torn.lance", neighbour := f"{prefix}-neighbour/file"):
        upload = client.create_multipart_upload(Bucket=bucket, Key=key)["UploadId"]
        client.upload_part(Bucket=bucket, Key=key, UploadId=upload, PartNumber=1, Body=MARKER.encode())
    bench.command("erase", "--scope", MARKER, "--yes")
    left = client.list_multipart_uploads(Bucket=bucket, Prefix=prefix)["Uploads"]
    assert [upload["Key"] for upload in left] == [neighbour]


def test_a_folders_clock_that_is_ahead_keeps_no_file(bench):
    shard = with_a_secret(bench).api.engine.store.shard_of(MARKER)
    Path(shard.storage.uri, "data/.tmp-of-a-killed-writer").write_text(MARKER)
    shift_times(bench, 3600)
    bench.command("erase", "--scope", MARKER, "--yes", jobs={"cleanup_grace": 0.1})
    assert bench.traces_of(MARKER) == set()


def test_a_folders_clock_that_is_behind_costs_no_write_under_way_and_old_strays_still_go(bench):
    shard = with_a_secret(bench).api.engine.store.shard_of("mate")
    (stray := Path(shard.storage.uri, "data/stray.lance")).touch()
    os.utime(stray, (0, time.time() - WEEKS))
    rows = shard.latest().to_table()

    def after_a_cleanup(_):
        shift_times(bench, -WEEKS)
        return remove_history([Store(bench.settings["data"]).shard_of("mate")], 0)[0] > 0

    assert shard.append_if(rows, after_a_cleanup, shard.latest().fragment_ids())
    assert (len(bench.server().ids("mate", "apples")), stray.exists()) == (2, False)


def test_an_erasure_is_pending_until_the_last_version_that_names_it_is_gone(bench, failpoints):
    delete(with_a_secret(bench).api, MARKER)
    failpoints.fail("purge.after_pseudonyms", OSError("the store went away"))
    keeper = upkeep.Upkeep(Store(bench.settings["data"]), Settings(**bench.settings))
    keeper.run_round()
    assert (bench.command("status")["erasures"]["pending"], bool(bench.traces_of(MARKER))) == (1, True)
    keeper.run_round()
    assert (bench.command("status")["erasures"]["pending"], bench.traces_of(MARKER)) == (0, set())


@pytest.fixture
def keeper(bench):
    """Not started yet. `hold` stops whichever of its threads calls it, until the test is over."""
    keeper = upkeep.Upkeep(Store(bench.settings["data"]), Settings(**bench.settings, upkeep_interval=0.05))
    keeper.held, released, before = threading.Event(), threading.Event(), set(threading.enumerate())

    def hold(*_):
        keeper.held.set()
        released.wait(120)
        raise OSError("the test is over")

    keeper.hold = hold
    yield keeper
    keeper.stop()
    released.set()
    for thread in set(threading.enumerate()) - before:
        if thread.name.endswith(("(repeat)", "(run)")):
            thread.join(60)


def test_merges_go_on_while_a_purge_waits(bench, keeper, failpoints, monkeypatch):
    failpoints.on("purge.after_rewrite", keeper.hold)
    delete(with_a_secret(bench).api, MARKER)
    keeper.start()
    assert keeper.held.wait(60)
    shard = bench.api.engine.store.shard_of("mate")
    # Without a grace period, it would disturb writes.
    monkeypatch.setattr(upkeep, "remove_versions", lambda *_: 0)
    for number in range(3):
        bench.api.batch("mate", *notes(1, 5 + number))
    until(lambda: len(shard.latest().fragment_ids()) == 1)


def test_a_purge_does_not_wait_for_a_merge(bench, keeper, failpoints):
    with_a_secret(bench).api.batch("mate", *notes(1, 5))
    failpoints.on("upkeep.before_merge", keeper.hold)
    keeper.start()
    assert keeper.held.wait(60)
    delete(bench.api, MARKER)
    until(lambda: keeper.figures()["erasure_backlog_seconds"])
    until(lambda: not keeper.figures()["erasure_backlog_seconds"])
    assert bench.traces_of(MARKER) == set()


@pytest.fixture
def huge(bench):
    return made_huge(bench)


def test_an_erasure_that_runs_out_of_time_does_not_wait_for_its_vector_table(
    huge, keeper, failpoints, monkeypatch
):
    (bench := huge).api.batch("s", *notes(50), memory(MARKER, "apples"))
    bench.upkeep()
    with monkeypatch.context() as slowly:
        failpoints.once("vector_table.before_write", keeper.hold)
        delete(bench.api, "s", MARKER)
        keeper.start()
        assert keeper.held.wait(60)
        slowly.setattr("cluster.maintenance.purge_scheduler.URGENT_SECONDS", 0)
        until(lambda: not keeper.figures()["erasure_backlog_seconds"])
        keeper.stop()
        assert (bench.traces_of(MARKER), len(bench.api.ids("s", "apples", mode="text"))) == (set(), 10)
    bench.upkeep()
    assert len(bench.api.ids("s", "apples", mode="vector")) == 10
