"""Vectors for more records than a processor can embed in an hour."""

import asyncio
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.workload import Workload
from cluster.models.embedders import load_embedder
from cluster.models.embedders.base import Purpose

NOISES = 4096
NOISE_LENGTH = 0.3  # beside a sum of two unit vectors


class DerivedVectors:
    """Stands in for the model while loading: the sum of the real vectors of a record's sentences, and noise."""

    def __init__(self, workload: Workload, work: Path) -> None:
        model = load_embedder("minilm")
        self.info = model.info
        self.batch_size, self.concurrency = 1024, 1
        texts = [f"{sentence.speaker}: {sentence.text}" for sentence in workload.sentences]
        if not (file := work / f"sentences-{zlib.crc32(''.join(texts).encode()):x}.npy").exists():
            np.save(file, asyncio.run(model.embed(texts, "passage")))
        self._sentences = np.load(file)
        self._numbers = workload.sentence_numbers()
        width = self._sentences.shape[1]
        self._noises = (
            np.random.default_rng(0).normal(0, NOISE_LENGTH / width**0.5, (NOISES, width)).astype(np.float32)
        )

    async def embed(self, texts: Sequence[str], purpose: Purpose) -> NDArray[np.float32]:
        vectors = self._sentences[np.array([self._numbers[text] for text in texts])].sum(axis=1)
        vectors += self._noises[[zlib.crc32(text.encode()) % NOISES for text in texts]]
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
