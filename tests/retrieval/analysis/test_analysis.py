"""What holds for every analyzer."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retrieval.analysis import RELEASED, load_analyzer

every_analyzer = pytest.mark.parametrize("version", RELEASED)

FRAGMENTS = [
    *"aAsSvC19_ .-/@:,&+#'’‘\"“”`\0\u0301\u200dßİ的猫遷のー한ทั่🎉",
    *["the", "n't", "'s", "++", "://", "000", "User", "URL", "3f2a9c1d", "数据库", "什麼", "हिन्दी"],
]
texts = st.text() | st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)


def words(version, query):
    return [word.text for word in load_analyzer(version).query(query).words]


def test_versions_load_once_and_know_their_name():
    for version in RELEASED:
        assert load_analyzer(version).version == version
        assert load_analyzer(version) is load_analyzer(version)


def test_an_unknown_version_lists_the_known_ones():
    with pytest.raises(ValueError, match="standard-1, standard-2, plain-1"):
        load_analyzer("standard")


@every_analyzer
@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ('Is "IT" on call?', "it call"),
        ("Is it on call?", "call"),
        ("我们的缓存不要在周五清理", "缓存 不要 周五 清理"),
        ("谁在哪里买了什么", "买"),
        ("the first two new and old ones in May", "first two new old ones may"),
        ("what's it that we've been doing", ""),
        ("cache Cache CACHE", "cache"),
        ("“the” `of` 'and' ‘to’ for", "the of and to"),
        ("'it's the' plan", "it's the plan"),
        ("it's the plan that's here", "plan"),
        ("it’s the plan that’s here", "plan"),
        ('an "unclosed the quote', "unclosed quote"),
        ("关于'的'用法", "的 用法"),
        ("left\0right", "left right"),
        ("?! …", ""),
    ],
)
def test_query_words(version, query, expected):
    assert words(version, query) == expected.split()


@every_analyzer
def test_negations_are_never_dropped(version):
    english = "no not never neither nor without cannot don't won't can't isn't shouldn't"
    chinese = "不 没 没有 未 无 非 别 莫 勿 不要 不能 不得 无需 不必 不是 并非"
    assert words(version, f"{english} {chinese}") == f"{english} {chinese}".split()


@every_analyzer
@pytest.mark.parametrize("word", ["привет", "ελληνικα", "مرحبا", "שלום", "हिन्दी", "தமிழ்"])
def test_words_of_other_alphabets_stay_whole(version, word):
    assert load_analyzer(version).tokens(f"({word})")[0] == word


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("Why didn't the retry_queue drain in eu-west?", "didn't retry_queue drain eu west"),
        ("Upgrade to v2.10 of node.js", "upgrade v2 10 node js"),
        ("didn’t getUserName C++ C#", "didn't getusername c"),
        ("Straße STRASSE", "strasse"),
        ("ＡＰＩ api naïve nai\u0308ve naive deployed deploy", "ａｐｉ api naïve naive deployed deploy"),
        ("数据库 データベース 데이터베이스", "数据库 データベース 데이터베이스"),
    ],
)
def test_plain_query_words(query, expected):
    assert words("plain-1", query) == expected.split()


def test_plain_documents_keep_stop_words_and_store_no_sub_words():
    assert load_analyzer("plain-1").tokens("the 数据库 the") == ["the", "数据库", "the"]


@every_analyzer
@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(text=texts)
def test_tokens_are_storable_and_a_text_holds_every_word_of_itself(version, text):
    analyzer = load_analyzer(version)
    tokens, query = analyzer.tokens(text), analyzer.query(text)
    assert all(token.split() == [token] and "\0" not in token for token in tokens)
    assert all(weight > 0 for weight in query.weights.values())
    for word in query.words:
        assert all(form and set(form) <= query.weights.keys() for form in word.forms)
        assert any(set(form) <= set(tokens) for form in word.forms)


@every_analyzer
@pytest.mark.parametrize("unit", ["a", "A", "aB", "1.", "a-", "a'", "“", " 'a", "数据", "\u0323\u0301"])
def test_the_longest_text_is_analysed_to_its_end(version, unit):
    text = unit * (131_000 // len(unit)) + " zebra"
    assert "zebra" in load_analyzer(version).tokens(text)[-8:]
    assert words(version, text)[-1] == "zebra"


@every_analyzer
def test_threads_get_the_same_tokens(version):
    # Too long for the cache, so that every call reaches the stemmer.
    batch = [f"generalizations_running_{number}_happily 数据库迁移" for number in range(400)]
    tokens = load_analyzer(version).tokens
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tokens, batch)) == [tokens(text) for text in batch]


def test_jieba_loads_late_silently_and_without_a_cache_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    program = """
import sys
from retrieval.analysis import load_analyzer
analyzer = load_analyzer("standard-1")
analyzer.tokens("English only")
assert "jieba" not in sys.modules
analyzer.tokens("\\u6570\\u636e")
assert "jieba" in sys.modules
"""
    result = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert not list(tmp_path.iterdir())
