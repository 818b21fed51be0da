import pytest

from schemas.errors import ScopefuseError
from schemas.settings import load_settings


@pytest.fixture
def load(tmp_path):
    def load_(text, **flags):
        (tmp_path / "settings.yaml").write_text(text)
        return load_settings(tmp_path / "settings.yaml", **flags)

    return load_


def test_flags_beat_variables_and_variables_beat_the_file(load, monkeypatch):
    monkeypatch.setenv("SCOPEFUSE_PORT", "2")
    monkeypatch.setenv("SCOPEFUSE_SHARDS", "2")
    monkeypatch.setenv("SCOPEFUSE_WEIGHTS__VECTOR", "2")
    settings = load(
        "{port: 1, Shards: 1, max_staleness: 1, weights: {lexical: 3, vector: 1}}", port=3, shards=None
    )
    assert (settings.port, settings.shards, settings.max_staleness) == (3, 2, 1)
    assert (settings.weights.lexical, settings.weights.vector) == (3, 2)


def test_a_file_is_read_leniently(load):
    settings = load('{Analyzer: PLAIN, weights: {Keyword: "0.5"}, cache_size: 2 MiB, embedding: None}')
    assert (settings.analyzer, settings.weights.lexical) == ("plain", 0.5)
    assert (settings.cache_size, settings.embedding) == (2 * 2**20, "none")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shard: 3", "'shard' is not a setting; there are: data, shards"),
        ("analyzer: fancy", "analyzer: Input should be 'standard' or 'plain'"),
        ("weights: {lexical: 0, vector: 0}", "weights: must not both be 0"),
        ("- a list", "must hold settings"),
        ("a: [", "cannot read settings"),
    ],
)
def test_a_bad_setting_is_named(load, text, message):
    with pytest.raises(ScopefuseError, match=message):
        load(text)
