"""The command group. Each module here adds its commands with `@main.command()`, and needs listing nowhere.

A command imports what is slow only when it runs, so that `--help` is quick.
"""

import click

from scopefuse.cli.failures import ReportingGroup


@click.group("scopefuse", cls=ReportingGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="scopefuse")
def main() -> None:
    """Hybrid search over AI agents' memories.

    \b
      scopefuse demo
      scopefuse ingest notes.csv --scope team
      scopefuse search team "when can we deploy?"

    Exit status: 0 done, 1 failed, 2 wrong usage or input.
    """
