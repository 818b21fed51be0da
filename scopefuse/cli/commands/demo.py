"""`scopefuse demo`."""

import shlex
import signal
import socket
from contextlib import aclosing
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import common_options
from scopefuse.cli.output import print_json, print_stderr

if TYPE_CHECKING:
    from schemas.settings.root import Settings

LOOPBACK = "127.0.0.1"


@main.command()
@common_options(default_store="a temporary folder")
def demo(cli: Invocation) -> None:
    """Load a small sample, start the cluster, show some searches, and stop.

    \b
      scopefuse demo --embedding none
    """
    import asyncio

    from schemas.settings.root import load_settings
    from serve_app.deploy.launch import running

    data, embedding = cli.flags["data"], cli.flags["embedding"]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the temporary store is removed
    with TemporaryDirectory(prefix="scopefuse-demo-") as scratch:
        settings = load_settings(cli.config, data=scratch if data is None else data, embedding=embedding)
        private = {"host": LOOPBACK, "port": _free_port(), "address": None, "auth": False}
        settings = settings.model_copy(update=private)
        _load_sample(settings)
        print_stderr("Starting the cluster...")
        with running(settings) as url:
            print_stderr(f"Searching over HTTP at {url}")
            searches = asyncio.run(_run_searches(settings, url, show=not cli.as_json))
    if cli.as_json:
        print_json({"searches": searches})
    else:
        _suggest_next_steps(data, embedding)


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def _load_sample(settings: "Settings") -> None:
    from importlib.resources import as_file

    from jobs.ingest.rows import RowFormat
    from scopefuse.cli.loading import load_files
    from scopefuse.cli.tour import SAMPLE

    with as_file(SAMPLE) as sample:
        loaded = load_files([sample], settings, RowFormat())
    print_stderr(f"Loaded {loaded['rows']} English and Chinese memories into {loaded['scopes']} scopes.")


async def _run_searches(settings: "Settings", url: str, show: bool) -> list[dict[str, Any]]:
    from schemas.settings.root import NO_EMBEDDING
    from scopefuse.cli.backends.remote import RemoteBackend
    from scopefuse.cli.results import print_results, tell_if_degraded
    from scopefuse.cli.searching import search_memories
    from scopefuse.cli.tour import steps

    searches = []
    async with aclosing(RemoteBackend(url, None)) as server:
        for step in steps(with_vectors=settings.embedding != NO_EMBEDDING):
            found = await search_memories(server, step.scope_id, step.options())
            searches.append(step._asdict() | found)
            if show:
                click.secho(f"\n{step.point}", bold=True)
                tag = f", tag {step.tag}" if step.tag else ""
                click.echo(f'"{step.query}" in {step.scope_id}, mode {step.mode}{tag}')
                print_results(found["results"])
            tell_if_degraded(found)
    return searches


def _suggest_next_steps(data: str | None, embedding: str | None) -> None:
    from scopefuse.cli.tour import CODING, SAMPLE

    given = {"--data": data, "--embedding": embedding}
    flags = [word for flag, value in given.items() if value for word in (flag, value)]
    commands = [["search", CODING, "can we deploy on Friday?"], ["serve"]]
    if data is None:
        commands.insert(0, ["ingest", str(SAMPLE)])
    click.secho("\nThe cluster has stopped. To try next:", bold=True)
    for command in commands:
        click.echo(f"  {shlex.join(['scopefuse', *command, *flags])}")
