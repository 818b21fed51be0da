"""The memory route's search: modes, several scopes, neighbours, budgets and long texts."""

import random

import pytest

from tests.jobs.support import notes
from tests.support import ok, refusal, scope_path

FACTS = [
    "The invoice run closes on the third of each month.",
    "Bob is allergic to peanuts.",
    "The staging database is migrated on Friday nights.",
    "Carol prefers an aisle seat on long flights.",
    "Our office plants are watered by the cleaning staff.",
    "The team lunch is at the noodle bar on Tuesdays.",
]


def searched(api, scope, query, **options):
    return ok(api.try_memories(scope, "search", query=query, **options))


def test_auto_goes_on_in_text_when_the_model_is_down_and_says_so(bench, mock):
    for scope in "st":
        bench.api.add(scope, "red apples", "pears")
    assert searched(bench.api, "s", "apples", explain=True)["explain"]["mode"] == "hybrid"
    mock.faults.down = True
    for also, count in (([], 1), (["t"], 2)):
        answer = searched(bench.api, "s", "apples", also=also)
        assert (len(answer["results"]), answer["went_without"]) == (count, ["text-fallback"])
        assert (
            bench.api.try_memories("s", "search", query="apples", mode="hybrid", also=also).status_code == 503
        )


def test_the_profile_is_the_scopes_the_deployments_or_contextual(open_api):
    def profiles(api):
        unified = ok(api.try_search("s", "a", explain=True))
        return [answer["explain"]["profile"] for answer in (searched(api, "s", "a", explain=True), unified)]

    api, other = open_api(), open_api(profile="mine", profiles={"mine": {}})
    api.add("s", "apples")
    assert (profiles(api), profiles(other)) == (["contextual", "classic"], ["mine", "mine"])
    ok(api.http.put(f"{scope_path('s')}/settings", json={"profile": "classic"}))
    assert profiles(api) == profiles(other) == ["classic", "classic"]


@pytest.mark.parametrize("profile", ["classic", "plain", "score_sum"])
@pytest.mark.parametrize("mode", ["text", "vector", "hybrid"])
@pytest.mark.parametrize("huge_scope_rows", [50_000, 20])
def test_several_scopes_rank_as_one_that_held_them_all(bench, mode, profile, huge_scope_rows):
    profiles = {"plain": {"fusion": "z_sum", "priors": {"author": 1}}, "score_sum": {"fusion": "score_sum"}}
    api = bench.server(profiles=profiles, huge_scope_rows=huge_scope_rows)
    dice = random.Random(0)
    texts = [note["content"]["text"] + " word" * n for n, note in enumerate(notes(40))]
    every = [
        {"id": f"m{n}", "text": text, "author": dice.choice(["Ada", "Bob"])} for n, text in enumerate(texts)
    ]
    for scope, share in {"all": every, "user": every[:3], "team": every[3:30], "firm": every[30:]}.items():
        api.add(scope, *share)
    options = {"mode": mode, "profile": profile, "limit": 40, "where": {"id": {"$ne": "m7"}}}
    for query in ("Ada apples running", "ledger number1"):
        expected = {hit["id"]: hit["score"] for hit in api.find("all", query, **options)}
        hits = api.find("user", query, also=["team", "missing", "firm", "user"], **options)
        assert {hit["id"]: hit["score"] for hit in hits} == pytest.approx(expected, abs=0.01)
        assert all(hit["scope"] == "user" for hit in hits if hit["id"] in ("m0", "m1", "m2"))


def test_the_answer_leads_from_a_tiny_scope_as_from_a_large_one_whatever_their_analyzers_and_models(
    open_api, minilm, mock
):
    api, plain = open_api(minilm, mock.embedder()), open_api(mock.embedder(), analyzer="plain")
    api.add("user", {"id": "same", "text": FACTS[1]}, FACTS[3])
    api.add(
        "team", {"id": "same", "text": FACTS[0]}, *FACTS[4:], *(f"Ticket {n} was closed." for n in range(60))
    )
    plain.add("other", {"id": "same", "text": FACTS[2]}, *(f"Build {n} passed." for n in range(10)))
    api.add("given", {"id": "same", "text": "The wifi password is on the fridge.", "vector": [1]})
    for scope, query in {
        "user": "Which food must Bob avoid?",
        "team": "When is billing done?",
        "other": "staging database",
        "given": "wifi password",
    }.items():
        answer = searched(api, "user", query, also=["team", "other", "given"], why="same")
        best = answer["results"][0]
        assert (best["scope"], best["id"], answer["explain"]["why"]["artifact_id"]) == (scope, "same", "same")
        assert best["explain"]["score"] == best["score"]
    assert api.find("new", "peanuts", also=["user"]) == api.find("user", "peanuts")
    assert api.find("new", "peanuts", also=["user"], vector=[1]) == api.find("user", "peanuts")


def test_the_query_is_embedded_once_for_all_scopes(bench, mock):
    for scope in "stu":
        bench.api.add(scope, "apples")
    bench.api.find("s", "pears")  # the first search also asks what the model makes of unrelated texts
    mock.requests.clear()
    assert len(bench.api.find("s", "apples", also=["t", "u"], limit=50)) == 3
    assert [request.body["input"] for request in mock.requests] == [["apples"]]


def test_scopes_in_different_replicas_rank_as_those_in_one(bench):
    api = bench.api
    api.add("s", "apples", "pears and apples")
    api.add("t", *(f"apples {n}" for n in range(20)), "pears")
    expected, search = api.find("s", "apples pears", also=["t"]), api.engine.lexical.search

    async def one_by_one(requests):
        return [result for request in requests for result in await search([request])]

    api.engine.lexical.search = one_by_one
    assert api.find("s", "apples pears", also=["t"]) == expected


def test_the_key_must_open_every_scope(api, open_api):
    api.add("org:team", "apples")
    api.add("secret", "apples")
    token = ok(api.post("keys", scope_prefix="org:"), 201)["token"]
    guarded = open_api(auth=True)
    guarded.http.headers["Authorization"] = f"Bearer {token}"
    assert len(guarded.find("org:new", "apples", also=["org:team"])) == 1
    for closed in ("secret", "missing"):
        response = guarded.try_memories("org:new", "search", query="apples", also=["org:team", closed])
        assert refusal(response)[:2] == (403, "forbidden")


def conversation(api, *texts, scope="s"):
    turns = [
        {"id": str(n), "text": text, "thread": "t", "position": n, "author": "AB"[n % 2]}
        for n, text in enumerate(texts)
    ]
    api.add(scope, *reversed(turns), {"text": "elsewhere", "thread": "u", "position": 3})


def outline(hits):
    return [[[memory["id"] for memory in side] for side in (h["before"], [h], h["after"])] for h in hits]


def test_neighbours_obey_the_filter_and_none_is_sent_twice(api):
    conversation(api, "zero", "one", "apples apples", "three", "four", "apples too", "six")
    options = {"profile": "classic", "around": 2}
    assert outline(api.find("s", "apples", **options)) == [
        [["0", "1"], ["2"], ["3", "4"]],
        [[], ["5"], ["6"]],
    ]
    assert outline(api.find("s", "apples", where={"author": "A"}, **options)) == [[["0"], ["2"], ["4", "6"]]]
    api.delete("s", ids=["1"])
    conversation(api, "before", "pears", "after", scope="t")
    assert outline(api.find("s", "pears", also=["t"], **options)) == [[["0"], ["1"], ["2"]]]
    assert outline(api.find("s", "apples", limit=1, **options)) == [[["0"], ["2"], ["3", "4"]]]


def test_max_chars_goes_to_the_best_hits_and_then_to_their_neighbours(api):
    conversation(api, "zero", "one", "apples apples", "three", "four", "apples too", "six")

    def within(most):
        hits = api.find("s", "apples", profile="classic", around=1, max_chars=most)
        texts = [memory["text"] for hit in hits for memory in (*hit["before"], hit, *hit["after"])]
        assert len("".join(texts)) <= most
        return texts

    assert within(6) == ["apples"]
    assert within(14) == ["apples apples"]
    assert within(23) == ["apples apples", "apples too"]
    assert within(26) == ["one", "apples apples", "apples too"]
    assert len(within(100)) == 6


def test_a_long_hit_is_whole_if_the_budget_has_room_left(api):
    api.add("s", text := minutes(3000) + "Zebras graze.")
    assert [api.find("s", "zebras", max_chars=len(text) - less)[0]["is_cut"] for less in (0, 1)] == [
        False,
        True,
    ]


def test_fill_takes_the_nearest_however_far(api):
    api.add(
        "s", *({"id": str(n), "text": "x", "vector": v} for n, v in enumerate(([1, 0], [0.1, 1], [-1, 0.1])))
    )
    assert api.found("s", vector=[1, 0]) == ["0"]
    assert api.found("s", vector=[1, 0], fill=True, profile="classic") == ["0", "1", "2"]


def minutes(size):
    dice = random.Random(size)
    subjects = "The board", "The auditors", "Our supplier", "The northern depot", "A customer", "The union"
    verbs = "reviewed", "questioned", "postponed", "approved", "reported on", "asked about"
    things = "the quarterly budget", "freight costs", "the hiring plan", "the new logo", "warehouse capacity"
    text = ""
    while len(text) < size:
        text += f"{dice.choice(subjects)} {dice.choice(verbs)} {dice.choice(things)} in week {dice.randrange(52)}. "
    return text


@pytest.mark.parametrize("size", [4000, 200_000])
def test_the_last_sentence_of_a_long_text_is_found_by_a_paraphrase_with_its_passage(hybrid_api, size):
    api, answer = hybrid_api, "The spare key is hidden under the blue flowerpot by the shed."
    api.add("s", {"id": "long", "text": (text := minutes(size) + answer)}, *FACTS)
    for options in ({}, {"mode": "vector"}, {"profile": "classic"}):
        hits = api.find("s", "Where did we conceal a backup for unlocking the door?", **options)
        assert [hit["id"] for hit in hits].count("long") == 1
        assert (hits[0]["id"], hits[0]["text"], hits[0]["passage"]["end"]) == ("long", text, len(text))
    (cut,) = api.find("s", "flowerpot", mode="text", max_chars=1000)
    assert (cut["is_cut"], cut["text"]) == (True, text[cut["passage"]["start"] :])
    assert cut["text"].endswith(answer) and cut["text"][0].isupper()
    for query, fact in {"Which food must Bob avoid?": FACTS[1], "When is the team lunch?": FACTS[5]}.items():
        assert api.find("s", query)[0]["text"] == fact


def test_the_reranker_reads_the_passage_that_matched(bench, mock):
    api = bench.server(reranker=mock.section("reranker"))
    api.add("s", minutes(20_000) + "Zebras graze.")
    api.find("s", "zebras graze")
    (document,) = mock.requests[-1].body["documents"]
    assert document.endswith("Zebras graze.") and len(document) < 500
