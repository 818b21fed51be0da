import subprocess
import sys

import click
import pytest
from click.testing import CliRunner
from rich.cells import cell_len

from scopefuse.cli import main
from scopefuse.cli.results import print_results

COMMANDS = [[name] for name in main.commands if name != "keys"] + [
    ["keys", name] for name in main.commands["keys"].commands
]


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_every_command_has_an_example_whose_flags_exist(words):
    command = main.commands[words[0]]
    command = command.commands[words[1]] if isinstance(command, click.Group) else command
    examples = [line.split() for line in command.help.splitlines() if f"scopefuse {' '.join(words)}" in line]
    assert examples
    flags = {flag for parameter in command.params for flag in parameter.opts}
    assert {word for example in examples for word in example if word.startswith("--")} <= flags


def test_help_loads_no_library_but_click():
    program = f"""if True:
        import contextlib, io, sys
        before = set(sys.modules)
        from scopefuse.cli import main
        for words in {COMMANDS}:
            with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
                main([*words, "--help"])
        print(*{{name.split(".")[0] for name in sys.modules.keys() - before}} - sys.stdlib_module_names)
    """
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert set(loaded.split()) == {"click", "schemas", "scopefuse"}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("mi", ["migrate"]), ("ingest --da", ["--date-format", "--data"]), ("search --mode v", ["vector"])],
)
def test_a_shell_can_complete_commands_flags_and_values(typed, offered):
    variables = {
        "_SCOPEFUSE_COMPLETE": "bash_complete",
        "COMP_WORDS": f"scopefuse {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert CliRunner().invoke(main, [], env=variables).stdout.split() == [f"plain,{word}" for word in offered]


def test_a_table_stays_aligned_with_chinese(capsys):
    scores = {"retrieval": 1, "channels": {"text": {}}}
    texts = ["数据库迁移安排在周五晚上。" * 6, "English, with 中文 in it", "short"]
    print_results(
        [
            {"artifact_id": "id", "family": "atomic-memory", "scores": scores, "content": {"text": text}}
            for text in texts
        ]
    )
    assert len({cell_len(line) for line in capsys.readouterr().out.splitlines()}) == 1
