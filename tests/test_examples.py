"""The examples and the snippets of the README and the tutorial, run as their readers would."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.mock_models import mock_models
from tests.support import free_port

ROOT = Path(__file__).parents[1]
PROGRAMS = Path(os.environ.get("PROGRAMS_UNDER_TEST") or Path(sys.executable).parent)
"""Another environment's `bin` can be named, to try an installed wheel."""


def start(folder, *command, **variables):
    environment = os.environ | {
        "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
        "TMPDIR": str(folder),
        **variables,
    }
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def run(folder, *command, **variables):
    output, _ = (process := start(folder, *command, **variables)).communicate(timeout=600)
    assert process.returncode == 0, command
    return output


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("agent_memory", ["Mei: An aisle seat", "Mei: I am allergic"]),
        ("use_the_powercontext_sdk", ["Invoices close"]),
    ],
)
def test_a_program_finds_what_it_stored(server, folder, name, said):
    output = run(folder, sys.executable, ROOT / f"examples/{name}.py", server[1].url)
    assert re.search(".*".join(said), output, re.DOTALL), output


@pytest.mark.slow
def test_a_model_is_changed(tmp_path):
    with mock_models() as mock:
        listed = json.dumps({"other": mock.section("other")})
        output = run(
            tmp_path, "sh", ROOT / "examples/change_the_model.sh", "other", SCOPEFUSE_EMBEDDINGS=listed
        )
    assert re.search(r"other +remote-full-other +64 +in use +1\s", output) and "previous" not in output
    assert (tmp_path / "model-report/report.html").exists()


@pytest.mark.slow
def test_a_profile_is_chosen(tmp_path):
    assert "An aisle seat" in run(tmp_path, "sh", ROOT / "examples/choose_a_profile.sh")
    assert {path.name for path in (tmp_path / "profile-report").glob("*.trec")} == {
        "classic.trec",
        "contextual.trec",
    }


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_a_page_runs_as_written(tmp_path, page):
    """But for its port, and the commands that install it. A `text` block is the output of the block before."""
    port = str(free_port())
    blocks = re.findall(
        r"```(\w+)\n(.*?)```", (ROOT / page).read_text().replace(":8000", f":{port}"), re.DOTALL
    )
    server, output, ran = None, "", 0
    try:
        for language, code in blocks:
            if language == "text":
                assert code.split() == output.split()[-len(code.split()) :]
            elif code.startswith("scopefuse serve"):
                server = start(tmp_path, "sh", "-c", f"exec {code}", SCOPEFUSE_PORT=port, TMPDIR="/tmp")
                assert "is ready" in server.stdout.readline()
            elif not re.search("^(make|pip) ", code, re.MULTILINE):
                output = run(tmp_path, *{"sh": ["sh", "-ec"], "python": ["python", "-c"]}[language], code)
                assert '"error"' not in output
                ran += 1
    finally:
        if server:
            server.send_signal(signal.SIGTERM)
            server.communicate(timeout=60)
    assert (ran >= 2, server.returncode) == (True, 0)


def test_every_link_between_pages_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in (*ROOT.glob("*.md"), *ROOT.glob("[a-z]*/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, file, anchor)
