"""A store that takes no writes says why, goes on searching, and recovers."""

import errno
import os
import subprocess
import time
from contextlib import suppress

import pytest

from cluster.maintenance.upkeep import Upkeep
from cluster.store import Store
from schemas.errors import ScopefuseError
from schemas.settings.root import Settings
from tests.jobs.support import Bench, notes
from tests.s3_proxy import error, through_a_proxy
from tests.support import memory, ok

PAGE = 4096


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "small", folder], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk, but=0):
    with (disk / "filler").open("ab", buffering=0) as file:
        with suppress(OSError):
            while True:
                file.write(bytes(2**16))
        file.truncate(file.tell() - but)


def check_refusal_and_recovery(bench, refuse, relent, cause, reason):
    api = bench.server(query_log=True)
    keeper = Upkeep(Store(bench.settings["data"]), Settings(**bench.settings))
    for number in range(2):
        api.batch("s", *notes(1, number))
    refuse()
    answer = ok(api.try_batch("s", memory("refused", "apples")), 503)["error"]
    assert (reason in answer["message"], answer["details"]) == (True, {"cause": cause})
    readiness = ok(api.http.get("/health/ready"))
    assert (readiness["status"], readiness["checks"]["writes"]) == ("degraded", cause)
    for _ in range(2):
        keeper.run_round()
    assert keeper.figures()["store_unwritable"] == 1
    assert reason in bench.command("status")["problems"]["store"]
    assert api.ids("s", "apples") == ["m0", "m1"]

    relent()
    api.batch("s", memory("later", "apples"))
    time.sleep(1)  # for which a probe's answer stands
    for _ in range(3):
        keeper.run_round()
    assert keeper.figures() | {"fragments": 0} == dict.fromkeys(keeper.figures(), 0)
    assert (ok(api.http.get("/health/ready"))["status"], bench.command("status")["problems"]) == ("ready", {})
    assert sorted(bench.server().ids("s", "apples")) == ["later", "m0", "m1"]


def test_a_full_disk(disk, tmp_path, open_api, mock):
    bench = Bench(tmp_path, open_api, mock, str(disk / "store"), shards=1)
    check_refusal_and_recovery(
        bench, lambda: fill(disk), (disk / "filler").unlink, "disk_full", "disk is full"
    )


def test_a_read_only_disk(disk, tmp_path, open_api, mock):
    def remount(mode):
        return lambda: subprocess.run(["mount", "-o", f"remount,{mode}", disk], check=True)

    bench = Bench(tmp_path, open_api, mock, str(disk / "store"), shards=1)
    check_refusal_and_recovery(bench, remount("ro"), remount("rw"), "read_only", "read-only")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "code", "cause", "reason"),
    [
        (507, "XMinioStorageFull", "disk_full", "disk is full"),
        (403, "QuotaExceeded", "over_quota", "quota"),
        (403, "AccessDenied", "no_permission", "permission"),
    ],
)
def test_a_bucket_that_refuses_uploads(
    s3, s3_server, tmp_path, open_api, mock, monkeypatch, status, code, cause, reason
):
    refusing = []

    def refuse(request, forward):
        return error(status, code) if refusing and request.command == "PUT" else forward()

    with through_a_proxy(s3_server, monkeypatch, refuse):
        bench = Bench(tmp_path, open_api, mock, s3, shards=1)
        check_refusal_and_recovery(bench, lambda: refusing.append(True), refusing.clear, cause, reason)


def test_a_write_that_fills_the_disk_at_any_step_leaves_nothing_behind(disk, open_api):
    api = open_api(data=disk / "store", shards=1)
    api.batch("s", memory("first", "apples"))
    for pages in range(100):
        fill(disk, but=pages * PAGE)
        if (response := api.try_batch("s", memory("second", "apples"))).is_success:
            break
        assert "disk is full" in response.text
        assert len(list((disk / "store/shard-0000.lance/data").iterdir())) == 1
        (disk / "filler").unlink()
    assert (pages > 2, open_api(data=disk / "store").ids("s", "apples")) == (True, ["first", "second"])


@pytest.mark.parametrize(("number", "reason"), [(errno.EDQUOT, "quota"), (errno.EACCES, "permission")])
def test_other_refusals_are_named_too(api, number, reason):
    in_lances_words = OSError(f"LanceError(IO): {os.strerror(number)} (os error {number})")
    for failure in (OSError(number, os.strerror(number)), in_lances_words):
        with pytest.raises(ScopefuseError, match=reason), api.engine.store.shards()[0].failing_clearly():
            raise failure
