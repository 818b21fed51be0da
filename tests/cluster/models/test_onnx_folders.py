"""ONNX models other than the default, on a real graph that looks each token's vector up in a table."""

import json
import math

import numpy as np
import pytest
from tokenizers import BertWordPieceTokenizer

from cluster.models.embedders import load_embedder
from cluster.models.embedders.model_files import find_model_files, fingerprint
from schemas.errors import ScopefuseError
from schemas.settings.models import EmbeddingSettings
from tests.cluster.models.test_onnx_embedder import embed, refusal
from tests.jobs.support import Bench
from tests.mock_models import mock_models
from tests.support import memory

WORDS = ["[UNK]", "[CLS]", "[SEP]", "word", "cat", "dog"]
FLOAT, INT64, EXTERNAL = 1, 7, 1
CLS_POOLING = {"1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}}


def proto(*fields):
    """A protobuf message, from pairs of a field's number in onnx.proto and its value."""

    def varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    def field(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        value = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(value)) + value

    return b"".join(field(*pair) for pair in fields)


def write_model(folder, files=None, words=WORDS, seed=0, data_file=None, pools_by=None):
    """Returns the table. With `pools_by`, an operator, the graph has a pooled output too."""
    folder.mkdir(exist_ok=True)
    vocabulary = {word: number for number, word in enumerate(words)}
    BertWordPieceTokenizer(vocabulary).save(str(folder / "tokenizer.json"))
    table = np.random.default_rng(seed).normal(size=(len(words), 16)).astype("<f4")
    content = [(9, table.tobytes())]
    if data_file:
        (folder / data_file).write_bytes(table.tobytes())
        content = [(13, proto((1, "location"), (2, data_file))), (14, EXTERNAL)]

    def declared(name, kind):
        return proto((1, name), (2, proto((1, proto((1, kind))))))

    graph = [
        (1, proto((1, "table"), (1, "input_ids"), (2, "tokens"), (4, "Gather"))),
        (5, proto((1, len(words)), (1, 16), (2, FLOAT), (8, "table"), *content)),
        (11, declared("input_ids", INT64)),
        (12, declared("tokens", FLOAT)),
    ]
    if pools_by:
        over_tokens = (5, proto((1, "axes"), (8, 1), (20, 7))), (5, proto((1, "keepdims"), (3, 0), (20, 2)))
        graph.append((1, proto((1, "tokens"), (2, "sentence_embedding"), (4, pools_by), *over_tokens)))
        graph.append((12, declared("sentence_embedding", FLOAT)))
    (folder / "model.onnx").write_bytes(proto((1, 8), (7, proto(*graph)), (8, proto((2, 13)))))
    for name, value in (files or {}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(value))
    return table


def unit(vector):
    return vector / np.linalg.norm(vector)


def id_by_graph_and_tokenizer(folder):
    """The id that the first release gave every ONNX folder."""
    return f"onnx-{fingerprint(find_model_files(str(folder)))}"


@pytest.mark.parametrize("data_file", ["model.onnx_data", "w" * 200])
def test_weights_outside_the_graph_are_part_of_the_id(tmp_path, data_file):
    ids = []
    for seed in (0, 1, 0):
        write_model(tmp_path, seed=seed, data_file=data_file)
        ids.append(load_embedder(str(tmp_path)).info.id)
    assert ids[2] == ids[0] != ids[1]


@pytest.mark.parametrize(("count", "latin_only"), [(1, True), (7000, False)])
def test_a_small_chinese_vocabulary_is_not_latin_only(tmp_path, count, latin_only):
    write_model(tmp_path, words=WORDS + [chr(0x4E00 + number) for number in range(count)])
    assert load_embedder(str(tmp_path)).info.latin_only == latin_only


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({}, 256),
        ({"tokenizer_config.json": {"model_max_length": 1024}}, 1024),
        (
            {
                "tokenizer_config.json": {"model_max_length": 1e30},
                "config.json": {"max_position_embeddings": 514},
            },
            512,
        ),
        (
            {
                "tokenizer_config.json": {"model_max_length": 512},
                "config.json": {"max_position_embeddings": 128},
            },
            128,
        ),
        (
            {
                "tokenizer_config.json": {"model_max_length": 512},
                "sentence_bert_config.json": {"max_seq_length": 75},
            },
            75,
        ),
    ],
)
def test_each_model_is_cut_at_its_own_limit_and_keeps_its_id(tmp_path, files, limit):
    write_model(tmp_path, files)
    model = load_embedder(str(tmp_path))
    for words_before, is_read in (limit - 3, True), (limit - 2, False):
        cat, dog = embed(
            model, "word " * words_before + "cat", "word " * words_before + "dog", purpose="query"
        )
        assert np.array_equal(cat, dog) != is_read
    assert model.info.id == id_by_graph_and_tokenizer(tmp_path)


def test_a_copy_of_minilm_is_cut_like_minilm(minilm, tmp_path):
    for path in find_model_files("minilm"):
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / "tokenizer_config.json").write_text('{"model_max_length": 512}')
    copy, text = load_embedder(str(tmp_path)), "word " * 300 + "cat"
    assert copy.info.id == minilm.info.id == "onnx-cdac830411c9500a"
    np.testing.assert_array_equal(embed(copy, text), embed(minilm, text))


def test_only_a_passage_is_tokenized_far_beyond_the_window(minilm):
    text, (cat, dog) = "cat" + " " * 10**5 + "dog", embed(minilm, "cat", "dog")
    np.testing.assert_array_equal(embed(minilm, text, purpose="query")[0], cat)
    np.testing.assert_allclose(embed(minilm, text)[0], unit(cat + dog), atol=1e-6)


def test_each_window_has_the_prefix_and_weighs_as_its_own_tokens(tmp_path):
    table = write_model(tmp_path, {"sentence_bert_config.json": {"max_seq_length": 9}})
    model = load_embedder("m", EmbeddingSettings(model=str(tmp_path), passage_prefix="word "))
    # Seven tokens and the markers would fit, but for the prefix.
    around = table[[1, 3, 2]].sum(axis=0)
    expected = 4 * unit(around + 4 * table[4]) + 3 * unit(around + 3 * table[5])
    np.testing.assert_allclose(embed(model, "cat cat cat cat\ndog dog dog")[0], unit(expected), atol=1e-6)


def test_a_tokenizer_without_markers_loses_no_token_either(tmp_path):
    write_model(tmp_path)
    tokenizer = tmp_path / "tokenizer.json"
    tokenizer.write_text(json.dumps(json.loads(tokenizer.read_text()) | {"post_processor": None}))
    cat, dog = embed(load_embedder(str(tmp_path)), "word " * 256 + "cat", "word " * 256 + "dog")
    assert not np.array_equal(cat, dog)


def test_a_prefix_that_fills_the_window_is_named(tmp_path):
    write_model(tmp_path)
    model = load_embedder("m", EmbeddingSettings(model=str(tmp_path), passage_prefix="word " * 254))
    with pytest.raises(ScopefuseError, match="passage_prefix"):
        embed(model, "cat dog")


@pytest.mark.parametrize(
    ("options", "pool"),
    [
        ({"files": CLS_POOLING}, lambda tokens: tokens[0]),
        ({"files": {"1_Pooling/config.json": {"pooling_mode": "lasttoken"}}}, lambda tokens: tokens[-1]),
        ({"files": {"1_Pooling/config.json": {"pooling_mode": "max"}}}, lambda tokens: tokens.max(axis=0)),
        ({"files": {"1_Pooling/config.json": {"pooling_mode": "mean"}}}, None),
        ({"pools_by": "ReduceMax"}, lambda tokens: tokens.max(axis=0)),
        ({"pools_by": "ReduceMean"}, None),
    ],
)
def test_a_model_is_pooled_as_its_files_say_and_only_the_mean_keeps_the_id(tmp_path, options, pool):
    tokens = write_model(tmp_path, **options)[[1, 4, 5, 2]]
    model, expected = load_embedder(str(tmp_path)), pool(tokens) if pool else tokens.mean(axis=0)
    np.testing.assert_allclose(embed(model, "cat dog")[0], expected / math.hypot(*expected), atol=1e-6)
    assert (model.info.id == id_by_graph_and_tokenizer(tmp_path)) == (pool is None)


def test_a_layer_that_the_graph_lacks_is_refused(tmp_path):
    write_model(tmp_path, {"modules.json": [{"type": "sentence_transformers.models.Dense"}]})
    assert "Dense" in refusal(tmp_path)


def test_a_models_own_prompts_are_its_prefixes(tmp_path):
    write_model(tmp_path, {"config_sentence_transformers.json": {"prompts": {"query": "cat "}}})
    model = load_embedder(str(tmp_path))
    np.testing.assert_array_equal(embed(model, "dog", purpose="query"), embed(model, "cat dog"))


@pytest.mark.parametrize(
    "options",
    [{"data_file": "model.onnx_data"}, {"files": {"1_Pooling/config.json": {"pooling_mode": "max"}}}],
)
def test_backfill_brings_over_a_scope_that_has_the_earlier_id(tmp_path, open_api, options):
    folder = tmp_path / "model"
    write_model(folder, data_file=options.get("data_file"))
    earlier = load_embedder(str(folder))
    earlier.info = earlier.info._replace(id=id_by_graph_and_tokenizer(folder))
    open_api(earlier).batch("s", memory("cat", "cat"), memory("dog", "dog"))

    write_model(folder, **options)
    with mock_models() as mock:
        bench = Bench(tmp_path, open_api, mock, embedding=str(folder), embeddings={})
    assert bench.api.try_search("s", "cat", mode="vector").status_code == 422
    assert bench.api.ids("s", "cat", mode="text") == ["cat"]
    assert "name it with --embedding" in bench.try_command("backfill").stderr
    assert bench.command("backfill", "--embedding", folder)["records"] == 2
    assert bench.api.ids("s", "dog", mode="vector")[0] == "dog"
