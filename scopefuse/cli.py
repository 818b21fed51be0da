"""The `scopefuse` command."""

import click

from scopefuse.commands.demo import demo
from scopefuse.commands.ingest import ingest
from scopefuse.commands.keys import keys
from scopefuse.commands.search import search
from scopefuse.commands.serve import serve
from scopefuse.failures import ReportingGroup


@click.group(
    "scopefuse",
    cls=ReportingGroup,
    commands=[demo, ingest, keys, search, serve],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="scopefuse")
def main() -> None:
    """Hybrid search over AI agents' memories.

    Exit status: 0 done, 1 failed, 2 wrong usage or input.
    """
