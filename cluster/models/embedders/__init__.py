"""Embedding models, loaded as the settings describe them."""

import os
from pathlib import Path

from cluster.models.embedders.base import Embedder
from cluster.models.embedders.model_files import MINILM_NAMES, find_model_files
from cluster.models.embedders.prefixes import with_prefixes
from cluster.models.embedders.pytorch import PyTorchEmbedder, has_pytorch_weights
from schemas.errors import SetupError
from schemas.settings.models import PRESETS, EmbeddingSettings
from schemas.settings.root import Settings

ONNX_THREADS = 2  # for queries, and as many again for passages


def load_embedder(
    name: str, settings: EmbeddingSettings | None = None, threads: int = ONNX_THREADS
) -> Embedder:
    """Without settings, `name` is a preset, a hub name or a folder. Contacts no endpoint. Raises `SetupError`."""
    settings = settings or EmbeddingSettings(model=name)
    if settings.url:
        from cluster.models.embedders.remote import RemoteEmbedder

        return with_prefixes(RemoteEmbedder(name, settings), settings, {})
    # Both libraries read these when they are imported, and report usage otherwise.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    if _runs_on_onnx(settings.model):
        from cluster.models.embedders.onnx import OnnxEmbedder

        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # texts come one by one, on our own threads
        onnx = OnnxEmbedder(name, find_model_files(settings.model), threads)
        return with_prefixes(onnx, settings, onnx.prompts)
    embedder = PyTorchEmbedder(name, settings.model)
    return with_prefixes(embedder, settings, embedder.prompts)


def load_embedders(settings: Settings, threads: int = ONNX_THREADS) -> list[Embedder]:
    """The models that the settings list, the default first."""
    by_id: dict[str, Embedder] = {}
    for name, model_settings in settings.embedding_models().items():
        embedder = load_embedder(name, model_settings, threads)
        # Merging the two could mix the vectors of endpoints that use one name for different models.
        if twin := by_id.get(embedder.info.id):
            raise SetupError(f"the embedding models {twin.info.name!r} and {name!r} are the same; keep one")
        by_id[embedder.info.id] = embedder
    return list(by_id.values())


def can_use_a_gpu(settings: EmbeddingSettings) -> bool:
    return not (settings.url or _runs_on_onnx(settings.model))


def _runs_on_onnx(model: str) -> bool:
    if model in PRESETS or not Path(model).is_dir():
        return model in MINILM_NAMES
    return not has_pytorch_weights(Path(model))
