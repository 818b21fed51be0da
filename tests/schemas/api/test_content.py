import random
import unicodedata
from itertools import pairwise

import pytest
from pydantic import ValidationError

from schemas.api.content import AtomicContent


def stored(text):
    return AtomicContent(kind="note", text=text).text


def test_a_text_with_long_runs_of_marks_is_stored_in_nfc():
    choose, marks = random.Random(1), "\u0301\u0316\u0308\u0323\u0344\u0f73\u0f71\u3099\U0001d165\u093f€"
    for _ in range(200):
        runs = (
            choose.choice("aǖか≠ ") + "".join(choose.choices(marks, k=choose.randrange(1, 90))) for _ in "abc"
        )
        assert stored(text := "".join(runs)) == unicodedata.normalize("NFC", text).strip()


def test_the_limit_holds_for_the_composed_and_trimmed_text():
    assert stored(" " * 50_000 + "u\u0308\u0304" * 4096) == "ǖ" * 4096


@pytest.mark.parametrize("count", [4000, 100_000])
def test_the_library_never_gets_a_long_run_of_marks_to_sort(monkeypatch, count):
    normalize = unicodedata.normalize

    def checked(form, text):
        assert not any(a > b > 0 for a, b in pairwise(map(unicodedata.combining, text)))
        return normalize(form, text)

    monkeypatch.setattr(unicodedata, "normalize", checked)
    with pytest.raises(ValidationError, match="the limit is 8192"):
        stored("x" + "\u0301" * count + "\u0316" * count)
