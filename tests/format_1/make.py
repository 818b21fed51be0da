"""How `store/` and `expected.json` were made. They stand for what users have stored, so never make them again.

A later format gets a folder of its own: python -m tests.format_N.make
"""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.format_1.test_format_1 import HERE, SETTINGS, told_by
from tests.jobs.support import Bench, notes
from tests.mock_models import mock_models
from tests.support import api_without_ray, artifact_path, experience, memory, ok, scope_path, skill, topic


def fill(bench):
    api = bench.api
    context = {"thread": "t", "position": 1, "time": "2025-03-04T09:30:00+08:00", "author": "Ada"}
    facts = {
        "tags": ["Fruit"],
        "context": context,
        "layers": {"l0": "pears", "l1": "running"},
        "metadata": {"n": [1]},
    }
    api.batch(
        "团队", *notes(4), memory("full", "apples and 数据库", "fact", **facts), memory("purged", "apples")
    )
    api.batch("团队", memory("m0", "apples revised"), memory("pending", "apples"))
    api.batch(
        "团队", topic("t", "Apples", detail="Running the ledger. " * 120), experience("e", "Apples ran out")
    )
    api.batch(
        "团队", *(skill(name, "Counts apples", name=name) for name in ("active", "deprecated", "retired"))
    )
    ok(api.try_forget("团队", "m1"))
    ok(api.try_govern("团队", "deprecated", "deprecated", replacement_artifact_id="active"))
    ok(api.try_govern("团队", "retired", "retired"))
    ok(api.http.put(f"{scope_path('团队')}/settings", json={"profile": "contextual"}))
    api.batch("huge", *notes(SETTINGS["huge_scope_rows"]))
    api.batch(described := api.new_scope(), *notes(3))
    api.batch("erased", *notes(1))
    for path in (artifact_path("团队", "purged"), scope_path("erased")):
        api.http.delete(path).raise_for_status()
    words = {"own": {"extends": "standard", "dictionary": ["数据库迁移"], "stop_words": ["garden"]}}
    bench.command("retokenize", "--scope", described, "--analyzer", "own", analyzers=words)
    bench.command("backfill", "--scope", described, "--embedding", "new")
    keys = [ok(api.post("keys", **reach), 201) for reach in ({"scopes": ["huge"]}, {"admin": True})]
    api.http.delete(f"/v1/keys/{keys[1]['id']}").raise_for_status()
    logging = bench.server(query_log={"retention_days": 36_500})
    search_id = logging.try_search("团队", "apples").headers["X-Scopefuse-Search-ID"]
    logging.http.post(
        f"{scope_path('团队')}/feedback", json={"search_id": search_id, "labels": {"full": 2}}
    ).raise_for_status()
    bench.command("compact")
    api.batch("huge", memory("fresh", "apples running"))
    api.http.delete(artifact_path("团队", "pending")).raise_for_status()
    return keys[0]["token"]


with TemporaryDirectory() as folder, ExitStack() as stack:

    def open_api(*embedders, **settings):
        return stack.enter_context(api_without_ray(settings.pop("data"), embedders, **settings))

    bench = Bench(Path(folder), open_api, stack.enter_context(mock_models()), **SETTINGS)
    expected = {"read key": fill(bench), "told": told_by(bench)}
    shutil.copytree(bench.settings["data"], HERE / "store")
    (HERE / "expected.json").write_text(
        json.dumps(expected, ensure_ascii=False, separators=(",", ":")) + "\n"
    )
