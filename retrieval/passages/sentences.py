"""Cutting a long memory into passages that a model can read whole. The cut is stored, so it may change."""

import re

# No tokenizer is at hand, and the cut must serve any model. So a unit is what a vocabulary of word pieces seldom
# splits: four Latin letters, two digits, or any other character. English prose has about five to four tokens.
UNIT = r"\s{0,7}+(?:[A-Za-z]{1,4}+|[0-9]{1,2}+|.)"
WHOLE_UNITS = 240  # the default model reads 256 tokens
PASSAGE_UNITS = 120  # shorter, since one sentence is lost in the vector of many
WHOLE = re.compile(rf"(?:{UNIT}){{0,{WHOLE_UNITS}}}+\s*+", re.DOTALL)
PASSAGE = re.compile(rf"(?:{UNIT}){{1,{PASSAGE_UNITS}}}+", re.DOTALL)
# The best first.
BREAKS = (
    re.compile(r"""[.!?…]["'”’)\]]*(?=\s)|[。！？]+["”’」』）]*|(?<=\S)(?=[ \t]*\r?\n)"""),
    re.compile(r"[,;:](?=\s)|[，；：、]"),
    re.compile(r"(?<=\S)(?=\s)"),
)
SHORTEST_SHARE = 1 / 8  # of a full passage; an earlier break would leave a scrap
SPACE = re.compile(r"\s*")


def passage_ends(text: str) -> list[int]:
    """Where each passage of a trimmed text ends. Empty if it needs no cut."""
    if len(text) <= WHOLE_UNITS or WHOLE.fullmatch(text):
        return []
    ends = [0]
    while window := PASSAGE.match(text, start_after(text, ends[-1])):
        ends.append(_last_break(text, *window.span()))
    return ends[1:]


def start_after(text: str, end: int) -> int:
    """Where the passage after that end starts."""
    space = SPACE.match(text, end)
    assert space is not None
    return space.end()


def _last_break(text: str, start: int, end: int) -> int:
    if end < len(text):
        earliest = start + 1 + int((end - start) * SHORTEST_SHARE)
        for breaks in BREAKS:
            # A break looks at the character after it.
            if found := [m.end() for m in breaks.finditer(text, earliest, end + 2) if m.end() <= end]:
                return found[-1]
    return end
