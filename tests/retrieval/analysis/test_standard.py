"""What the `standard` analyzer finds, and what it keeps apart."""

import pytest

from retrieval.analysis import AnalyzedQuery, Word, load_analyzer

STANDARD = load_analyzer("standard-1")
HASH = "3f2a9c1d8e7b6a5f4c3d2e1f0a9b8c7d6e5f4a3b"


def holds_every_word(query, text):
    words, tokens = STANDARD.query(query).words, set(STANDARD.tokens(text))
    assert words
    return all(any(tokens.issuperset(form) for form in word.forms) for word in words)


def matched_weight(query, text):
    tokens = STANDARD.tokens(text)
    return sum(weight for token, weight in STANDARD.query(query).weights.items() if token in tokens)


def test_an_english_word_is_one_token_of_weight_one():
    assert STANDARD.tokens("Deployed") == ["deploy"]
    assert STANDARD.query("Deployed") == AnalyzedQuery((Word("deployed", (("deploy",),)),), {"deploy": 1})


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("deployed", "deploying"),
        ("ＡＰＩ", "api"),
        ("naïve", "naive"),
        ("Straße", "STRASSE"),
        ("Łódź", "lodz"),
        ("Ёлка", "елка"),
        ("Άλφα", "αλφα"),
        ("مَرْحَبًا", "مرحبا"),
        ("Acme™", "acme"),
        ("soft\xadware", "software"),
        ("Caroline's", "Caroline"),
        ("James’", "James’s"),
        ("C++'s", "C++"),
        ("didn’t", "didn't"),
        ("getUserName", "getusername"),
        ("getUserName", "GETUSERNAME"),
        ("getUserName", "get_user_name"),
        ("retry_queue", "retry queue"),
        ("URLs", "url"),
        ("e-mail", "email"),
        ("U.S.A.", "USA"),
        ("self-care", "self care"),
        ("ZX-4471", "zx4471"),
        ("v1.2.3", "1.2.3"),
        ("1,000", "1000"),
        (HASH, HASH.upper()),
        (HASH, HASH[:7]),
        ("ﾃﾞｰﾀ", "データ"),
        ("👍🏽", "👍"),
        ("❤️", "❤"),
    ],
)
def test_spellings_find_each_other(one, other):
    assert holds_every_word(one, other)
    assert holds_every_word(other, one)


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("user name", "call getUserName()"),
        ("http server", "HTTPServer"),
        ("oauth", "OAuth2"),
        ("4471", "ticket ZX-4471."),
        ("C++", "C/C++17"),
        ("v1.2", "v1.2.3-rc1"),
        ("v2", "v2.10"),
        ("Python 3", "python3.11"),
        (HASH[:10], HASH),
        ("example.com", "https://docs.example.com/a?b=1"),
        ("ada", "ada@example.com"),
        ("retry_queue.py", r"C:\src\retry_queue.py"),
        ("Brien", "O'Brien"),
        ("dogs/cats", "cats and dogs"),
        ("数据", "数据库"),
        ("库", "数据库"),
        ("猫", "我养了一只小猫咪"),
        ("遷移", "資料庫遷移前"),
        ("資料庫", "資料庫遷移前"),
        ("人民共和国", "中华人民共和国"),
        ("Redis 缓存 7.2", "把Redis缓存升级到7.2版"),
        ("200", "编号10，200件"),
        ("ベース", "データベースの移行"),
        ("データベースの移行", "移行するデータベース"),
        ("ありがとう", "どうもありがとうございます"),
        ("데이터", "데이터베이스를"),
        ("집", "집에서"),
        ("ไทย", "ภาษาไทยที่ใช้"),
        ("ที่", "ภาษาไทยที่ใช้"),
        ("🎉", "shipped🎉"),
    ],
)
def test_finds(query, text):
    assert holds_every_word(query, text)


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("C", "C++ and C#"),
        ("C++", "C and C#"),
        ("C#", "C and C++"),
        ("can't", "can"),
        ("ZX-4471", "ZX-4472"),
        ("getUserName", "user name"),
        ("v1.2.3", "v1.3.2"),
        ("3.14", "14.3"),
        ("14", "3.14"),
        (HASH, HASH[:-1] + "c"),
        ("数据库", "数据 仓库"),
        ("遷移", "移動與變遷"),
        ("мой", "мои"),
        ("काम", "कम"),
    ],
)
def test_does_not_find(query, text):
    assert not holds_every_word(query, text)


@pytest.mark.parametrize(
    ("whole", "in_parts"),
    [
        ("getUserName", "get user name"),
        ("getUsers", "getUser"),
        ("retry_queue", "queue retry"),
        ("ZX-4471", "4471 ZX"),
        ("v1.2.3", "1.2.3"),
        (HASH, HASH[:7]),
        ("数据库", "数据 据库"),
        ("資料庫", "庫 料 資"),
        ("和服", "产品和服务"),
    ],
)
def test_a_whole_match_outweighs_its_parts(whole, in_parts):
    assert matched_weight(whole, whole) > matched_weight(whole, in_parts) > 0


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("Why didn't the retry_queue drain in eu-west?", "didn't retry_queue drain eu-west"),
        ("Upgrade to v2.10 of node.js", "upgrade v2.10 node.js"),
        ("deploy deployed deploys", "deploy"),
        ("tell us about the US", "tell us"),
        ("tell us", "tell"),
        ("Will Ada come?", "ada come"),
        ("When will Will come?", "will come"),
        ("我們為什麼沒有遷移", "沒有 遷移"),
        ("___", ""),
    ],
)
def test_admission_counts_words_not_parts(query, expected):
    assert [word.text for word in STANDARD.query(query).words] == expected.split()


def test_changing_a_result_leaves_the_next_one_intact():
    STANDARD.query("cache").weights.clear()
    STANDARD.tokens("cache").clear()
    assert STANDARD.query("cache").weights == {"cach": 1}
    assert STANDARD.tokens("cache") == ["cach"]
