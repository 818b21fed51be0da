"""A mean-pooled sentence embedding model on onnxruntime."""

import asyncio
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from cluster.embedders.base import MAX_LATIN_VOCABULARY, ModelInfo, Purpose, sendable
from cluster.embedders.model_files import ModelFiles, fingerprint, model_error

MAX_TOKENS = 256
ONES, ZEROS = np.ones((1, MAX_TOKENS), np.int64), np.zeros((1, MAX_TOKENS), np.int64)
MAX_TEXTS_PER_HANDOFF = 32  # bounds the work that a cancelled call leaves running
FATAL_MESSAGES_ONLY = 4  # onnxruntime would print each error that it also raises


class OnnxEmbedder:
    def __init__(self, name: str, files: ModelFiles, threads: int) -> None:
        self.batch_size, self.concurrency = 1, threads
        try:
            self._tokenizer = _load_tokenizer(files.tokenizer)
            self._session = _load_session(files.weights)
            self._input_names = [node.name for node in self._session.get_inputs()]
            # A trial run shows now, not at the first search, that the two files work together.
            (self._dimensions,) = self._embed_text("ready").shape
            model_id = f"onnx-{fingerprint(files)}"
        except Exception as error:  # neither library gives its errors a narrower base class
            raise model_error(f"cannot load the model in {files.tokenizer.parent}", error) from error
        self.info = ModelInfo(model_id, name, self._tokenizer.get_vocab_size() <= MAX_LATIN_VOCABULARY)
        # A pool each, so that a bulk write never queues ahead of a search.
        self._pools = {
            purpose: ThreadPoolExecutor(threads, f"embed-{purpose}") for purpose in ("query", "passage")
        }

    async def embed(self, texts: Sequence[str], purpose: Purpose) -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, self._dimensions), np.float32)
        share = min(math.ceil(len(texts) / self.concurrency), MAX_TEXTS_PER_HANDOFF)
        loop = asyncio.get_running_loop()
        shares = [
            loop.run_in_executor(self._pools[purpose], self._embed_texts, texts[start : start + share])
            for start in range(0, len(texts), share)
        ]
        return np.concatenate(await asyncio.gather(*shares))

    def _embed_texts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        # One run per text: an int8 model scales its activations over everything in the run.
        return np.stack([self._embed_text(text) for text in texts])

    def _embed_text(self, text: str) -> NDArray[np.float32]:
        ids = np.array([self._tokenizer.encode(sendable(text)).ids], np.int64)
        length = ids.shape[1]
        inputs = {"input_ids": ids, "attention_mask": ONES[:, :length], "token_type_ids": ZEROS[:, :length]}
        token_vectors = self._session.run(None, {name: inputs[name] for name in self._input_names})[0][0]
        total: NDArray[np.float32] = token_vectors.sum(axis=0)  # points the same way as the mean
        return total / math.sqrt(total @ total)


def _load_tokenizer(path: Path) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(path))
    # MiniLM's own file pads and cuts every text to 128 tokens.
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    return tokenizer


def _load_session(path: Path) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # Texts side by side use the cores better than threads within one short text do.
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = FATAL_MESSAGES_ONLY
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
