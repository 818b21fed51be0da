"""What the files around an ONNX model say of it: where its weights are, and how it is meant to be run."""

import json
import mmap
import re
from pathlib import Path
from typing import Any

DEFAULT_MAX_TOKENS = 256
NO_LIMIT = 10**6  # transformers writes 1e30 for a limit that it does not know
POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
# In protobuf, a tensor's entry with the key "location": then come the tag, length and bytes of its value.
LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])")


def external_data(graph: Path) -> list[Path]:
    """The files in which the graph keeps weights, under whatever names."""
    with graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        names = set()
        for end, varint in [(match.end(), match[1]) for match in LOCATION.finditer(content)]:
            length = sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(varint))
            names.add(content[end : end + length].decode(errors="replace"))
    return [graph.parent / name for name in sorted(names) if (graph.parent / name).is_file()]


def max_tokens(folder: Path) -> int:
    """tokenizer.json has no say: it keeps whatever cut was last in use when it was saved."""
    if trained_on := _read(folder / "sentence_bert_config.json").get("max_seq_length"):
        return int(trained_on)
    positions = _read(folder / "config.json").get("max_position_embeddings") or 0
    # RoBERTa's 514 positions hold 512 tokens.
    limits = _read(folder / "tokenizer_config.json").get("model_max_length") or 0, positions - positions % 8
    return min((int(limit) for limit in limits if 0 < limit < NO_LIMIT), default=DEFAULT_MAX_TOKENS)


def pooling(folder: Path) -> str:
    """As sentence-transformers names it, with `+` before each further step that changes the direction."""
    config = _read(folder / "1_Pooling/config.json")
    named = config.get("pooling_mode") or [mode for flag, mode in POOLING_FLAGS.items() if config.get(flag)]
    modes = [named] if isinstance(named, str) else named or ["mean"]
    modules = [module["type"].rpartition(".")[2] for module in _read(folder / "modules.json")]
    return "+".join(modes + [name for name in modules if name not in ("Transformer", "Pooling", "Normalize")])


def prompts(folder: Path) -> dict[str, str]:
    return _read(folder / "config_sentence_transformers.json").get("prompts") or {}


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}
