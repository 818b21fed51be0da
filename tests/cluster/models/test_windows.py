import pytest

from cluster.models.embedders.windows import halves, windows_of


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a b c d\ne. f g h i", ["a b c d", "e. f g h i"]),
        ("a b c. d e f g", ["a b c.", "d e f g"]),
        ("一二三。四五六七八九", ["一二三。", "四五六七八九"]),
        ("a\nbcd efghi", ["a\nbcd", "efghi"]),
        ("abcdef", ["abc", "def"]),
        ("a     ", ["a"]),
        ("    ", ["  "]),
    ],
)
def test_a_text_is_halved_at_the_best_break_near_its_middle(text, expected):
    assert halves(text) == expected


@pytest.mark.parametrize("unit", ["Word {} here. ", "{}"])
def test_a_huge_text_is_kept_whole_and_counted_in_linear_work(unit):
    counted = []

    def count(text):
        counted.append(len(text))
        return len(text) / 4

    text = "".join(map(unit.format, range(200_000)))
    windows, _ = windows_of(text, "p: ", 64, count)
    assert max(map(len, windows)) <= 64 * 4
    assert "".join(window[3:] for window in windows).replace(" ", "") == text.replace(" ", "")
    assert sum(counted) < 6 * len(text)
