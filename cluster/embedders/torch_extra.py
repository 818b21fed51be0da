"""The way in to sentence-transformers, which only the `torch` extra installs."""

import importlib
import os
import re
from pathlib import Path
from types import ModuleType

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
