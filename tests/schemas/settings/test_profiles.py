import pytest
import yaml

from schemas.errors import ScopefuseError
from schemas.settings.profiles import BUILT_IN, Priors, Profile, Weights
from schemas.settings.root import load_settings


@pytest.fixture
def load(tmp_path):
    def load_(text):
        (tmp_path / "settings.yaml").write_text(text)
        return load_settings(tmp_path / "settings.yaml")

    return load_


def test_settings_are_lenient(load, monkeypatch):
    monkeypatch.setenv("SCOPEFUSE_PROFILES__MINE__MIN_RESULTS", "2")
    settings = load("""
        profile: MINE
        profiles:
          Mine:
            Fusion: {Method: BM25_scored_fuser, params: {K1: "0.9", weights: {Keyword: "3"}}}
            admission: {lexical_coverage: "0.5"}
          old: {fusion: Weighted_RRF}
          empty:
    """)
    mine = settings.profiles[settings.profile]
    assert (settings.profile, mine.fusion.method, mine.fusion.params.k1) == ("Mine", "bm25_scored", 0.9)
    assert (mine.weights, mine.admission.lexical_coverage, mine.min_results) == (Weights(lexical=3), 0.5, 2)
    assert (
        settings.profiles["old"].model_dump()
        == settings.profiles["empty"].model_dump()
        == Profile().model_dump()
    )


def test_extending_changes_only_what_is_given(load):
    profiles = load("""
        profiles:
          child: {extends: Parent, fusion: {method: z_sum, params: {weights: {vector: 2}}}, priors: {author: 0}}
          parent: {extends: contextual, priors: {date: 1}, admission: {min_semantic_similarity: 0.1}}
    """).profiles
    child = profiles["child"]
    assert (child.priors, child.weights) == (
        Priors(length=BUILT_IN["contextual"].priors.length, date=1),
        Weights(lexical=0.4, vector=2),
    )
    assert (child.admission.lexical_coverage, child.admission.min_semantic_similarity) == (0, 0.1)
    assert child.lexical_neighbours == BUILT_IN["contextual"].lexical_neighbours
    assert profiles["parent"].weights == BUILT_IN["contextual"].weights


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        (
            "{fusion: best}",
            "profiles.p.fusion.method: .*'rrf', 'score_max', 'score_sum', 'bm25_scored' or 'z_sum'",
        ),
        ("{fusion: {method: rrf, params: {k1: 1}}}", "profiles.p.fusion.params.k1: .*weights, rank_constant"),
        ("{weights: {dense: 1}}", "profiles.p.weights: 'dense' .*lexical, vector"),
        ("{weights: {lexical: 0, vector: 0}}", "profiles.p.weights: must not both be 0"),
        ("{weights: {vector: 2}, fusion: {method: rrf, params: {weights: {}}}}", "profiles.p: has both"),
        ("{depth: 3}", "profiles.p: 'depth' .*over_fetch_factor"),
        ("{min_score_ratio: 2}", "profiles.p.min_score_ratio: "),
        ("{priors: {date: .nan}}", "profiles.p.priors.date: "),
        ("{lexical_neighbours: {before: [1, 1, 1, 1, 1]}}", "profiles.p.lexical_neighbours.before: "),
        ("{lexical_neighbours: null}", "profiles.p.lexical_neighbours: must be a mapping .*before, after"),
        ("{extends: q, weights: {vector: 0}}, q: {weights: {lexical: 0}}", "p.weights: .*'q', both are 0"),
        ("{extends: best}", "p.extends: .*classic, contextual, p"),
        ("{extends: p}", "p.extends: goes in a circle"),
    ],
)
def test_a_bad_profile_names_its_key(load, profile, message):
    with pytest.raises(ScopefuseError, match=message):
        load(f"profiles: {{p: {profile}}}")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"profile": "best"}, "profile: .*classic, contextual"),
        ({"profiles": {"Classic": {}}}, "Classic: the name is taken"),
        ({"profiles": {"classic": {}}}, "classic: the name is taken"),
        ({"profiles": {"../p": {}}}, r"profiles.\.\./p"),
    ],
)
def test_a_bad_name_is_refused(load, settings, message):
    with pytest.raises(ScopefuseError, match=message):
        load(yaml.dump(settings))


@pytest.mark.parametrize(
    ("limit", "cap", "depth"), [(1, 100, 60), (20, 100, 80), (50, 100, 100), (50, 0, 200), (50, 5, 50)]
)
def test_depth(limit, cap, depth):
    assert Profile(recall_max=cap).depth(limit) == depth
