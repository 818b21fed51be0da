"""How the files here were made. They stand for what users have stored, so never make them again.

A later format gets a folder of its own: python -m tests.format_N.make
"""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.format_2.last_release import last_release, unpack
from tests.format_2.test_format_2 import HERE, LONG, ODD_ID, SETTINGS, told_by
from tests.jobs.support import Bench, notes
from tests.mock_models import mock_models
from tests.support import api_without_ray, artifact_path, memory, ok, scope_path

PAST, FUTURE = "2001-01-01T00:00:00Z", "2999-01-01T00:00:00Z"


def fill_as_the_last_release(old):
    api, timed = old.server(), {"context": {"time": "2025-03-04T09:30:00+08:00", "author": "Ada"}}
    api.batch("upgraded", memory("reused", "apples erased"))
    api.http.delete(artifact_path("upgraded", "reused")).raise_for_status()
    api.batch("upgraded", memory("plain", "apples"), memory("timed", "apples ledger", **timed))
    for text in ("pears", "pears running", "pears running apples"):
        api.batch("upgraded", memory("revised", text, metadata={"n": 1}), memory("reused", f"{text} again"))
    api.batch("upgraded", memory("timed", "apples ledger revised"), memory("late", "garden"))
    api.batch("upgraded", memory("late", "garden", context={"time": "2024-01-01T00:00:00Z"}))
    api.batch("upgraded", memory("long", LONG, tags=["Fruit"], layers={"l0": "orchard"}))
    api.batch("upgraded", memory("long-and-forgotten", LONG))
    ok(api.try_forget("upgraded", "long-and-forgotten"))
    old.run(f"bench.job(export, (), Path({str(HERE / 'export-of-format-1.jsonl')!r}))")


def fill(bench):
    api = bench.api
    api.add("upgraded", {"id": "revised", "text": "pears running apples", "tags": ["new"]})
    context = {"thread": "t", "position": 1, "author": "Ada", "time": "2025-03-04T09:30:00+08:00"}
    api.add(
        "团队",
        {
            "id": ODD_ID,
            "text": "apples and 数据库",
            "tags": ["Fruit"],
            "metadata": {"n": {"m": 2}},
            **context,
        },
        {"id": "long", "text": LONG},
        {"id": "lasting", "text": "apples running ledger", "expires": FUTURE},
        {"id": "taken", "text": "apples replaced", "expires": PAST},
        {"id": "swept", "text": "apples swept", "expires": PAST},
        {"id": "revised", "text": "ledger"},
        *(
            {"id": f"{kind}{n}", "text": f"plums {kind}", "kind": kind}
            for kind in ("purged", "pending")
            for n in (1, 2)
        ),
    )
    api.add("团队", {"id": "taken", "text": "apples taken again"})
    api.update("团队", {"text": "running the ledger twice"}, ids=["revised"])
    api.update("团队", {"metadata": {"n": 1}}, ids=["revised", "long"])
    api.batch("upgraded", memory("plain", "apples", tags=["amended"]))
    api.add("fleeting", {"id": "before", "text": "apples"})
    ok(api.http.put(f"{scope_path('fleeting')}/settings", json={"ttl": 3e9}))
    api.add("fleeting", {"id": "after", "text": "apples running"})
    api.add(
        "given",
        {"id": "x", "text": "apples", "vector": [3, 1, 0]},
        {"id": "y", "text": LONG, "vector": [1, 2, 0]},
    )
    api.batch("huge", *notes(SETTINGS["huge_scope_rows"]))
    api.add("huge", {"id": "long", "text": LONG}, {"id": ODD_ID, "text": "apples", "expires": FUTURE})
    api.delete("团队", where={"kind": "purged"})
    api.delete("huge", ids=["m1", "m2"])
    key = ok(api.post("keys", name="Ada's", scope_prefix="团"), 201)
    bench.command("compact")

    api.add("团队", {"id": "expired", "text": "apples expired", "expires": PAST})
    api.add("团队", {"id": "retaken", "text": "apples replaced", "expires": PAST})
    api.add("团队", {"id": "retaken", "text": "garden"})
    api.delete("团队", where={"kind": "pending"})
    logging = bench.server(query_log={"retention_days": 36_500})
    options = {"also": ["upgraded"], "where": {"author": "Ada"}, "profile": "classic", "mode": "text"}
    search_id = ok(logging.try_memories("团队", "search", query="apples", **options))["search_id"]
    feedback = {"search_id": search_id, "labels": {ODD_ID: 2, "timed": 1}}
    logging.http.post(f"{scope_path('团队')}/feedback", json=feedback).raise_for_status()
    bench.command("export", "--all", "--out", HERE / "export.jsonl")
    return key["token"]


with TemporaryDirectory() as folder, ExitStack() as stack:

    def open_api(*embedders, **settings):
        return stack.enter_context(api_without_ray(settings.pop("data"), embedders, **settings))

    mock = stack.enter_context(mock_models())
    settings = Bench(Path(folder), lambda *_, **__: None, mock, **SETTINGS).settings
    with last_release(unpack(Path(folder, "source")), settings) as old:
        fill_as_the_last_release(old)
    bench = Bench(Path(folder), open_api, mock, **SETTINGS)
    expected = {"read key": fill(bench), "told": told_by(bench.server())}
    shutil.copytree(bench.settings["data"], HERE / "store")
    (HERE / "expected.json").write_text(
        json.dumps(expected, ensure_ascii=False, separators=(",", ":")) + "\n", "utf-8"
    )
