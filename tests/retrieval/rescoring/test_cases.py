"""The small cases of `benchmarks/case_sets`, through the memory route with the default model and no option."""

from benchmarks.cases import FITTED, read_cases

KNOWN_MISSES = {
    # On the scope's subject, though their answer was never stored.
    *(f"unrelated-question-{name}" for name in ("1", "f2", "f5", "h2", "h5", "n2")),
    # The model or a shared word prefers another record.
    *("paraphrase-f1", "paraphrase-f14", "paraphrase-h13", "long-text-tail-h1"),
    *("author-f4", "author-h3", "stopword-name-n4", "joined-words-n5"),
}


def test_no_case_is_missed_but_the_known_ones(hybrid_api):
    missed = {case.name for case in read_cases(FITTED) if not case.is_met_by(case.run(hybrid_api.http))}
    assert missed <= KNOWN_MISSES
