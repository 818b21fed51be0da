"""The HTTP application in this process, without Ray or a port, so that a store answers as a server would."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import aclosing, asynccontextmanager

import httpx

from cluster.engine import Engine
from cluster.maintenance.upkeep import Upkeep
from cluster.models.rerankers import load_reranker
from cluster.store import Store
from schemas.errors import ScopefuseError, SetupError
from schemas.families import Family
from schemas.settings.root import Settings
from schemas.storage.records import GIVEN_VECTORS
from scopefuse.cli.backends.remote import RemoteBackend
from scopefuse.cli.output import print_stderr
from serve_app.api import create_api
from serve_app.http.state import ServerState

logger = logging.getLogger("scopefuse")

WITHOUT_KEYS = {"auth": False}  # whoever starts this can read the store anyway


@asynccontextmanager
async def lasting_backend(settings: Settings) -> AsyncIterator[RemoteBackend]:
    """With a server's upkeep and query log."""
    settings = settings.model_copy(update=WITHOUT_KEYS)
    store = Store(settings.data, create_with_shards=settings.shards)
    engine = Engine.in_process(settings, store, reranker=load_reranker(settings))
    Upkeep(store, settings).start()
    async with _around(engine) as server:
        yield server
    if engine.query_log:
        await engine.query_log.flush()


@asynccontextmanager
async def brief_backend(
    settings: Settings, open_engine: Callable[[Settings], Awaitable[Engine]]
) -> AsyncIterator[RemoteBackend]:
    """For one command. What a server would write to its log and keep from the caller is raised instead."""
    failures: list[BaseException] = []

    def keep_failure(record: logging.LogRecord) -> bool:
        if failure := record.exc_info and record.exc_info[1]:
            failures.append(failure)
        return not failure

    # Its first read loads the scope, however large.
    limits = settings.limits.model_copy(update={"read_timeout": settings.limits.write_timeout})
    engine = await open_engine(
        settings.model_copy(update=WITHOUT_KEYS | {"query_log": None, "limits": limits})
    )
    logger.addFilter(keep_failure)
    try:
        async with _around(engine) as server:
            yield server
    except ScopefuseError as error:
        if failures and error.status >= 500:
            raise failures[-1] from failures[-1].__cause__
        raise
    finally:
        logger.removeFilter(keep_failure)


def _around(engine: Engine) -> "aclosing[RemoteBackend]":
    transport = httpx.ASGITransport(create_api(ServerState(engine)))
    return aclosing(RemoteBackend("http://localhost", None, transport))


async def engine_without_models(settings: Settings) -> Engine:
    return Engine.in_process(settings, Store(settings.data), with_models=False)


async def engine_for_adding(settings: Settings, embeds: bool) -> Engine:
    return Engine.in_process(settings, Store(settings.data, create_with_shards=settings.shards), embeds)


async def engine_for_searching(
    settings: Settings, scope_ids: Collection[str], family: Family, mode: str | None
) -> Engine:
    """Loads the models only for a search that needs them."""
    store, reranker = Store(settings.data), load_reranker(settings) if family.is_reranked else None
    engine = Engine.in_process(settings, store, False, reranker)
    if mode == "text" or not family.has_vectors:
        return engine
    if mode not in (None, "auto"):
        return Engine.in_process(settings, store, True, reranker)
    catalogs = [await engine.catalogs.if_existing(scope_id) for scope_id in scope_ids]
    if any(catalog and catalog.pin()[1].model not in (None, GIVEN_VECTORS) for catalog in catalogs):
        try:
            return Engine.in_process(settings, store, True, reranker)
        except SetupError as error:
            print_stderr(f"note: searching by text alone ({error})")
    return engine
