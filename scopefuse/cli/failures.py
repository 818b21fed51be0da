"""Ending a failed command with one line, an exit status and, under --json, the error envelope."""

import io
import itertools
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from schemas.errors import ScopefuseError, SetupError
from scopefuse.cli.output import print_json, print_stderr

FAILED = 1
WRONG_INPUT = 2


class ReportingGroup(click.Group):
    def main(self, args: Sequence[str] | None = None, *more: Any, **options: Any) -> NoReturn:
        args = sys.argv[1:] if args is None else args
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # not every terminal's encoding has Chinese
        try:
            sys.exit(super().main(args, *more, **{**options, "standalone_mode": False}))
        except click.exceptions.NoArgsIsHelpError as request_for_help:
            request_for_help.show()
            sys.exit(WRONG_INPUT)
        except Exception as error:
            if sys.flags.dev_mode:
                raise
            failure = _as_failure(error)
        print_stderr(f"error: {failure}")
        # Read from the arguments themselves, since parsing them may be what failed.
        if "--json" in itertools.takewhile(lambda argument: argument != "--", args):
            print_json(failure.envelope())
        sys.exit(WRONG_INPUT if failure.status < 500 else FAILED)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            raise click.Abort from None  # click would print an empty line first


def _as_failure(error: Exception) -> ScopefuseError:
    match error:
        case ScopefuseError(code="store_unavailable") if error.__cause__:
            return ScopefuseError(error.code, f"{error} ({str(error.__cause__).splitlines()[0]})")
        case ScopefuseError():
            return error
        case click.UsageError():
            command = error.ctx.command_path if error.ctx else "scopefuse"
            return ScopefuseError("invalid_request", f"{error.format_message()} See `{command} --help`.")
        case click.Abort():
            return ScopefuseError("interrupted", "interrupted", status=500)
        case SetupError() | OSError():
            return ScopefuseError("setup_failed", str(error), status=500)
    message = f"unexpected {type(error).__name__}: {error} (PYTHONDEVMODE=1 shows the traceback)"
    return ScopefuseError("internal_error", message)
