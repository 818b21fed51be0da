"""The way in to sentence-transformers, which only the `torch` extra installs."""

import importlib
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from schemas.errors import SetupError

INSTALL = "install it with `pip install 'scopefuse[torch]'`"


def is_hub_name_or_folder(model: str) -> bool:
    """The library would guess an owner for any other name, and ask the hub about a mistyped folder."""
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", model)) or Path(model).is_dir()


def sentence_transformers(need: str, alternative: str = "") -> ModuleType:
    """Imported by name, so that type checks come out the same with the extra and without it."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module("sentence_transformers")
    except ModuleNotFoundError as error:
        raise SetupError(f"{need}: {INSTALL}{alternative}") from error


def max_tokens_of(model: Any) -> int:
    return int(min(model.max_seq_length or sys.maxsize, sys.maxsize))


def check_weights(model: Any) -> None:
    """transformers fills what a checkpoint lacks with random numbers, and only logs it. Raises `ValueError`."""
    network = model.transformers_model
    if network is None:
        return
    if any(name.startswith("AutoModel") for name in getattr(network.config, "auto_map", None) or ()):
        raise ValueError(
            "it needs the code that auto_map names in its config.json, which scopefuse never runs"
        )
    # The mark on a tensor that was read is private to transformers, so a model with none at all passes.
    is_read = {name: hasattr(tensor, "_is_hf_initialized") for name, tensor in network.named_parameters()}
    # Embeddings do not go through BERT's pooler.
    missing = [name for name in is_read if not (is_read[name] or name.startswith("pooler."))]
    if missing and any(is_read.values()):
        raise ValueError(f"its weights lack {missing[0]}")
