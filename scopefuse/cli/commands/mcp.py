"""`scopefuse mcp`."""

from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import common_options, scope_option, server_options


@main.command()
@scope_option("The only scope that the tools can reach.", required=True)
@common_options()
@server_options
def mcp(cli: Invocation, scope: str, url: str | None, token: str | None) -> None:
    """Give an agent tools to search, list, remember, update and forget, over MCP on standard input and output.

    \b
      scopefuse mcp --scope assistant --data ~/memories
      scopefuse mcp --scope assistant --url http://127.0.0.1:8000

    A server also speaks MCP over HTTP, at /v1/scopes/SCOPE/mcp.
    """
    import asyncio
    from contextlib import aclosing

    from scopefuse.cli.backends.local import lasting_backend
    from scopefuse.cli.backends.remote import RemoteBackend
    from serve_app.mcp.server import serve_stdio
    from serve_app.mcp.tools import Tools

    cli.check_destination(url)
    settings = cli.settings

    async def serve() -> None:
        async with (
            lasting_backend(settings) if url is None else aclosing(RemoteBackend(url, token)) as server
        ):
            await serve_stdio(Tools(server.call, scope))

    asyncio.run(serve())
