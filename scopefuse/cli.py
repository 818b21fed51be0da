"""The `scopefuse` command."""

import click

from scopefuse.commands.backfill import backfill
from scopefuse.commands.compact import compact
from scopefuse.commands.demo import demo
from scopefuse.commands.erase import erase
from scopefuse.commands.export import export, restore
from scopefuse.commands.ingest import ingest
from scopefuse.commands.keys import keys
from scopefuse.commands.mcp import mcp
from scopefuse.commands.migrate import migrate
from scopefuse.commands.replay import replay, tune
from scopefuse.commands.retokenize import retokenize
from scopefuse.commands.search import search
from scopefuse.commands.serve import serve
from scopefuse.commands.status import status
from scopefuse.failures import ReportingGroup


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
