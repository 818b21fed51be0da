"""A cross-encoder that runs here, on PyTorch."""

import asyncio

import numpy as np

from cluster.concurrency.threads import FairThreads
from cluster.models.embedders.base import is_latin_only, readable
from cluster.models.embedders.torch_extra import (
    check_weights,
    is_hub_name_or_folder,
    max_tokens_of,
    sentence_transformers,
)
from schemas.errors import ScopefuseError, SetupError

# A replica gives PyTorch one thread for each call, so more cores take more calls.
THREADS = 4
TEXTS_PER_RUN = 8


class CrossEncoderReranker:
    def __init__(self, model: str) -> None:
        if not is_hub_name_or_folder(model):
            raise SetupError(f"the reranker {model!r} is neither a folder nor a hub name such as OWNER/MODEL")
        library = sentence_transformers(f"the reranker {model!r} needs PyTorch")
        try:
            # Logits, whatever activation the model's files name: `score` applies the one sigmoid.
            self._model = library.CrossEncoder(model, activation_fn=lambda logits: logits)
            self._max_tokens = max_tokens_of(self._model)
            trial = self._logits("ready", ["ready"])
        except Exception as error:  # the hub's, the disk's and three libraries' own
            reason = " ".join(str(error).split())[:200]
            raise SetupError(f"cannot load the reranker {model!r} ({reason})") from error
        # The library would give any other model a scoring layer of random weights.
        kinds = self._model.config.architectures or []
        if np.shape(trial) != (1,) or not any(
            kind.endswith(("ForSequenceClassification", "ForCausalLM")) for kind in kinds
        ):
            raise SetupError(f"the reranker {model!r} is not a cross-encoder that gives one score for a pair")
        try:
            check_weights(self._model)
        except ValueError as error:
            raise SetupError(f"cannot load the reranker {model!r} ({error})") from error
        self._is_latin_only = is_latin_only(self._model.tokenizer.get_vocab())
        self._threads = FairThreads("rerank", THREADS, THREADS - 1)

    async def is_latin_only(self) -> bool:
        return self._is_latin_only

    async def score(self, query: str, texts: list[str], scope_id: str = "") -> list[float | None]:
        # Texts of like length share a run, since each is padded to the longest.
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        runs = [order[start : start + TEXTS_PER_RUN] for start in range(0, len(order), TEXTS_PER_RUN)]
        outcomes = await asyncio.gather(
            *(self._threads.run(scope_id, self._logits, query, [texts[i] for i in run]) for run in runs)
        )
        logits = np.empty(len(texts))
        logits[order] = [logit for outcome in outcomes for logit in outcome]
        if np.isnan(logits).any():
            raise ScopefuseError("internal_error", "the reranker gave a score that is not a number")
        sigmoid: list[float | None] = np.exp(-np.logaddexp(0, -logits)).tolist()
        return sigmoid

    def _logits(self, query: str, texts: list[str]) -> list[float]:
        pairs = [(readable(query, self._max_tokens), readable(text, self._max_tokens)) for text in texts]
        return list(self._model.predict(pairs, show_progress_bar=False).tolist())
