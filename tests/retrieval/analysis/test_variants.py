"""What `standard-2` finds by other spellings. The searches have no model, and admit as `classic` does."""

import pytest

from retrieval.analysis import Definition, load_analyzer
from retrieval.analysis.courtesy import content_of
from schemas.settings.analyzers import AnalyzerSettings
from tests.support import api_without_ray, memory

BOTH_WAYS = [
    ("软件授权", "軟件授權"),
    ("2025550143", "(202) 555-0143"),
    ("202.555.0143", "202 555 0143"),
    ("SW1A1AA", "SW1A 1AA"),
    ("de89370400440532", "DE89 3704 0044 0532"),
    ("login", "log in"),
    ("icecream", "ice cream"),
    ("buy", "bought"),
    ("child", "children"),
    ("passport", "pasport"),
    ("Siobhan", "Siobahn"),
    ("Москва", "Москве"),
    ("das Haus", "die Häuser sind"),
    ("le cheval", "les chevaux"),
    ("la canción", "las canciones"),
    ("학교", "학교에서는"),
    ("مدرسة", "والمدرسة"),
    ("سيارة", "سيارتي"),
    ("发票", "开发票"),
    ("茶", "喝茶"),
]
ONE_WAY = [
    ("la facture DE 123456", "la facture DE123456"),
    ("backup", "backed up"),
    ("école", "l'école"),
    ("怎么开发票", "发票在抽屉里"),
    ("确诊", "他的确诊报告"),
]
NEVER = [
    ("v1.12", "112"),
    ("carpet", "the car hit a pet"),
    ("login", "the log is in a box"),
    ("monkey", "money"),
    ("Maria", "Mario ordered soup"),
    ("number", "numb"),
    ("IT", "it is late"),
    ("Will", "I will go"),
    ("QX-48213", "48231"),
    ("note", "apples"),
    ("notes", "Häuser"),
]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with api_without_ray(tmp_path_factory.mktemp("store")) as api:
        yield api


def found(api, query, **texts):
    scope = ascii([query, *texts.values()]).encode().hex()[:250]
    api.batch(scope, *(memory(id_, text) for id_, text in texts.items()), memory("filler", "something else"))
    return api.ids(scope, query)


@pytest.mark.parametrize(("query", "text"), [*BOTH_WAYS, *((b, a) for a, b in BOTH_WAYS), *ONE_WAY])
def test_another_spelling_is_found_but_never_above_the_exact_one(api, query, text):
    assert set(found(api, query, a_variant=text)) == {"a_variant"}
    if query.isascii() and " " not in query + text:
        assert found(api, query, a_variant=text, exact=query) == ["exact", "a_variant"]


@pytest.mark.parametrize(("query", "text"), NEVER)
def test_what_only_looks_alike_is_not_found(api, query, text):
    assert found(api, query, other=text) == []


@pytest.mark.parametrize(
    ("query", "name", "word"),
    [
        ("IT budget", "IT has a budget for laptops", "it is over budget"),
        ("it budget", "IT has a budget for laptops", "it is over budget"),
        ("Will's number", "Will has the number 5 today", "I will call the number"),
        ("tickets for The Who", "We got tickets to see The Who play", "who has the tickets"),
    ],
)
def test_a_name_that_is_spelt_like_a_stop_word_leads(api, query, name, word):
    assert found(api, query, a_word=word, name=name)[0] == "name"


@pytest.mark.parametrize("analyzer", ["standard", "plain"])
def test_the_default_kind_is_no_search_term_but_another_kind_and_the_word_are(open_api, analyzer):
    api = open_api(analyzer=analyzer)
    api.batch("s", memory("a", "apples"), memory("b", "Note the pears"), memory("c", "plums", kind="recipe"))
    assert (api.ids("s", "note"), api.ids("s", "recipe")) == (["b"], ["c"])
    (hit,) = api.search("s", "note apples", explain=True, limit=1, admission={"lexical_coverage": 0})
    assert hit["explain"]["matched_terms"] == ["apples"]


@pytest.mark.parametrize(
    ("prompt", "content"),
    [
        (
            "Hello! Could you please remind me when the ferry leaves? Thanks a lot.",
            "me when the ferry leaves?",
        ),
        ("I fly to Oslo soon, sorry, can you check my seat please", "I fly to Oslo soon, my seat"),
        ("您好，麻烦帮我查一下发票抬头，谢谢", "发票抬头，"),
        ("Send thanks to Uma", "Send thanks to Uma"),
        ("Hi, sorry, thanks so much", "Hi, sorry, thanks so much"),
    ],
)
def test_a_polite_prompt_is_searched_for_its_content(prompt, content):
    assert content_of(prompt) == content


@pytest.mark.parametrize("base", ["standard", "plain"])
@pytest.mark.parametrize(
    ("entry", "holds", "lacks"),
    [
        ("machine learning", "We use Machine-Learning here", "a machine for learning"),
        ("T恤 100 n", "买了一件t恤", "T 型台体恤"),
        ("iPhone 15", "an iphone15 case", "15 iPhone cases"),
        ("卡拉OK", "去唱卡拉OK", "卡拉说 OK"),
    ],
)
def test_a_dictionary_entry_with_a_space_or_latin_letters_is_one_term(base, entry, holds, lacks):
    analyzer = load_analyzer(Definition.of(AnalyzerSettings(extends=base, dictionary=[entry])).define())
    *_, word = analyzer.query(entry.removesuffix(" 100 n")).words
    assert [word.is_among(set(analyzer.tokens(text))) for text in (holds, lacks)] == [True, False]
