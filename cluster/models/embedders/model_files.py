"""Where a model's files are: in a folder, in the Hugging Face cache, or still to be downloaded."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from schemas.errors import SetupError

MINILM_REPO = "Xenova/all-MiniLM-L6-v2"
MINILM_NAMES = ("minilm", MINILM_REPO)
MINILM_COMMIT = "751bff37182d3f1213fa05d7196b954e230abad9"
MINILM_FINGERPRINT = "cdac830411c9500a"
TOKENIZER_FILE = "tokenizer.json"
QUANTIZED_FILE = "onnx/model_quantized.onnx"
WEIGHTS_FILES = (QUANTIZED_FILE, "model_quantized.onnx", "onnx/model.onnx", "model.onnx")  # best first
TEXT_ALONE = "use --embedding none for text search alone"
REMEDY = f"give --embedding a folder that holds {TOKENIZER_FILE} and {QUANTIZED_FILE}, or {TEXT_ALONE}"


class ModelFiles(NamedTuple):
    tokenizer: Path
    weights: Path


def fingerprint(files: Iterable[Path]) -> str:
    """Depends on the content alone, so that copies of a model are known to be the same model."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def find_model_files(name: str) -> ModelFiles:
    if name in MINILM_NAMES:
        return ModelFiles(_from_hub(TOKENIZER_FILE), _from_hub(QUANTIZED_FILE))
    try:
        return _from_folder(name)
    except OSError as error:
        raise model_error(f"cannot read the model folder {name!r}", error) from error


def model_error(problem: str, cause: BaseException | None = None) -> SetupError:
    reason = f" ({' '.join(str(cause).split())[:200]})" if cause else ""
    return SetupError(f"{problem}{reason}; {REMEDY}")


def _from_folder(name: str) -> ModelFiles:
    folder = Path(name)
    if not (folder / TOKENIZER_FILE).is_file():
        raise model_error(f"the model folder {name!r} has no {TOKENIZER_FILE}")
    for weights in WEIGHTS_FILES:
        if (folder / weights).is_file():
            return ModelFiles(folder / TOKENIZER_FILE, folder / weights)
    raise model_error(f"the model folder {name!r} has no ONNX model and no PyTorch weights")


def _from_hub(filename: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        # With a commit for its revision, a cached file is returned without asking the hub.
        return Path(hf_hub_download(MINILM_REPO, filename, revision=MINILM_COMMIT))
    except Exception as error:  # the hub's own errors, its HTTP client's, and the disk's
        raise model_error(f"cannot download {MINILM_REPO}", error.__cause__ or error) from error
