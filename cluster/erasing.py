"""Erasing. It is acknowledged once its tombstone is in two tables."""

import asyncio
import functools

from cluster.engine import Engine
from cluster.fairness.threads import READING
from cluster.writes import erasing
from schemas.tombstones import Tombstone


async def erase_artifact(engine: Engine, scope_id: str, family: str, artifact_id: str) -> None:
    edit = functools.partial(erasing.erase_artifact, family, artifact_id)
    await _copy(engine, await engine.writer.write(scope_id, edit))


async def erase_scope(engine: Engine, scope_id: str) -> None:
    await engine.catalogs.existing(scope_id)
    # The keys first: after a crash between the two, the caller can ask again.
    await READING.run(scope_id, engine.keyring.leave_out, scope_id)
    await _copy(engine, await engine.writer.write(scope_id, erasing.erase_scope))


async def _copy(engine: Engine, tombstone: Tombstone) -> None:
    # Shielded, since others wait for the same commit.
    await asyncio.shield(asyncio.wrap_future(engine.store.tombstones.add_soon(tombstone)))
