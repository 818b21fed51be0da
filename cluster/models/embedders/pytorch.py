"""A sentence-transformers model: on a GPU where there is one, and otherwise on the CPU."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cluster.models.embedders.base import ModelInfo, Purpose, is_latin_only, readable
from cluster.models.embedders.model_files import TEXT_ALONE, fingerprint, model_error
from cluster.models.embedders.torch_extra import (
    check_weights,
    is_hub_name_or_folder,
    max_tokens_of,
    sentence_transformers,
)
from cluster.models.embedders.windows import count_tokens, mean_of, windows_of

MULTILINGUAL_REPO = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MULTILINGUAL_COMMIT = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
# Of each group, the library reads the first kind that a folder has.
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
VOCABULARY = ("tokenizer.json", "vocab.*", "*.model")
CONFIGURATION = ("config.json", "modules.json", "sentence_bert_config.json", "tokenizer_config.json")
TEXTS_PER_HANDOFF = 64  # bounds the work that a cancelled call leaves running
CPU_BATCH_SIZE = 8  # a larger run is no faster there


class PyTorchEmbedder:
    def __init__(self, name: str, model: str) -> None:
        foreign = f"the embedding model {model!r} is neither minilm nor a folder with an ONNX model"
        source = MULTILINGUAL_REPO if model == "multilingual" else model
        if not is_hub_name_or_folder(source):
            raise model_error(
                f"{foreign}, nor multilingual, a hub's OWNER/MODEL or a name under `embeddings`"
            )
        library = sentence_transformers(f"{foreign}, so it needs PyTorch", f", or {TEXT_ALONE}")
        revision = MULTILINGUAL_COMMIT if source == MULTILINGUAL_REPO else None
        try:
            self._model = library.SentenceTransformer(source, revision=revision)
            check_weights(self._model)
            self._max_tokens = max_tokens_of(self._model)
            self._dimensions = self._embed_texts(["ready"]).shape[1]
            # The library may put a chat template around each text.
            sent = self._model.preprocess(["ready"])["input_ids"].shape[-1]
            self._room = self._max_tokens - max(int(sent - self._count("ready")), 0)
            model_id = f"torch-{fingerprint(_defining_files(_folder_of(source, revision)))}"
        except Exception as error:  # the hub's, the disk's and three libraries' own
            raise model_error(f"{foreign}, and sentence-transformers cannot load it", error) from error
        self.batch_size = CPU_BATCH_SIZE if self._model.device.type == "cpu" else TEXTS_PER_HANDOFF
        self.concurrency = 1
        self.info = ModelInfo(model_id, name, is_latin_only(self._model.tokenizer.get_vocab()))
        self.prompts: dict[str, str] = self._model.prompts
        # A thread each, so that a bulk write never queues ahead of a search.
        self._threads = {
            purpose: ThreadPoolExecutor(1, f"embed-{purpose}") for purpose in ("query", "passage")
        }

    async def embed(self, texts: Sequence[str], purpose: Purpose, prefix: str = "") -> NDArray[np.float32]:
        if purpose == "query" or not texts:
            return await self._embed_in_runs([prefix + text for text in texts], purpose)
        cut = await asyncio.get_running_loop().run_in_executor(
            self._threads[purpose],
            lambda: [windows_of(text, prefix, self._room, self._count) for text in texts],
        )
        rows = iter(await self._embed_in_runs([window for windows, _ in cut for window in windows], purpose))
        return np.stack([mean_of(list(islice(rows, len(weights))), weights) for _, weights in cut])

    def _count(self, text: str) -> float:
        # Calling the wrapper would change the cut and the padding under the other thread's feet.
        tokenizer = getattr(self._model.tokenizer, "backend_tokenizer", self._model.tokenizer)
        if hasattr(tokenizer, "encode_batch_fast"):
            return count_tokens(tokenizer, text)
        return len(tokenizer.tokenize(text))  # one in Python, which keeps no such state

    async def _embed_in_runs(self, texts: Sequence[str], purpose: Purpose) -> NDArray[np.float32]:
        # Texts of like length share a run, since each is padded to the longest.
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        vectors = np.empty((len(texts), self._dimensions), np.float32)
        for start in range(0, len(order), TEXTS_PER_HANDOFF):
            share = order[start : start + TEXTS_PER_HANDOFF]
            vectors[share] = await asyncio.get_running_loop().run_in_executor(
                self._threads[purpose], self._embed_texts, [texts[index] for index in share]
            )
        return vectors

    def _embed_texts(self, texts: list[str]) -> NDArray[np.float32]:
        # An empty prompt, since any prefix is already part of the text.
        texts = [readable(text, self._max_tokens) for text in texts]
        encoded = self._model.encode(texts, prompt="", show_progress_bar=False)
        vectors = np.asarray(encoded, np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors


def has_pytorch_weights(folder: Path) -> bool:
    return bool(_first_kind(folder, WEIGHTS))


def _folder_of(source: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    if Path(source).is_dir():
        return Path(source)
    return Path(hf_hub_download(source, "config.json", revision=revision, local_files_only=True)).parent


def _defining_files(folder: Path) -> list[Path]:
    """Those that decide the vectors. A model card, or the same weights in another format, does not."""
    files = []
    for part in (folder, *sorted(folder.glob("[0-9]*_*/"))):  # 1_Pooling, 2_Dense
        files += _first_kind(part, WEIGHTS) + _first_kind(part, VOCABULARY)
        files += [part / name for name in CONFIGURATION if (part / name).is_file()]
    return files


def _first_kind(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return next((files for pattern in patterns if (files := sorted(folder.glob(pattern)))), [])
