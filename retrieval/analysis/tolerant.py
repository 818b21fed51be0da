"""The analyzer `standard-2`: `standard-1` on Simplified characters, and the variants of each word."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from retrieval.analysis.base import QUESTION_TOKEN, AnalyzedQuery, Variant, Word
from retrieval.analysis.compounds import compound_term, split_alternatives
from retrieval.analysis.courtesy import content_of
from retrieval.analysis.english import lexicon
from retrieval.analysis.normalization import fold_width_and_accents, simplified, straighten_apostrophes
from retrieval.analysis.standard import StandardAnalyzer
from retrieval.analysis.terms import Term, combine, with_variants
from retrieval.analysis.unspaced import run_terms
from retrieval.analysis.variants import codes, joins, languages, names, typos
from retrieval.analysis.variants.glued import glued_variants

IRREGULAR_CREDIT = 0.9
BRIDGE_WEIGHT = 0.5  # beside a word's 1
# With its measure word, which the segmenter would leave as a word of its own.
_WHICH_ONE = re.compile("哪[一几两三]?[个位些种家天年部本所座条款间次张支首只名项]|几[个位种天年次本条张名]")
_QUESTION = re.compile(r"\?(?![A-Za-z0-9])")  # not that of a URL


class TolerantAnalyzer(StandardAnalyzer):
    def tokens(self, text: str) -> list[str]:
        # By the line, since each may be a headline or in another language.
        return [token for line in text.split("\n") for token in self._line_tokens(line)]

    def _line_tokens(self, line: str) -> list[str]:
        if line in lexicon().words:  # as a memory's kind mostly is
            return self._folded_tokens(line)
        line = languages.without_elisions(line)
        folded = straighten_apostrophes(simplified(fold_width_and_accents(line)))
        lowered = folded.lower()
        return [
            *self._folded_tokens(folded),
            *names.name_tokens(folded),
            *codes.solid_tokens(folded),
            *joins.joined_tokens(lowered),
            *languages.stem_tokens(languages.foreign_in(line.lower(), lowered)),
            *([QUESTION_TOKEN] if _QUESTION.search(folded) else []),
        ]

    def query(self, text: str) -> AnalyzedQuery:
        text = languages.without_elisions(content_of(text))
        folded = _WHICH_ONE.sub(" ", simplified(fold_width_and_accents(text)))
        straight = straighten_apostrophes(folded)
        lowered = straight.lower()
        foreign = languages.foreign_in(text.lower(), lowered, is_query=True)
        variants = defaultdict[str, list[Variant]](list)
        for word, variant in (*joins.joined_variants(lowered), *languages.stem_variants(foreign)):
            variants[word].append(variant)
        terms = self._folded_terms(folded)
        for code, solid in codes.solid_variants(straight):
            for term in (groups := self._folded_terms(code)):
                own = codes.solid(term.word.text)
                variants[term.word.text] += [variant for variant in solid if own in variant.tokens[0]]
            # The whole is one more word, or two groups of three would be nearly as good.
            if groups[1:] and solid:
                form = tuple(dict.fromkeys(term.word.forms[0][0] for term in groups))
                terms.append(Term(Word(code.lower(), (form,), tuple(solid[:2])), dict.fromkeys(form, 1.0)))
        if named := names.name_terms(straight):
            taken = {term.word.text for term in named}
            terms = named + [term for term in terms if term.word.text.removesuffix("'s") not in taken]
        if foreign.stop_words:
            terms = [term for term in terms if term.word.text not in foreign.stop_words] or terms
        query = combine(
            with_variants(t, variants[t.word.text]) if t.word.text in variants else t for t in terms
        )
        query.weights.update(names.possible_names(lowered))
        return query

    def _compound_terms(self, compound: str, stop_words: frozenset[str]) -> Iterator[Term]:
        for word in split_alternatives(compound):
            if word.casefold() not in stop_words and (term := compound_term(word)):
                yield _with_english_variants(term)

    def _run_terms(self, words: list[str], stop_words: frozenset[str]) -> Iterator[Term]:
        variants = glued_variants(words, self._segmenter, self._stop_words)
        # A pair of characters across two words, or a word and a stop word, shows that they stand together.
        bridges = {word: dict[str, float]() for word in words}
        for before, after in pairwise(words):
            for word in (before, after):
                bridges[word][before[-1] + after[0]] = BRIDGE_WEIGHT
        for term in run_terms(words, stop_words):
            text = term.word.text
            yield with_variants(Term(term.word, bridges[text] | term.weights), variants[text])


def _with_english_variants(term: Term) -> Term:
    text = term.word.text.removesuffix("'s")
    if not (text.isascii() and text.isalpha()):
        return term
    irregular = [Variant((token,), IRREGULAR_CREDIT) for token in lexicon().irregular.get(text, ())]
    word = term.word._replace(may_be_misspelt=typos.may_be_misspelt(text))
    return with_variants(Term(word, term.weights), [*irregular, *joins.split_variants(text)])
