import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrieval.analysis import load_analyzer
from retrieval.passages.chunks import chunks_of
from retrieval.passages.snippets import snippet_of


def sizes(detail):
    return [len(chunk) for chunk in chunks_of(detail)]


def paragraphs(*lengths):
    return "\n\n".join("x" * length for length in lengths)


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ((5, 5), [12]),
        ((700, 700, 700), [1402, 700]),
        ((1200, 400), [1200, 400]),  # closed once it reaches 1200
        ((1199, 400), [1601]),
        ((1000, 799), [1000, 799]),  # 1801 together
        ((1200, 299), [1501]),  # a short tail joins
        ((1700, 200), [1700, 200]),
        ((1800,), [1800]),
        ((1801,), [1800, 161]),  # a window is no tail
        ((400, 4000, 400), [400, 1800, 1800, 720, 400]),
    ],
)
def test_blocks_are_joined_and_long_ones_become_windows(lengths, expected):
    assert sizes(paragraphs(*lengths)) == expected


@pytest.mark.parametrize("start", ["\n## ", "\n- ", "\n  * ", "\n12. ", "\n \t\n", "\r\n\r\n"])
def test_headings_list_items_and_blank_lines_start_a_block(start):
    second = start.lstrip() + "y" * 400
    assert chunks_of("x" * 1300 + start + "y" * 400) == ["x" * 1300, second]


@pytest.mark.parametrize("between", ["\n", "\n#hash ", "\n-5 ", ". "])
def test_other_lines_and_a_short_block_s_sentences_do_not(between):
    assert len(chunks_of("x" * 1300 + between + "y" * 400)) == 1


@pytest.mark.parametrize("end", ".!?。！？")
def test_a_long_block_is_cut_after_sentences(end):
    sentence = "x" * 999 + end
    assert chunks_of(f"{sentence} {sentence}") == [sentence, sentence]
    assert sizes(sentence + sentence) == [1800, 360]


def test_windows_overlap():
    detail = "".join(chr(0x4E00 + number) for number in range(2000))
    assert chunks_of(detail) == [detail[:1800], detail[1640:]]


@given(
    st.lists(st.sampled_from(["\n", " ", "\n\n", "- ", "# ", ". ", "a", "b" * 500, "c" * 1900]), max_size=40)
)
def test_chunks_are_bounded_and_lose_no_text(parts):
    counter = iter(range(0x4E00, 0x20000))
    detail = "".join(chr(next(counter) % 0x5000 + 0x4E00) if c.isalpha() else c for c in "".join(parts))
    chunks = chunks_of(detail)
    assert all(0 < len(chunk) <= 1800 and chunk in detail for chunk in chunks)
    assert set("".join(chunks)) >= set("".join(detail.split()))


def snippet(chunk, query):
    analyzer = load_analyzer("standard-1")
    return snippet_of(chunk, analyzer, analyzer.query(query).weights)


def test_a_short_chunk_is_its_own_snippet():
    assert snippet("One\n\n  two", "two") == "One two"


@pytest.mark.parametrize(
    ("filler", "lone", "dense", "query"),
    [
        ("filler ", "ledger ", "compacting ledgers ", "ledger compaction"),
        ("天气很好", "账本", "账本压缩", "账本压缩"),
    ],
)
def test_a_snippet_surrounds_the_densest_match(filler, lone, dense, query):
    padding = filler * (600 // len(filler))
    shown = snippet(lone * 3 + padding + dense + padding, query)
    assert (len(shown), shown[0], shown[-1]) == (480, "…", "…")
    assert 180 < shown.index(dense) < 300


def test_a_snippet_at_an_end_has_one_mark_and_without_a_match_is_the_middle():
    chunk = "alpha " + "x " * 300 + "centre " + "x " * 300 + "omega"
    assert snippet(chunk, "alpha") == chunk[:479] + "…"
    assert snippet(chunk, "omega") == "…" + chunk[-479:]
    assert "centre" in snippet(chunk, "absent")
