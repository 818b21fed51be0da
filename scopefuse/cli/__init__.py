"""The `scopefuse` command."""

import click

from scopefuse.cli.commands.backfill import backfill
from scopefuse.cli.commands.compact import compact
from scopefuse.cli.commands.demo import demo
from scopefuse.cli.commands.erase import erase
from scopefuse.cli.commands.export import export, restore
from scopefuse.cli.commands.ingest import ingest
from scopefuse.cli.commands.keys import keys
from scopefuse.cli.commands.mcp import mcp
from scopefuse.cli.commands.migrate import migrate
from scopefuse.cli.commands.replay import replay, tune
from scopefuse.cli.commands.retokenize import retokenize
from scopefuse.cli.commands.search import search
from scopefuse.cli.commands.serve import serve
from scopefuse.cli.commands.status import status
from scopefuse.cli.failures import ReportingGroup


@click.group(
    "scopefuse",
    cls=ReportingGroup,
    commands=[
        backfill,
        compact,
        demo,
        erase,
        export,
        ingest,
        keys,
        mcp,
        migrate,
        replay,
        restore,
        retokenize,
        search,
        serve,
        status,
        tune,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="scopefuse")
def main() -> None:
    """Hybrid search over AI agents' memories.

    \b
      scopefuse demo
      scopefuse ingest notes.csv --scope team
      scopefuse search team "when can we deploy?"

    Exit status: 0 done, 1 failed, 2 wrong usage or input.
    """
