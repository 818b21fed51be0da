import asyncio
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from cluster.models.embedders import load_embedder
from cluster.models.rerankers import load_reranker
from schemas.errors import SetupError
from schemas.settings.models import EmbeddingSettings
from schemas.settings.root import Settings
from tests.cluster.models.test_onnx_embedder import assert_a_late_fact_counts
from tests.support import memory

pytestmark = pytest.mark.torch

E5 = "intfloat/e5-small-v2"
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def multilingual():
    return load_embedder("multilingual")


@pytest.fixture(scope="module")
def e5():
    return load_embedder(E5)


@pytest.fixture(scope="module")
def reranker():
    return load_reranker(Settings(reranker=CROSS_ENCODER))


@pytest.fixture
def e5_folder(e5, tmp_path):
    cached = Path(hf_hub_download(E5, "config.json", local_files_only=True)).parent
    return shutil.copytree(cached, tmp_path / "my-e5")


def embed(embedder, *texts, purpose="passage"):
    return asyncio.run(embedder.embed(texts, purpose))


def test_chinese_finds_english_and_english_finds_chinese(open_api, multilingual):
    api = open_api(multilingual)
    api.batch(
        "s",
        memory("peanuts", "She is allergic to peanuts"),
        memory("flight", "The flight to Berlin leaves on Friday"),
        memory("backup", "数据库每天凌晨自动备份"),
        memory("cat", "他养了一只黑色的猫"),
    )
    assert api.ids("s", "她对什么食物过敏", mode="vector")[0] == "peanuts"
    assert api.ids("s", "when is the database backed up", mode="vector")[0] == "backup"
    assert "X-Scopefuse-Degraded" not in api.try_search("s", "航班", mode="hybrid").headers


def test_any_text_gets_a_row_of_unit_length_whatever_its_company(multilingual):
    texts = ["long " * 5000, "", "数据库", "half a pair \ud83d", "\x00", *(f"note {n}" for n in range(70))]
    together = embed(multilingual, *texts)
    assert (together.shape, together.dtype) == ((75, 384), np.float32)
    np.testing.assert_allclose(np.linalg.norm(together, axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(together, [embed(multilingual, text)[0] for text in texts], atol=1e-5)
    assert embed(multilingual).shape == (0, 384)


def test_a_fact_past_the_window_moves_a_passage_towards_its_question(multilingual):
    assert_a_late_fact_counts(multilingual, gain=0.02)


@pytest.mark.parametrize(("words", "fits"), [(126, True), (127, False)])
def test_a_passage_is_read_at_once_up_to_the_window_and_a_query_is_cut_there(multilingual, words, fits):
    text = " ".join(["word"] * words)
    cut = embed(multilingual, text + " cat" * 9, purpose="query")
    assert np.array_equal(embed(multilingual, text), cut) == fits


def test_e5s_prefix_leads_each_window(e5):
    cats, dogs = "cat " * 300, "dog " * 400
    whole, first, second = embed(e5, f"{cats}\n{dogs}", cats, dogs)
    expected = 300 * first + 400 * second
    np.testing.assert_allclose(whole, expected / np.linalg.norm(expected), atol=1e-5)


def test_a_query_overtakes_a_bulk_write(multilingual):
    async def query_during_write():
        write = asyncio.create_task(multilingual.embed(["word " * 100] * 128, "passage"))
        await asyncio.sleep(0)
        vectors = await multilingual.embed(["trains"], "query")
        assert not write.done()
        await write
        return vectors

    np.testing.assert_allclose(asyncio.run(query_during_write()), embed(multilingual, "trains"), atol=1e-5)


def test_e5_gets_its_prefixes_unless_the_settings_say_otherwise(e5):
    bare = load_embedder("bare", EmbeddingSettings(model=E5, query_prefix="", passage_prefix=""))
    for purpose in ("query", "passage"):
        np.testing.assert_allclose(embed(e5, "a", purpose=purpose), embed(bare, f"{purpose}: a"), atol=1e-5)
    assert bare.info.id != e5.info.id
    assert e5.info.latin_only


def test_the_id_follows_the_files_that_decide_the_vectors(e5, e5_folder):
    (e5_folder / "README.md").write_text("Another model card")
    ids = [load_embedder(str(e5_folder)).info.id]
    assert ids == [e5.info.id]

    (e5_folder / "1_Pooling/config.json").write_text(
        '{"word_embedding_dimension": 384, "pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}'
    )
    ids.append(load_embedder(str(e5_folder)).info.id)
    with (e5_folder / "model.safetensors").open("r+b") as weights:
        weights.seek(-4, 2)
        weights.write(np.float32(0.123).tobytes())
    ids.append(load_embedder(str(e5_folder)).info.id)
    assert len(set(ids)) == 3


def test_a_models_own_prompts_are_its_prefixes(e5, e5_folder):
    prompts = {"prompts": {"query": "passage: ", "document": "query: "}, "default_prompt_name": "query"}
    (e5_folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    swapped = load_embedder(str(e5_folder))
    np.testing.assert_allclose(embed(swapped, "a", purpose="query"), embed(e5, "a"), atol=1e-5)
    np.testing.assert_allclose(embed(swapped, "a"), embed(e5, "a", purpose="query"), atol=1e-5)
    assert swapped.info.id != e5.info.id


def test_a_broken_folder_is_refused_in_one_line(e5_folder):
    (e5_folder / "model.safetensors").write_bytes(b"not weights")
    with pytest.raises(SetupError, match=r"\A.*cannot load it.*\Z"):
        load_embedder(str(e5_folder))
    with pytest.raises(SetupError, match=r"\Acannot load the reranker.*\Z"):
        load_reranker(Settings(reranker=str(e5_folder)))


def test_the_cross_encoder_puts_the_answer_first(reranker):
    others = [f"Berlin has {number} " + "old " * number + "museums." for number in range(20)]
    texts = [*others[:9], "About 3.7 million people live in Berlin.", *others[9:], "", "\ud83d " * 2000]
    scores = asyncio.run(reranker.score("How many people live in Berlin?", texts))
    assert len(scores) == len(texts)
    assert 0.9 < scores.pop(9) <= 1
    assert all(0 <= score < 0.5 for score in scores)
    assert asyncio.run(reranker.score("q", [])) == []


def test_the_event_loop_runs_while_the_cross_encoder_works(reranker):
    async def is_done_after_one_turn():
        scoring = asyncio.create_task(reranker.score("q", ["word " * 100] * 16))
        await asyncio.sleep(0)
        done = scoring.done()
        await scoring
        return done

    assert not asyncio.run(is_done_after_one_turn())


def test_an_embedding_model_is_refused_as_a_reranker(e5):
    with pytest.raises(SetupError, match="not a cross-encoder"):
        load_reranker(Settings(reranker=E5))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"auto_map": {"AutoModel": "modeling.OwnBertModel"}}, "auto_map"),
        ({"num_hidden_layers": 13}, "its weights lack"),
    ],
)
def test_a_model_that_would_run_with_other_code_or_random_weights_is_refused(
    e5_folder, reranker, tmp_path, change, cause
):
    cached = Path(hf_hub_download(CROSS_ENCODER, "config.json", local_files_only=True)).parent
    reranker_folder = shutil.copytree(cached, tmp_path / "reranker")
    for config in e5_folder / "config.json", reranker_folder / "config.json":
        config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(SetupError, match=cause):
        load_embedder(str(e5_folder))
    with pytest.raises(SetupError, match=cause):
        load_reranker(Settings(reranker=str(reranker_folder)))


def test_an_english_cross_encoder_has_no_vote_on_chinese(open_api, reranker):
    api = open_api()
    api.engine.searcher._reranker = reranker
    api.add(
        "s",
        {"id": "zh", "text": "我的 iPhone 昨天掉进水里坏掉了"},
        {"id": "en", "text": "The iPhone is charged."},
    )
    voted = {
        hit["id"]: hit["explain"]["rerank_score"] is not None for hit in api.find("s", "iPhone", explain=True)
    }
    assert voted == {"zh": False, "en": True}
    answer = api.try_memories("s", "search", query="什么坏掉了", explain=True).json()
    assert (answer["went_without"], answer["results"][0]["explain"]["rerank_score"]) == (
        ["query-script"],
        None,
    )
