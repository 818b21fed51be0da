import pytest

from retrieval.context.authors import Authors

NAMES = ["Ada Lovelace", "Ada Byron", "José", "user", "Will", "An", "王芳", "明", "build_bot", "!"]


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("what did ada lovelace say", ["Ada Lovelace"]),
        ("Ada Lovelace's notes", ["Ada Lovelace"]),
        ("What did Ada's team say?", ["Ada Lovelace", "Ada Byron"]),
        ("the ada compiler in Canada", []),
        ("JOSE and the user", ["José", "user"]),
        ("users", []),
        ("what does lovelace think of José", ["Ada Lovelace", "José"]),
        ("王总和小王", ["王芳"]),
        ("Will it rain? It will, in an hour", []),
        ("What did Will say?", ["Will"]),
        ("王芳明天来吗", ["王芳"]),
        ("did build_bot fail!", ["build_bot"]),
        ("did the build fail", []),
    ],
)
def test_who_a_query_names(query, named):
    authors = Authors()
    assert [authors.number(name) for name in NAMES * 2] == [*range(len(NAMES))] * 2
    assert [NAMES[number] for number in authors.mentions_in(query)] == named
