"""Who can reach a server that asks for no keys: this machine's programs, and no web page."""

import functools
from urllib.parse import urlsplit

from cluster.ray_runtime.ports import is_loopback
from cluster.ray_runtime.proxies import is_behind_open_haproxy
from schemas.errors import ScopefuseError, SetupError
from schemas.settings.root import Settings


def require_safe_exposure(settings: Settings, host: str | None) -> None:
    """`host` is the address that the server listens on; None is every address."""
    if settings.auth or settings.allow_open_access:
        return
    if is_behind_open_haproxy():
        where = "behind HAProxy, which listens on every interface,"
    elif host is None or not is_loopback(host):
        where = f"on {host or 'every interface'}"
    else:
        return
    raise SetupError(
        f"serving {where} would open every scope to the network; "
        "ask for keys with --auth, use a loopback address, or set allow_open_access"
    )


@functools.lru_cache(maxsize=64)
def _names_loopback(host_header: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


def refuse_web_pages(settings: Settings, host: str, origin: str | None) -> None:
    # A page can point a name of its own at 127.0.0.1, but cannot forge the Host header.
    if not settings.allow_open_access and not _names_loopback(host):
        raise ScopefuseError("forbidden", f"the Host {host!r} is not a loopback address")
    if origin is not None and origin.partition("://")[2] != host:
        raise ScopefuseError("forbidden", f"requests from the web page at {origin!r} are not accepted")
