"""Results go to standard output, notes and errors to standard error."""

import json
import re
from collections.abc import Iterable

import click

# Control characters, and the marks that reorder the text after them.
UNSAFE_IN_A_TERMINAL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Escape the characters that a terminal would obey instead of showing."""
    return UNSAFE_IN_A_TERMINAL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def print_stderr(remark: str) -> None:
    click.echo(printable(remark).replace("\n", " "), err=True)


def print_json(value: object) -> None:
    """Writes UTF-8, whatever the locale."""
    click.echo(json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace"))


def print_table(titles: list[str], rows: Iterable[Iterable[object]]) -> None:
    """Prints nothing if there are no rows."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(title, overflow="fold") for title in titles), box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*(Text("" if cell is None else printable(str(cell))) for cell in row))
    if table.rows:
        Console().print("", table)


def plural(count: int, noun: str, several: str = "") -> str:
    return f"{count:,} {noun if count == 1 else several or noun + 's'}"


def with_clauses(sentence: str, *clauses: tuple[str, int, str]) -> str:
    """Append each clause (a template, a count and its noun) whose count is not 0."""
    return ", ".join(
        [sentence, *(words.format(plural(count, noun)) for words, count, noun in clauses if count)]
    )
