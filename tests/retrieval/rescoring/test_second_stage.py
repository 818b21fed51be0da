"""The default profile's second stage, through the memory route."""

import math

import numpy as np
import pytest

from tests.support import ok

NOW = "2026-06-17T12:00:00Z"
FACTS = ["My sister lives in Oslo.", "The car is a blue hatchback.", "Rent is due on the first."]


def records(**fields_by_id):
    return [
        {"id": id_} | ({"text": own} if isinstance(own, str) else own) for id_, own in fields_by_id.items()
    ]


def on(day, text, **more):
    return {"text": text, "time": f"2026-{day}T10:00:00Z", **more}


def answer(api, scope, query, **options):
    return ok(api.try_memories(scope, "search", query=query, **options))


def test_nothing_relevant_is_no_result_and_the_explanation_says_so(hybrid_api):
    hybrid_api.add("s", *records(a=FACTS[0], b=FACTS[1], c=FACTS[2]))
    silent = answer(hybrid_api, "s", "What colour is a ripe mango?", why="b")
    assert silent["results"] == []
    assert silent["explain"]["relevance"]["best_evidence"] < 1
    assert silent["explain"]["relevance"]["reason"].startswith("nothing is relevant")
    assert silent["explain"]["why"]["stage"] == "relevance"
    assert len(hybrid_api.found("s", "What colour is a ripe mango?", fill=True)) == 3
    assert hybrid_api.found("s", "Where is my sibling?") == ["a"]


def test_a_model_whose_cosines_are_all_high_is_silent_too(open_api, minilm):
    class Crowded:
        """The default model, with its vectors squeezed into a narrow cone, as e5's are."""

        info, batch_size, concurrency = minilm.info._replace(id="crowded"), 1, 1

        async def embed(self, texts, purpose):
            vectors = await minilm.embed(texts, purpose) / 2
            return np.column_stack([vectors, np.full(len(texts), 0.75**0.5, np.float32)])

    (api := open_api(Crowded())).add("s", *records(a=FACTS[0], b=FACTS[1], c=FACTS[2]))
    assert api.found("s", "How do volcanoes form?") == []
    assert api.found("s", "Where is my sibling?") == ["a"]


def test_fill_fills_without_a_model_too(hybrid_api):
    hybrid_api.add("s", "房租每月四千二。", "老王不吃香菜。", "服务器凌晨重启。")
    assert hybrid_api.found("s", "木星的卫星") == []
    assert len(hybrid_api.found("s", "木星的卫星", fill=True)) == 3


def test_the_explained_parts_make_the_score(hybrid_api):
    turns = [
        on("06-15", "Where do you live?", author="Bo"),
        on("06-15", "I live in Porto.", author="Hana"),
        on("06-16", "I live in Ghent now.", author="Hana"),
        on("06-17", "I live in Ghent now", author="Hana"),
    ]
    hybrid_api.add("s", *({"thread": "t", "position": n} | turn for n, turn in enumerate(turns)))
    hits = hybrid_api.find("s", "Where does Hana live?", explain=True)
    assert hits[0]["text"] == "I live in Ghent now"
    assert {"author", "nearby", "similarity", "reply", "new_name"} <= hits[0]["explain"]["priors"].keys()
    for hit in hits:
        parts = [own["contribution"] for own in hit["explain"]["channels"].values()]
        total = sum(parts) + sum(hit["explain"]["priors"].values())
        assert hit["score"] == pytest.approx(1 / (1 + math.exp(-total / 4)))
    assert [hit["id"] for hit in hits] == hybrid_api.found("s", "Where does Hana live?")


@pytest.mark.parametrize("profile", ["classic", "contextual"])
@pytest.mark.parametrize("huge", [{}, {"huge_scope_rows": 2}], ids=["small", "huge"])
def test_the_model_has_no_vote_on_a_script_that_it_does_not_cover(open_api, minilm, profile, huge):
    api = open_api(minilm, **huge)
    api.add(
        "s",
        *records(
            rent="房租每月四千二。", phone="我的 iPhone 昨天掉进水里坏掉了", cat="Кошка спит на диване."
        ),
    )
    assert api.found("s", "房租多少钱", profile=profile) == ["rent"]
    assert api.found("s", "Когда прилетает самолёт?", profile=profile) == []
    (hit,) = api.find("s", "iPhone", profile=profile, explain=True)
    assert (hit["id"], hit["explain"]["channels"]["vector"]["rank"]) == ("phone", None)
    for query, reason in (("房租多少钱", "query-script"), ("iPhone", "record-script")):
        nothing = answer(api, "s", query, profile=profile, mode="vector", why="phone", fill=True)
        assert (nothing["results"], nothing["went_without"]) == ([], [reason])
        assert "script" in nothing["explain"]["why"]["reason"]
    assert api.found("s", "房租多少钱", profile=profile, also=[api.add("t", "老王不吃香菜。") and "t"]) == [
        "rent"
    ]


@pytest.mark.parametrize("copies", [3, 700])
def test_repeats_fold_into_the_newest_and_leave_room_for_others(hybrid_api, copies):
    same = [{"id": f"copy-{n}", "text": "Omar drinks black coffee" + ".!"[n % 2]} for n in range(copies)]
    same[1] |= {"time": "2099-01-01T00:00:00Z"}
    tea, other = (
        "In the evening Omar also drinks mint tea with honey.",
        same[0] | {"id": "bo", "author": "Bo"},
    )
    hybrid_api.add("s", *same, other, *records(tea=tea))
    hits = {hit["id"]: hit for hit in hybrid_api.find("s", "What does Omar drink?", limit=5)}
    assert hits.keys() == {"copy-1", "bo", "tea"}
    assert sorted(hits["copy-1"]["repeats"]) == sorted(own["id"] for own in same if own["id"] != "copy-1")
    assert (
        answer(hybrid_api, "s", "What does Omar drink?", why="copy-0")["explain"]["why"]["stage"] == "repeats"
    )
    assert len(hybrid_api.found("s", "What does Omar drink?", limit=5, fill=True)) == 5


@pytest.mark.parametrize(
    "pair",
    [
        ("1.5 mg", "15 mg"),
        ("aB3", "Ab3"),
        ("No, Friday", "No Friday"),
        ("不，要加糖", "不要加糖"),
        ("git branch -d", "git branch -D"),
        ("5 mW", "5 MW"),
        ("BlueFish", "bluefish"),
        ("10²", "102"),
        ("cd ..", "cd ."),
    ],
)
def test_texts_that_differ_in_meaning_are_no_repeats(api, pair):
    api.add("s", *(f"The answer: {text}" for text in pair))
    assert len(api.found("s", "answer")) == 2


def test_repeats_in_two_scopes_stay_apart(api):
    for scope in "st":
        api.add(scope, "apples", "Apples.")
    assert [len(hit["repeats"]) for hit in api.find("s", "apples", also=["t"])] == [1, 1]


def test_a_repeat_of_another_day_does_not_stand_for_the_one_that_is_asked_about(api):
    api.add(
        "s", *records(asked=on("06-10", "Had tacos for lunch."), newer=on("06-16", "Had tacos for lunch."))
    )
    (hit,) = api.find("s", "lunch on June 10", now=NOW)
    assert (hit["id"], hit["repeats"]) == ("asked", ["newer"])


def test_yesterday_means_yesterday(api):
    api.add(
        "s",
        *records(
            then=on("06-16", "Signed the lease."),
            told=on("06-17", "Yesterday the boiler broke."),
            today=on("06-17", "Paid the gas bill."),
            other_yesterday=on("06-12", "Yesterday it rained."),
            untimed="Planted tomatoes.",
        ),
    )
    for query in (
        "What happened yesterday?",
        "昨天发生了什么",
        "yesterday",
        "Give me a recap of yesterday",
        "总结一下昨天",
    ):
        assert set(api.found("s", query, now=NOW)) == {"then", "told"}
    assert api.found("s", "What happened on June 11?", now=NOW) == ["other_yesterday"]


@pytest.mark.parametrize(
    ("old", "new", "present", "earlier"),
    [
        (
            "The gate code is 4471.",
            "As of this spring, the gate code is 9020.",
            "gate code",
            "previous gate code",
        ),
        (
            "Ida works at Fenwick.",
            "Ida has switched to Arden.",
            "Where does Ida work?",
            "Where did Ida work before?",
        ),
        ("我住在北京。", "我搬家了，现在住在上海浦东。", "我住在哪里", "我以前住在哪里"),
    ],
)
def test_the_newer_of_two_values_leads_unless_the_question_is_about_the_past(
    hybrid_api, old, new, present, earlier
):
    hybrid_api.add("s", *records(old=on("01-05", old), new=on("05-20", new)), *FACTS)
    assert hybrid_api.found("s", present)[:2] == ["new", "old"]
    assert hybrid_api.found("s", earlier)[:2] == ["old", "new"]


@pytest.mark.parametrize(
    ("old", "new", "query"),
    [
        ("Ada drinks tea before bed.", "Ada drinks cocoa before bed.", "What does Ada drink before bed?"),
        (
            "The tool used to deploy is Jenkins.",
            "The tool used to deploy is Argo.",
            "What tool is used to deploy?",
        ),
        ("出门之前要喝茶。", "出门之前要喝咖啡。", "出门之前要喝什么"),
        ("Ada is vegetarian.", "Ada is not vegetarian.", "Is Ada vegetarian?"),
        ("The feature flag is on.", "The feature flag is off.", "feature flag"),
        ("The standup is at 9:00.", "The standup is at 10:30.", "What time is the standup today?"),
        (
            "My favourite colour is red.",
            "My favourite colour is teal.",
            "I was wondering, what is my favourite colour?",
        ),
        ("I live in Paris.", "I live in Berlin.", "What is my home city?"),
        ("Мария живёт в Москве.", "Мария живёт в Казани.", "Где живёт Мария?"),
    ],
)
def test_whichever_value_is_the_newer_leads(hybrid_api, old, new, query):
    for scope, (first, second) in {"s": (old, new), "t": (new, old)}.items():
        hybrid_api.add(
            scope, *records(old=on("01-05", first), new=on("05-20", second)), "The soup needs salt."
        )
        assert hybrid_api.found(scope, query, now=NOW)[0] == "new"


@pytest.mark.parametrize("count", [5, 15, 200])
def test_of_many_values_the_newest_leads(hybrid_api, count):
    hybrid_api.add(
        "s", *({"id": f"v{n}", "text": f"The build number is {900 + 7 * n}."} for n in range(count))
    )
    assert hybrid_api.found("s", "What is the build number?")[:2] == [f"v{count - 1}", f"v{count - 2}"]


@pytest.mark.parametrize(
    ("old", "new", "query"),
    [
        ("My manager is Felix.", "My manager likes sushi.", "Who is my manager?"),
        ("Ada's salary is 5000.", "Ada's rent is now 900.", "What is Ada's salary?"),
        ("Ada works at Google.", "Ada moved to Berlin.", "Where does Ada work?"),
        ("Ada works at Google.", "Ada's sister now works at Apple.", "Where does Ada work?"),
        ("Ada is allergic to peanuts.", "Ada's brother is allergic to cats.", "What is Ada allergic to?"),
        ("张三住在北京。", "张三的妹妹现在住在上海。", "张三住在哪里"),
    ],
)
def test_a_newer_record_that_says_something_else_is_not_lifted(hybrid_api, old, new, query):
    hybrid_api.add("s", *records(old=on("01-05", old), new=on("05-20", new)))
    assert "newer" not in hybrid_api.find("s", query, explain=True)[0]["explain"]["priors"]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("我养了一只猫，叫小白。", "我的猫叫什么名字"),
        ("我对花生过敏。", "我有什么过敏的食物需要注意吗"),
        ("The Kubernetes cluster runs in Frankfurt.", "Kubernetes 集群部署在哪个城市？"),
        (
            "我们的数据库用的是 PostgreSQL，每天凌晨备份。",
            "Which version of PostgreSQL do we run in production?",
        ),
        (
            "The wifi password is otter.",
            "Sorry my wifi password isn't working, can you please check the notes?",
        ),
        (
            "My passport is in the safe.",
            "Hi I lost my passport. Can you please help me find it quickly? Thanks",
        ),
        ("护照号码是 E123。", "你好我的护照丢了，麻烦帮我查一下，谢谢"),
    ],
)
def test_a_relevant_record_is_not_silenced(hybrid_api, text, query):
    hybrid_api.add("s", *records(wanted=text), *FACTS)
    assert hybrid_api.found("s", query)[:1] == ["wanted"]


def test_long_runs_of_punctuation_are_read_to_their_end(api):
    api.add("s", *records(a="hiking " + "." * 200_000 + "x", b="hiking" + "?" * 5000 + "x"))
    assert set(api.found("s", "hello, sorry, thanks " + "!" * 7900 + "hiking")) == {"a", "b"}


@pytest.mark.parametrize(
    "query",
    [
        "王小明说了什么",
        "小明說了什麼",
        "老王说过什么",
        "王小明有什么建议",
        "What did rosa say?",
        "Summarize what Rosa suggested",
    ],
)
def test_a_question_that_only_names_a_speaker_finds_what_they_said(hybrid_api, query):
    author = "Rosa Vidal" if query.isascii() else "王小明"
    hybrid_api.add(
        "s",
        *records(
            own={"text": "预算不够。", "author": author}, other={"text": "说了再见。", "author": "李华"}
        ),
    )
    assert hybrid_api.found("s", query) == ["own"]


def test_a_day_of_the_month_answers_when(hybrid_api):
    texts = {
        "noon": "Lunch is at noon.",
        "day": "Invoices close on the 25th.",
        "floor": "We sit on the 3rd floor.",
    }
    hybrid_api.add("s", *records(**texts))
    hits = hybrid_api.find("s", "When must I hand in my bills?", fill=True, explain=True)
    assert [hit["id"] for hit in hits if hit["explain"]["priors"]["answer_kind"]] == ["day", "noon"]
