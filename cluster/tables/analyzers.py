"""Users' analyzers, kept in the store so that a scope can be searched whatever a process's settings say."""

import asyncio

import pyarrow as pa

from cluster.store import Store, scan
from retrieval.analysis import RELEASED, Definition, is_known, load_analyzer
from schemas.errors import ScopefuseError
from schemas.settings.root import Settings
from schemas.storage import tables


def publish_analyzer(store: Store, settings: Settings) -> str:
    """Return the version of the settings' analyzer, once scopes can name it."""
    return publish_definition(store, settings.analyzer, Definition.of(settings.analyzers[settings.analyzer]))


def publish_definition(store: Store, name: str, definition: Definition) -> str:
    version = definition.define()

    def attempt() -> None:
        snapshot = store.analyzers.latest()
        if version not in analyzer_names(store):
            row = {"version": version, "name": name, "body": definition.encode()}
            store.analyzers.append(pa.Table.from_pylist([row], tables.ANALYZERS), snapshot)

    if version != definition.base:
        store.analyzers.committing(attempt)
    return version


def analyzer_names(store: Store) -> dict[str, str]:
    """By version, what each was first called."""
    return {version: version.partition("-")[0] for version in RELEASED} | _by_version(store, "name")


def publish_upgrade(store: Store, version: str) -> str:
    """Returns the version that succeeds an outdated one, with its user's words."""
    body = _by_version(store, "body").get(version)
    definition = Definition.decode(body) if body else Definition(version, {}, [])
    return publish_definition(store, analyzer_names(store)[version], definition.upgraded())


def learn_analyzer(store: Store, version: str) -> None:
    """Make `load_analyzer` know the version. Blocks."""
    if not is_known(version) and (body := _by_version(store, "body").get(version)):
        Definition.decode(body).define()
        load_dictionary(version)
    if not is_known(version):
        raise ScopefuseError(
            "internal_error", f"the scope's analyzer {version!r} is unknown; upgrade scopefuse"
        )


async def learn_analyzer_in_thread(store: Store, version: str) -> None:
    if not is_known(version):
        await asyncio.to_thread(learn_analyzer, store, version)


def load_dictionary(version: str) -> None:
    """Otherwise the first Chinese text waits a second for it."""
    load_analyzer(version).tokens("数据")


def load_default_dictionary(settings: Settings) -> None:
    load_dictionary(Definition.of(settings.analyzers[settings.analyzer]).define())


def _by_version(store: Store, column: str) -> dict[str, str]:
    table = store.analyzers
    pieces = table.read_latest(lambda kept: list(scan(kept, ["version", column])))
    return {row["version"]: row[column] for rows in pieces for row in rows.to_pylist()}
