import subprocess
import sys
from pathlib import Path

import pytest

from cluster.models.embedders import load_embedder
from cluster.models.rerankers import load_reranker
from schemas.errors import SetupError
from schemas.settings.root import Settings


@pytest.fixture(autouse=True)
def without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)


def load_cross_encoder(name):
    return load_reranker(Settings(reranker=name))


@pytest.mark.parametrize(
    ("load", "name"),
    [(load_embedder, "multilingual"), (load_embedder, "owner/model"), (load_cross_encoder, "owner/model")],
)
def test_one_line_says_what_to_install(load, name):
    with pytest.raises(SetupError, match=rf"\A.*{name}.*pip install 'scopefuse\[torch\]'.*\Z"):
        load(name)


def test_a_folder_with_pytorch_weights_needs_the_extra(tmp_path):
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(SetupError, match="needs PyTorch"):
        load_embedder(str(tmp_path))


@pytest.mark.parametrize("load", [load_embedder, load_cross_encoder])
@pytest.mark.parametrize("name", ["multilingal", "./models/missing"])
def test_a_mistyped_name_is_not_blamed_on_the_extra(load, name):
    with pytest.raises(SetupError, match="OWNER/MODEL"):
        load(name)


def test_the_default_model_imports_no_pytorch():
    script = (
        "import sys; sys.modules.update(torch=None, sentence_transformers=None); "
        "import cluster.models.rerankers, cluster.models.embedders; cluster.models.embedders.load_embedder('minilm')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[3], check=True)
