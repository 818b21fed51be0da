"""`scopefuse serve`."""

import signal
from contextlib import suppress

import click

from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import common_options
from scopefuse.cli.output import print_json


@main.command()
@click.option("--host", metavar="HOST", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", metavar="N", type=int, help="The port to listen on.  [default: 8000]")
@click.option("--address", metavar="HOST:PORT", help="Use this Ray cluster instead of starting one.")
@click.option("--auth", is_flag=True, default=None, help="Ask every caller for a key; see `scopefuse keys`.")
@common_options()
def serve(cli: Invocation) -> None:
    """Serve the HTTP API until Ctrl-C or SIGTERM.

    \b
      scopefuse serve --port 8080 --embedding none
    """
    # Being asked to stop is no failure, even before the server is ready.
    with suppress(KeyboardInterrupt):
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)

        from cluster.ray_runtime import wait_while_serving
        from serve_app.deploy.launch import running

        with running(cli.settings) as url:
            console = f"{url}/console"
            if cli.as_json:
                print_json({"url": url, "console": console, "data": cli.settings.data})
            else:
                click.echo(f"scopefuse is ready at {url}, serving {cli.settings.data}. Ctrl-C stops it.")
                click.echo(f"Its console is at {console}")
            wait_while_serving()
