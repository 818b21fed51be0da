"""A sentence embedding model on onnxruntime."""

import asyncio
import math
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Event

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from cluster.failpoints import failpoint
from cluster.models.embedders import onnx_files
from cluster.models.embedders.base import ModelInfo, Purpose, is_latin_only, readable
from cluster.models.embedders.model_files import MINILM_FINGERPRINT, ModelFiles, fingerprint, model_error
from cluster.models.embedders.windows import count_tokens, mean_of, windows_of

Floats = NDArray[np.float32]

MINILM_TOKENS = 256  # what it was made for, which the files of its ONNX copy do not say
POOLED_OUTPUT = "sentence_embedding"
# Only the direction counts, so a sum stands for a mean.
POOLINGS: dict[str, Callable[[Floats], Floats]] = {
    "mean": lambda tokens: tokens.sum(axis=0),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(axis=0),
    "max": lambda tokens: tokens.max(axis=0),
    "cls": lambda tokens: tokens[0],
    "lasttoken": lambda tokens: tokens[-1],
}
TRIAL_TEXT = "The model is ready."
MAX_TEXTS_PER_HANDOFF = 32  # bounds the work that a cancelled call leaves running
FATAL_MESSAGES_ONLY = 4  # onnxruntime would print each error that it also raises


class OnnxEmbedder:
    def __init__(self, name: str, files: ModelFiles, threads: int) -> None:
        self.batch_size, self.concurrency = 1, threads
        folder = files.tokenizer.parent
        try:
            self._session = _load_session(files.weights)
            content = fingerprint([*files, *onnx_files.external_data(files.weights)])
            is_minilm = content == MINILM_FINGERPRINT
            self._max_tokens = MINILM_TOKENS if is_minilm else onnx_files.max_tokens(folder)
            self._tokenizer = _load_tokenizer(files.tokenizer, self._max_tokens)
            self._input_names = [node.name for node in self._session.get_inputs()]
            outputs = [node.name for node in self._session.get_outputs()]
            self._output = POOLED_OUTPUT if POOLED_OUTPUT in outputs else outputs[0]
            self._pooling = onnx_files.pooling(folder)
            self.prompts = onnx_files.prompts(folder)
            # A trial run shows now, not at the first search, that the files work together.
            (self._dimensions,) = (trial := self._embed_text(TRIAL_TEXT)).shape
            first = self._run(TRIAL_TEXT, outputs[0])
        except Exception as error:  # neither library gives its errors a narrower base class
            raise model_error(f"cannot load the model in {folder}", error) from error
        # The pooling decides the vectors' space, and so is part of the id. Where a text is cut does not.
        mean = _unit(first.sum(axis=0)) if first.ndim == 2 else first
        is_mean = mean.shape == trial.shape and np.allclose(mean, trial, atol=1e-4)
        pooled_by = "" if is_mean else f"-{'graph' if self._output == POOLED_OUTPUT else self._pooling}"
        self.info = ModelInfo(f"onnx-{content}{pooled_by}", name, is_latin_only(self._tokenizer.get_vocab()))
        # A pool each, so that a bulk write never queues ahead of a search.
        self._pools = {
            purpose: ThreadPoolExecutor(threads, f"embed-{purpose}") for purpose in ("query", "passage")
        }

    async def embed(self, texts: Sequence[str], purpose: Purpose, prefix: str = "") -> Floats:
        if not texts:
            return np.empty((0, self._dimensions), np.float32)
        share = min(math.ceil(len(texts) / self.concurrency), MAX_TEXTS_PER_HANDOFF)
        loop = asyncio.get_running_loop()
        is_over = Event()

        def embed_texts(some: Sequence[str]) -> Floats:
            # One run per text: an int8 model scales its activations over everything in the run.
            if purpose == "query":
                return np.stack([self._embed_text(prefix + text) for text in some])
            return np.stack([self._embed_passage(prefix, text, is_over) for text in some])

        shares = [
            loop.run_in_executor(self._pools[purpose], embed_texts, texts[start : start + share])
            for start in range(0, len(texts), share)
        ]
        try:
            return np.concatenate(await asyncio.gather(*shares))
        finally:
            is_over.set()

    def _embed_passage(self, prefix: str, text: str, is_over: Event) -> Floats:
        """All on one thread, so that a long passage leaves the others to other scopes."""
        windows, weights = windows_of(text, prefix, self._max_tokens, partial(count_tokens, self._tokenizer))
        vectors = []
        for window in windows:
            if is_over.is_set():
                raise CancelledError
            vectors.append(self._embed_text(window))
        return mean_of(vectors, weights)

    def _embed_text(self, text: str) -> Floats:
        failpoint("embed.before_text", text)
        output = self._run(text, self._output)
        if output.ndim == 1:  # the graph has pooled it
            return _unit(output)
        if self._pooling not in POOLINGS:
            raise ValueError(
                f"its files ask for {self._pooling} after the graph, which needs PyTorch weights"
            )
        return _unit(POOLINGS[self._pooling](output))

    def _run(self, text: str, output: str) -> Floats:
        # Unlike `encode`, it lets go of the GIL, which the event loop needs.
        (encoding,) = self._tokenizer.encode_batch_fast([readable(text, self._max_tokens)])
        ids = np.array([encoding.ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        (batch,) = self._session.run([output], {name: inputs[name] for name in self._input_names})
        return np.asarray(batch[0], np.float32)


def _unit(vector: Floats) -> Floats:
    return vector / math.sqrt(vector @ vector)


def _load_tokenizer(path: Path, max_tokens: int) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(path))
    # MiniLM's own file pads and cuts every text to 128 tokens.
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_tokens)
    return tokenizer


def _load_session(path: Path) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # Texts side by side use the cores better than threads within one short text do.
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = FATAL_MESSAGES_ONLY
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
