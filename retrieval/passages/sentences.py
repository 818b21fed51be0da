"""Cutting a long memory into passages that a model can read whole. The cut is stored, so it may change."""

import re

# No tokenizer is at hand, and the cut must serve any model. So a unit is what a vocabulary of word pieces seldom
# splits: four Latin letters, two digits, or any other character. English prose has about five to four tokens.
UNIT = r"\s{0,7}+(?:[A-Za-z]{1,4}+|[0-9]{1,2}+|.)"


def _up_to(units: int) -> re.Pattern[str]:
    return re.compile(rf"(?:{UNIT}){{1,{units}}}+", re.DOTALL)


WHOLE = _up_to(240)  # the default model reads 256 tokens
USUAL = _up_to(48)  # one or two sentences: among twice as many, one keeps a quarter less of its cosine
LONGEST = _up_to(120)  # so that a long sentence stays whole
SENTENCE_END = re.compile(r"""[.!?…]["'”’)\]]*(?=\s)|[。！？]+["”’」』）]*|(?<=\S)(?=[ \t]*\r?\n)""")
CLAUSE_END = re.compile(r"[,;:](?=\s)|[，；：、]")
WORD_END = re.compile(r"(?<=\S)(?=\s)")
CHOICES = (USUAL, SENTENCE_END), (LONGEST, SENTENCE_END), (LONGEST, CLAUSE_END), (LONGEST, WORD_END)
FEWEST_CHARACTERS = 16  # an earlier break would leave a scrap
SPACE = re.compile(r"\s*")


def passage_ends(text: str) -> list[int]:
    """Where each passage of a trimmed text ends. Empty if it needs no cut."""
    if WHOLE.fullmatch(text):
        return []
    ends = [0]
    while (start := start_after(text, ends[-1])) < len(text):
        ends.append(_end_of_passage(text, start))
    return ends[1:]


def start_after(text: str, end: int) -> int:
    """Where the passage after that end starts."""
    return _end_of(SPACE, text, end)


def _end_of_passage(text: str, start: int) -> int:
    for window, breaks in CHOICES:
        if (end := _end_of(window, text, start)) == len(text):
            break
        # A break looks at what follows it.
        matches = breaks.finditer(text, start + FEWEST_CHARACTERS, end + 2)
        if found := [match.end() for match in matches if match.end() <= end]:
            return found[-1]
    return end


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    assert match is not None
    return match.end()
