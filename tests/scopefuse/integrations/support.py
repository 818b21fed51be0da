import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.mark.slow
class OnTheCluster:
    """Put before a suite, to run it against Ray Serve."""

    @pytest.fixture
    def url(self, server):
        return server[1].url


def run_example(name, url):
    command = [sys.executable, EXAMPLES / f"{name}.py", url]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout
