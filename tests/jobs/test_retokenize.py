import pytest

from retrieval.analysis import versions
from tests.support import memory

TEXTS = [
    memory("whole", "部署星云湖仓平台"),
    memory("part", "星云很美"),
    memory("filler", "FYI 顺便一提 apples"),
]


@pytest.fixture
def as_a_new_process(monkeypatch):
    return lambda: monkeypatch.setattr(versions, "_known", {v: versions._known[v] for v in versions.RELEASED})


@pytest.mark.parametrize("base", ["standard", "plain"])
def test_a_server_that_never_saw_the_settings_uses_the_users_words(bench, as_a_new_process, base):
    (dictionary := bench.folder / "words.txt").write_text("\ufeff星云湖仓 100 nz\r\n\r\nC++\r\n", "utf-8")
    own = {
        "analyzers": {
            "Ours": {"extends": base, "dictionary": str(dictionary), "stop_words": ["FYI", "顺便一提"]}
        }
    }
    for scope in ("s", "other"):
        bench.api.batch(scope, *TEXTS)
    assert bench.command("retokenize", "--analyzer", "ours", "--scope", "s", **own)["records"] == 3

    as_a_new_process()
    bench.api.batch("s", memory("later", "星云湖仓上线"))
    as_a_new_process()
    assert set(bench.api.ids("s", "星云湖仓")) == {"whole", "later"}
    assert bench.api.ids("s", "fyi 顺便一提") == []
    assert bench.api.ids("s", '"fyi"') == bench.api.ids("other", "fyi") == ["filler"]
    terms = [
        bench.api.try_search(scope, "星云湖仓", explain=True).json()["explain"]["terms"]
        for scope in ("s", "other")
    ]
    assert terms[0] == ["星云湖仓"] != terms[1]
    in_use = {
        each["name"]: each["scopes"]
        for each in bench.command("status")["analyzers"]
        if each["state"] == "in use"
    }
    assert in_use == {"ours": 1, "standard": 1}


def test_new_scopes_can_start_with_a_users_analyzer_and_a_changed_list_is_another_one(
    bench, as_a_new_process
):
    own = {"analyzer": "ours", "analyzers": {"ours": {"stop_words": ["fyi"]}}}
    bench.server(**own).batch("s", *TEXTS)
    as_a_new_process()
    assert bench.api.ids("s", "fyi") == []
    assert bench.command("retokenize", **own)["scopes"] == 0
    assert (
        bench.command("retokenize", **own | {"analyzers": {"ours": {"stop_words": ["apples"]}}})["scopes"]
        == 1
    )
    assert (bench.api.ids("s", "fyi"), bench.api.ids("s", "apples")) == (["filler"], [])


@pytest.mark.parametrize(
    ("analyzers", "cause"),
    [
        ({}, "there are: standard, plain"),
        ({"ours": {"dictionary": ["星云 0"]}}, "at least 1"),
        ({"ours": {"dictionary": "missing.txt"}}, "missing.txt"),
        ({"ours": {"stop_words": [False]}}, "put quotes"),
        ({"ours": {"extends": "fancy"}}, "extends"),
        ({"ours": {}, "plain": {}}, "the name is taken"),
    ],
)
def test_a_bad_analyzer_is_refused(bench, analyzers, cause):
    result = bench.try_command("retokenize", "--analyzer", "ours", analyzers=analyzers)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


def test_status_names_older_scopes_and_one_command_upgrades_them_with_their_own_words(bench, monkeypatch):
    own = {"analyzers": {"ours": {"dictionary": ["星云湖仓"]}}}
    with monkeypatch.context() as older_release:
        older_release.setitem(versions.CURRENT_VERSIONS, "standard", "standard-1")
        for scope, analyzer in {"old": "standard", "own": "ours", "plain": "plain"}.items():
            bench.server(analyzer=analyzer, **own).batch(scope, memory("a", "軟件授權"), *TEXTS)
    outdated = bench.command("status")["outdated_analyzers"]
    assert (outdated["ids"], bench.api.ids("old", "软件")) == (["old", "own"], [])
    assert "old, own" in bench.try_command("status").stdout

    assert bench.command(*outdated["command"].split()[1:])["scopes"] == 2
    assert bench.command("status")["outdated_analyzers"]["scopes"] == 0
    assert [bench.api.ids(scope, "软件") for scope in ("old", "own", "plain")] == [["a"], ["a"], []]
    assert bench.api.try_search("own", "星云湖仓", explain=True).json()["explain"]["terms"] == ["星云湖仓"]
