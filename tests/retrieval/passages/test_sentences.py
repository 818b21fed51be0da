import base64
import random
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrieval.passages.sentences import passage_ends, start_after


def passages(text):
    return [text[start_after(text, last) : end] for last, end in pairwise([0, *passage_ends(text)])]


@given(
    st.lists(
        st.tuples(st.text("ab1 .。\n\u3000数,", min_size=1, max_size=6), st.integers(1, 200)), min_size=1
    )
)
def test_only_space_lies_between_passages(runs):
    text = "".join(piece * count for piece, count in runs).strip()
    if cut := passages(text):
        assert "".join("".join(cut).split()) == "".join(text.split())
        assert all(cut)


@pytest.mark.parametrize(
    "sentence",
    [
        "She said, “It costs 3.50 now.” ",
        "数据库迁移安排在周五晚上，请大家注意。",
        "- an item, without a stop\n",
    ],
)
def test_it_cuts_at_the_ends_of_sentences(sentence):
    cut = passages((sentence * 100).strip())
    assert len(cut) > 5
    assert {passage.replace(sentence.strip(), "").strip() for passage in cut} == {""}


@pytest.mark.parametrize(
    "text",
    [
        "Ordinary words make up this sentence, which never ends " * 200,
        "数据库迁移" * 500,
        "Привет, как дела " * 200,
        base64.b64encode(random.Random(0).randbytes(5000)).decode(),
        "if (x[i] != y->z) { return f(a, b); } " * 100,
        "1234567890" * 300,
    ],
    ids=["prose", "chinese", "russian", "base64", "code", "digits"],
)
def test_each_passage_fits_the_default_model(minilm, text):
    encodings = minilm._tokenizer.encode_batch(passages(text.strip()))
    assert len(encodings) > 5
    assert not any(encoding.overflowing or len(encoding.ids) > 256 for encoding in encodings)


def test_a_short_text_stays_whole_and_the_longest_has_few_enough_passages():
    assert passage_ends("A sentence of a few words. " * 20 + "End") == []
    assert len(passage_ends(("!" * 17 + " " + "!" * 119) * 1900)) < 2**15
