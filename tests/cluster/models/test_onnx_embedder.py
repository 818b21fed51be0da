import asyncio
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from cluster.models.embedders import load_embedder
from cluster.models.embedders.model_files import find_model_files
from schemas.errors import SetupError

FILLER = "The committee met again to discuss the budget for the new office building. " * 24  # over 300 tokens
FACT = "Maria is allergic to peanuts and always carries an adrenaline pen."
QUESTION = "What food is Maria allergic to?"


@pytest.fixture(scope="module")
def minilm():
    return load_embedder("minilm")


@pytest.fixture
def model_folder(minilm, tmp_path):
    for path in find_model_files("minilm"):
        shutil.copy(path, tmp_path)
    return tmp_path


def embed(embedder, *texts, purpose="passage"):
    return asyncio.run(embedder.embed(texts, purpose))


def assert_a_late_fact_counts(embedder, gain=0.1):
    (question,) = embed(embedder, QUESTION, purpose="query")
    # Of one length, so that a model that cut them would see no difference.
    with_fact, without = embed(embedder, FILLER + FACT, FILLER + "Minutes will follow.".ljust(len(FACT)))
    assert question @ with_fact > question @ without + gain


def refusal(name):
    with pytest.raises(SetupError) as raised:
        load_embedder(str(name))
    message = str(raised.value)
    assert "\n" not in message
    assert "--embedding none" in message
    return message


def test_a_paraphrase_is_nearer_than_another_subject(minilm):
    query, paraphrase, other = embed(minilm, "my dog is ill", "the puppy got sick", "tax returns are due")
    assert query @ paraphrase > query @ other + 0.3


def test_any_text_gets_a_row_of_unit_length(minilm):
    vectors = embed(minilm, "", "   ", "数据库", "half a pair \ud83d", "\x00", "long " * 5000)
    assert (vectors.shape, vectors.dtype) == ((6, 384), np.float32)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)


def test_no_texts_give_no_rows(minilm):
    assert embed(minilm).shape == (0, 384)


def test_a_vector_does_not_depend_on_its_company(minilm):
    texts = [f"note {number} " + "about trains " * (number % 5) for number in range(70)]
    alone = np.concatenate([embed(minilm, text, purpose="query") for text in texts])
    np.testing.assert_array_equal(embed(minilm, *texts), alone)


@pytest.mark.parametrize(("words_before", "is_read"), [(253, True), (254, False)])
def test_a_query_is_cut_at_256_tokens_with_its_two_markers(minilm, words_before, is_read):
    cat, dog = embed(minilm, "word " * words_before + "cat", "word " * words_before + "dog", purpose="query")
    assert np.array_equal(cat, dog) != is_read


@pytest.mark.parametrize(("words", "fits"), [(254, True), (255, False)])
def test_a_passage_is_read_at_once_up_to_256_tokens(minilm, words, fits):
    text = "word " * words
    assert np.array_equal(embed(minilm, text), embed(minilm, text, purpose="query")) == fits


def test_a_fact_past_the_window_moves_a_passage_towards_its_question(minilm):
    assert_a_late_fact_counts(minilm)


def test_a_long_passage_does_not_depend_on_its_company(minilm):
    texts = [FILLER + FACT, "a note", "데이터베이스" * 60]
    np.testing.assert_array_equal(embed(minilm, *texts), [embed(minilm, text)[0] for text in texts])


def test_a_cancelled_call_leaves_the_rest_of_a_long_passage_unread(failpoints):
    model, read, began, cancelled = (
        load_embedder("minilm", threads=1),
        [],
        threading.Event(),
        threading.Event(),
    )

    def hold(text):
        read.append(text)
        began.set()
        cancelled.wait(30)

    async def cancel_and_go_on():
        write = asyncio.create_task(model.embed([FILLER * 5], "passage"))
        await asyncio.to_thread(began.wait, 30)
        write.cancel()
        await asyncio.wait([write])
        cancelled.set()
        await model.embed(["next"], "passage")

    failpoints.on("embed.before_text", hold)
    asyncio.run(cancel_and_go_on())
    assert read[1:] == ["next"]


def test_a_query_overtakes_a_bulk_write(minilm):
    async def write_is_done_after_query():
        write = asyncio.create_task(minilm.embed(["word " * 250] * 64, "passage"))
        await asyncio.sleep(0)
        await minilm.embed(["trains"], "query")
        return write.done()

    assert not asyncio.run(write_is_done_after_query())


def test_the_id_follows_the_content_and_not_the_name(minilm, model_folder):
    assert minilm.info.latin_only
    assert load_embedder("Xenova/all-MiniLM-L6-v2").info.id == minilm.info.id
    assert load_embedder(str(model_folder)).info == minilm.info._replace(name=str(model_folder))
    with (model_folder / "tokenizer.json").open("a") as tokenizer:
        tokenizer.write("\n")
    assert load_embedder(str(model_folder)).info.id != minilm.info.id


def test_an_unknown_name_is_refused():
    assert "neither minilm nor a folder" in refusal("someone/some-model")


@pytest.mark.parametrize("filename", ["tokenizer.json", "model_quantized.onnx"])
def test_an_incomplete_folder_is_refused(model_folder, filename):
    (model_folder / filename).unlink()
    assert "has no" in refusal(model_folder)


@pytest.mark.parametrize("filename", ["tokenizer.json", "model_quantized.onnx"])
def test_a_corrupt_file_is_refused(model_folder, filename, capfd):
    os.truncate(model_folder / filename, 1000)
    assert "cannot load" in refusal(model_folder)
    assert capfd.readouterr().err == ""


def test_a_first_use_offline_names_the_remedy(tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", "from cluster.models.embedders import load_embedder; load_embedder('minilm')"],
        env=os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"},
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    )
    last_line = result.stderr.splitlines()[-1]
    assert "SetupError: cannot download" in last_line
    assert "--embedding none" in last_line
