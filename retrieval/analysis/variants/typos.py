"""Words with one slip: a letter too many, too few or wrong, or two swapped."""

from string import ascii_lowercase

from retrieval.analysis.english import lexicon
from retrieval.analysis.stemming import stem, stems

CREDIT = 0.6
# In letters. A shorter word is one slip away from too many others.
SHORTEST, LONGEST = 6, 24
SHORTEST_STEM = 4


def may_be_misspelt(word: str) -> bool:
    return SHORTEST <= len(word) <= LONGEST and word.isascii() and word.isalpha()


def misspellings(word: str) -> list[str]:
    """Some hundred tokens, in a fixed order. Of two English words, neither is a slip for the other."""
    splits = [(word[:at], word[at:]) for at in range(len(word) + 1)]
    slips = [head + tail[1:] for head, tail in splits]
    slips += [head + tail[1] + tail[0] + tail[2:] for head, tail in splits[:-2]]
    slips += [
        head + letter + rest
        for head, tail in splits[1:]
        for rest in (tail, tail[1:])
        for letter in ascii_lowercase
    ]
    english, own = lexicon(), stem(word)
    taken = english.stems if word in english.words else ()
    distinct = dict.fromkeys(stems(slips))
    return [
        token for token in distinct if token != own and len(token) >= SHORTEST_STEM and token not in taken
    ]
