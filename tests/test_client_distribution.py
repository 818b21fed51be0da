"""scopefuse-client, installed by itself outside the checkout."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support import on_a_port

ROOT = Path(__file__).parents[1]


def output(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_both_distributions_agree():
    full, light = (
        tomllib.loads((f / "pyproject.toml").read_text())["project"] for f in (ROOT, ROOT / "client")
    )
    assert (light["version"], light["requires-python"]) == (full["version"], full["requires-python"])
    assert set(light["dependencies"]) <= set(full["dependencies"])
    adapters = {
        name: own for name, own in full["optional-dependencies"].items() if name not in ("dev", "torch")
    }
    assert light["optional-dependencies"] == adapters


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_is_light_and_runs_the_tutorial(tmp_path, minilm, source):
    if source == "wheel":  # which is built from the source distribution
        output(sys.executable, "-m", "build", "--outdir", "dist", ROOT / "client", cwd=tmp_path)
        (requirement,) = tmp_path.glob("dist/*.whl")
    else:
        requirement = f"git+{ROOT.as_uri()}#subdirectory=client"
    output(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    python = tmp_path / "env/bin/python"
    install = ["install", "--constraint", ROOT / "constraints.txt", requirement]
    output(sys.executable, "-m", "pip", "--python", python, *install, cwd=tmp_path)
    assert sum(file.stat().st_size for file in tmp_path.glob("env/lib/**/*")) < 20_000_000

    tutorial = (ROOT / "docs/tutorial.md").read_text()
    steps = re.findall(r"```python\n(.*?)```\s+```text\n(.*?)```", tutorial, re.DOTALL)
    assert len(steps) == 3
    with on_a_port(tmp_path / "store", [minilm]) as api:
        for code, printed in steps:
            assert (
                output(python, "-c", code.replace("http://localhost:8000", api.url), cwd=tmp_path) == printed
            )
