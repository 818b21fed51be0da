import pickle

import pytest

from schemas.errors import ScopefuseError
from schemas.settings.root import Settings, load_settings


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
        ("analyzer: fancy", "analyzer: .* there are: standard, plain"),
        ("weights: {lexical: 0, vector: 0}", "weights: must not both be 0"),
        ("embeddings: [a]", "embeddings: Input should be a valid dictionary"),
        ("embeddings: {None: {}}", "'none' cannot name a model"),
        ("embeddings: {a: {uri: x}}", "embeddings.a: 'uri' is not a setting; there are: url, model"),
        ("embeddings: {a: {url: 'localhost:80'}}", "embeddings.a.url: URL scheme should be"),
        ("embeddings: {a: {dimensions: 8}}", "embeddings.a: dimensions applies to an endpoint"),
        ("reranker: {url: 'http://localhost'}", "reranker.model: Field required"),
        ("reranker: {url: 'http://localhost', model: m, timeout: 0}", "reranker.timeout: .* greater than 0"),
        ("- a list", "must hold settings"),
        ("a: [", "cannot read settings"),
    ],
)
def test_a_bad_setting_is_named(load, text, message):
    with pytest.raises(ScopefuseError, match=message):
        load(text)


def test_the_default_model_comes_first_whether_or_not_it_is_listed(load):
    listed = "embeddings: {Owner/Old: , Hosted: {URL: 'http://localhost/v1', Model: Big}}"
    models = load(listed, embedding="hosted").embedding_models()
    assert [(name, model.model) for name, model in models.items()] == [("Hosted", "Big"), ("Owner/Old",) * 2]
    assert list(load(listed).embedding_models()) == ["minilm", "Owner/Old", "Hosted"]
    assert load(listed, embedding="none").embedding_models() == {}


def test_variables_define_models_and_amend_those_of_the_file(load, monkeypatch):
    monkeypatch.setenv("SCOPEFUSE_EMBEDDING", "NEW")
    monkeypatch.setenv("SCOPEFUSE_EMBEDDINGS__NEW__URL", "http://localhost/v1")
    monkeypatch.setenv("SCOPEFUSE_EMBEDDINGS__NEW__MODEL", "Big")
    monkeypatch.setenv("SCOPEFUSE_EMBEDDINGS__NEW__DIMENSIONS", "8")
    monkeypatch.setenv("SCOPEFUSE_EMBEDDINGS__OLD__QUERY_PREFIX", "Find: ")
    monkeypatch.setenv("SCOPEFUSE_RERANKER__TIMEOUT", "2")
    settings = load("{embeddings: {Old: {model: a/b}}, reranker: {url: 'http://localhost', model: r}}")
    new, old = settings.embedding_models().values()
    assert (new.model, new.dimensions, old.model, old.query_prefix) == ("Big", 8, "a/b", "Find: ")
    assert (settings.reranker.model, settings.reranker.timeout) == ("r", 2)
    assert pickle.loads(pickle.dumps(settings)) == settings  # as they reach the replicas


@pytest.mark.parametrize(("value", "model"), [("Owner/Other", "Owner/Other"), ("None", None)])
def test_a_variable_names_the_reranker_or_switches_it_off(load, monkeypatch, value, model):
    assert load("reranker: owner/model").reranker.model == "owner/model"
    monkeypatch.setenv("SCOPEFUSE_RERANKER", value)
    reranker = load("reranker: owner/model").reranker
    assert (reranker and reranker.model) == model


def test_a_model_folder_is_made_absolute_but_hides_no_preset_or_hosted_model(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("mine", "multilingual"):
        (tmp_path / name).mkdir()
    listed = "{multilingual: , b: {model: mine}, c: {model: mine, url: 'http://localhost'}}"
    settings = load(f"{{embedding: multilingual, embeddings: {listed}, reranker: mine}}")
    models = [model.model for model in (*settings.embedding_models().values(), settings.reranker)]
    assert models == ["multilingual", str(tmp_path / "mine"), "mine", str(tmp_path / "mine")]


@pytest.mark.parametrize(
    "entry",
    [
        "url: 'http://user:secret@localhost'",
        "url: 'http://localhost/v1?key=secret'",
        "url: 'http://localhost', api_key_env: sk_secret",
        "url: 'http://localhost', api_key: secret",
    ],
)
def test_a_key_in_the_wrong_place_is_refused_and_not_repeated(load, entry):
    with pytest.raises(ScopefuseError, match="api_key_env") as raised:
        load(f"embeddings: {{a: {{{entry}}}}}")
    assert "secret" not in str(raised.value.envelope())


def test_the_variables_that_kubernetes_sets_beside_a_service_are_no_settings(monkeypatch, tmp_path):
    for service in ("SCOPEFUSE", "SCOPEFUSE_DATA", "SCOPEFUSE_SERVE_SVC"):
        links = {
            "SERVICE_HOST": "10.0.0.11",
            "SERVICE_PORT": "80",
            "SERVICE_PORT_HTTP": "80",
            "PORT": "tcp://10.0.0.11:80",
            "PORT_80_TCP": "tcp://10.0.0.11:80",
            "PORT_80_TCP_PROTO": "tcp",
            "PORT_80_TCP_PORT": "80",
            "PORT_80_TCP_ADDR": "10.0.0.11",
        }
        for name, value in links.items():
            monkeypatch.setenv(f"{service}_{name}", value)
    (file := tmp_path / "settings.yaml").write_text("port: 9000")
    assert (load_settings(), load_settings(file).port) == (Settings(), 9000)
