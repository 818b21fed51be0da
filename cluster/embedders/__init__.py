"""Embedding models, loaded by the name that the operator gives."""

import os

from cluster.embedders.base import Embedder
from schemas.settings import NO_EMBEDDING, Settings


def load_embedder(name: str) -> Embedder:
    """Load a preset, by its short or its hub name, or the model in a folder. Raises `SetupError`."""
    # Both libraries read these when they are imported, and report usage otherwise.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from cluster.embedders.model_files import find_model_files
    from cluster.embedders.onnx import OnnxEmbedder

    return OnnxEmbedder(name, find_model_files(name))


def load_embedders(settings: Settings) -> list[Embedder]:
    """The models that the settings list, the default first."""
    return [] if settings.embedding == NO_EMBEDDING else [load_embedder(settings.embedding)]
