import shutil

import pytest

from schemas.api.search import SearchResponse
from tests.support import memory, ok, refusal

NOTES = (
    memory("invoice", "Invoices close on the 3rd of each month.", "fact", tags=["Billing", "Q3"]),
    memory("refund", "Refunds for invoices need two approvals.", "rule", tags=["billing"]),
    memory("dog", "The customer's puppy is ill and saw a vet.", tags=["q3"]),
    memory("db", "数据库迁移安排在周五晚上。"),
)


@pytest.fixture
def notes(hybrid_api):
    hybrid_api.batch("s", *NOTES)
    return hybrid_api


def test_each_mode_finds_what_it_should(notes):
    assert notes.ids("s", "sick dog") == []
    assert notes.ids("s", "sick dog", mode="vector") == ["dog"]
    assert notes.ids("s", "数据") == ["db"]
    assert notes.ids("s", "when do invoices close", mode="hybrid") == ["invoice", "refund"]


def test_the_kind_is_searched_as_text_and_tags_are_not(notes):
    assert notes.ids("s", "rule") == ["refund"]
    assert notes.ids("s", "q3") == []


def test_scores_name_the_channels_that_admitted_and_change_nothing_else(notes):
    query = NOTES[0]["content"]["text"]
    options = {"mode": "hybrid", "fusion": {"method": "rrf", "params": {"weights": {"text": 0}}}}
    scored = ok(notes.try_search("s", query, include_scores=True, **options))
    SearchResponse.model_validate(scored)
    first, second = (result.pop("scores") for result in scored["results"])
    assert scored["results"] == notes.search("s", query, **options)
    assert first["retrieval"] == 1
    assert first["channels"]["vector"] == {"raw": 0, "metric": "l2_distance", "higher_is_better": False}
    assert first["channels"]["text"]["metric"] == "bm25"
    assert list(second["channels"]) == ["vector"]


@pytest.mark.parametrize("mode", ["text", "vector", "hybrid"])
@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"kind": "rule"}, {"refund"}),
        ({"kind": "Rule"}, set()),
        ({"tags": ["BILLING"]}, {"invoice", "refund"}),
        ({"tags": ["billing", "q3"]}, {"invoice"}),
        ({"tags": ["q3", "absent"], "tag_match": "any"}, {"invoice"}),
        ({"tags": ["q3"], "kind": "rule"}, set()),
    ],
)
def test_filters(notes, mode, filters, expected):
    assert set(notes.ids("s", "invoices", mode=mode, filters=filters)) == expected


def test_admission_can_be_loosened_and_tightened(notes):
    assert notes.ids("s", "puppy ledger harbour") == []
    assert notes.ids("s", "puppy ledger harbour", admission={"lexical_min_matched_terms": 1}) == ["dog"]
    assert notes.ids("s", "puppy ill vet", admission={"lexical_min_matched_terms": 10**30}) == []
    assert (
        len(notes.ids("s", "sick dog", mode="vector", admission={"min_semantic_similarity": -1})) == 3
    )  # one is Chinese


def scores(api, scope):
    return [
        (r["artifact_id"], r["scores"])
        for r in api.search(scope, "invoices", mode="hybrid", include_scores=True)
    ]


@pytest.mark.parametrize("shards", [1, 5])
def test_other_scopes_and_the_shard_count_change_no_score(notes, open_api, minilm, tmp_path, shards):
    other = open_api(minilm, data=tmp_path / "other", shards=shards)
    for note in reversed(NOTES):
        other.batch("s", note)
        other.batch("neighbour", memory(note["artifact_id"], "invoices invoices invoices"))
    assert scores(other, "s") == scores(notes, "s") != []


def test_equal_texts_tie_wherever_they_stand(hybrid_api):
    ids = [f"{n:02}" for n in range(23)]
    hybrid_api.batch("s", *(memory(id_, "Deploys wait for the smoke test.") for id_ in reversed(ids)))
    assert hybrid_api.ids("s", "deployment test", mode="vector", limit=23) == ids


def test_ids_that_look_alike_stay_apart(open_api):
    api = open_api(shards=1)
    scopes = [
        "Rene",
        "rene",
        "René",
        "Rene\u0301",
        "o'x",
        "' OR '1'='1",
        "%",
        "_",
        "*",
        'a"b',
        "a\\",
        " ",
        "a ",
        "数",
    ]
    ids = ["Id", "id", "i'd", "%", "_", "%2F", "?x#y", "a\\b"]
    for number, scope in enumerate(scopes):
        api.batch(scope, *(memory(id_, f"marker {number} {id_}") for id_ in ids))
    cold = open_api()
    for number, scope in enumerate(scopes):
        texts = [f"marker {number} {id_}" for id_ in ids]
        assert {result["content"]["text"] for result in cold.search(scope, "marker", limit=100)} == set(texts)
        assert [ok(cold.read(scope, id_))["content"]["text"] for id_ in ids if "%" not in id_] == [
            text for text in texts if "%" not in text
        ]


def test_what_a_search_went_without_is_named(notes):
    def degraded(query, mode):
        return notes.try_search("s", query, mode=mode).headers.get("X-Scopefuse-Degraded")

    assert degraded("café invoices", "hybrid") is None
    assert degraded("Redis 数据库", "hybrid") == "query-script"
    notes.batch("s", memory("late", "Invoices are late."), embed=False)
    assert degraded("invoices", "hybrid") == "unembedded-records"
    assert degraded("invoices", "text") is None
    assert "late" in notes.ids("s", "invoices", mode="hybrid")


def test_a_replaced_record_is_not_found_by_its_old_vector(notes):
    notes.batch("s", memory("dog", "Parking is free."), embed=False)
    assert notes.ids("s", "sick dog", mode="vector") == []


def test_a_scope_keeps_its_analyzer(open_api):
    open_api(analyzer="plain").batch("old", memory("a", "deployed"))
    api = open_api(analyzer="standard")
    for scope in ("old", "new"):
        api.batch(scope, memory("b", "deployed"))
    assert api.ids("old", "deploy") == []
    assert api.ids("old", "deployed") == ["a", "b"]
    assert api.ids("new", "deploy") == ["b"]


def test_checks_come_in_the_contracts_order(api):
    assert refusal(api.try_search("absent", "", family="recipes"))[2] == "query"
    assert (
        refusal(api.try_search("absent", "q", family="recipes", mode="x"))[1] == "artifact_family_not_found"
    )
    assert refusal(api.try_search("absent", "q", mode="x"))[1] == "scope_not_found"


def test_a_storage_fault_is_not_an_empty_result(open_api, tmp_path):
    open_api(shards=1).batch("s", *NOTES)
    shutil.rmtree(tmp_path / "store/shard-0000.lance/data")
    assert refusal(open_api().try_search("s", "invoices")) == (503, "store_unavailable", None)
