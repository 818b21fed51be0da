"""The example's graph and the manual's code, each run as a program of its own."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import on_a_port

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples/langgraph_memory.py"
ASKING_AGAIN = f"""
import asyncio, runpy, sys
from scopefuse import AsyncClient
globals().update(runpy.run_path({str(EXAMPLE)!r}))
builder = StateGraph(Turn).add_node(respond).add_edge(START, "respond")
graph = builder.compile(store=ScopefuseStore(AsyncClient(sys.argv[1])))
print(asyncio.run(graph.ainvoke(dict(user="mei", message="Where do I like to sit?")))["reply"])
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout


def test_a_graph_remembers_across_a_restart_of_the_server_and_the_program(tmp_path, minilm):
    with on_a_port(tmp_path, [minilm]) as api:
        replies = re.findall("^  (.*)", python(EXAMPLE, api.url), re.MULTILINE)
    assert replies[2:] == ["You told me: I am allergic to peanuts.", "You have told me nothing."]
    with on_a_port(tmp_path, [minilm]) as api:
        assert python("-c", ASKING_AGAIN, api.url) == "You told me: I always book an aisle seat.\n"


@pytest.mark.slow
def test_the_manuals_code_prints_what_it_shows(server):
    code, shown = re.findall(
        r"```(?:python|text)\n(.*?)```", (ROOT / "docs/langgraph.md").read_text(), re.DOTALL
    )
    assert python("-c", code.replace("http://127.0.0.1:8000", server[1].url)) == shown
