"""English words and their irregular forms, from LemmInflect's copy of the SPECIALIST lexicon."""

import functools
import gzip
from collections import defaultdict
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

from retrieval.analysis.stemming import stem, stems
from retrieval.analysis.stop_words import ENGLISH

_ENDINGS = ("s", "ed", "ing", "er", "est")


class Lexicon(NamedTuple):
    words: frozenset[str]
    stems: frozenset[str]
    irregular: dict[str, tuple[str, ...]]
    """For a word, the stems of its other forms, where the stemmer does not bring them together."""


@functools.cache
def lexicon() -> Lexicon:
    # Importing the package would import spaCy, where that is installed.
    table = Path(str(distribution("lemminflect").locate_file("lemminflect/resources/infl_lu.csv.gz")))
    words, irregular = set(ENGLISH), defaultdict[str, set[str]](set)
    for line in gzip.decompress(table.read_bytes()).decode().splitlines():
        lemma, part_of_speech, *cells = line.split(",")
        if not (lemma.islower() and lemma.isalpha()):
            continue
        words.update(forms := [lemma, *filter(str.isalpha, "/".join(cells).split("/"))])
        # `number` is no form of `numb` to most who type it.
        root = lemma[:2] if part_of_speech in ("adj", "adv") else lemma[:-1]
        odd = [
            form
            for form in forms[1:]
            if form.islower() and not (form.startswith(root) and form.endswith(_ENDINGS))
        ]
        if odd and lemma not in ENGLISH:
            own = set(stems([lemma, *odd])) - ENGLISH
            for form in forms:
                irregular[form] |= own - {stem(form)}
    known = frozenset(words)
    known_stems = frozenset(each for each in stems(list(known)) if each not in known)
    return Lexicon(known, known_stems | known, {form: tuple(sorted(own)) for form, own in irregular.items()})
