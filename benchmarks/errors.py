"""The failure that voids a run."""

import click


class BenchmarkError(click.ClickException):
    """The figures could not be trusted, so the command prints this message instead and exits with 1."""
