"""A command reaches a store directly or through a server. Each backend is imported only when it is used."""

from contextlib import aclosing

from schemas.settings.root import Settings
from scopefuse.cli.backends.base import Backend


def open_backend(settings: Settings, url: str | None = None, token: str | None = None) -> "aclosing[Backend]":
    if url is None:
        from scopefuse.cli.backends.local import LocalBackend

        return aclosing(LocalBackend(settings))
    from scopefuse.cli.backends.remote import RemoteBackend

    return aclosing(RemoteBackend(url, token))
