"""Writing scopes to a file, each as of one moment."""

import hashlib
import os
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from cluster.keys import Keyring
from cluster.store import Moved, Shard, Snapshot, has_hash, scan, scope_hash
from cluster.store.erasures import COLUMNS, Erasures, of_scopes
from jobs.archive.lines import FORMAT, VERSION, encoded, line_of
from jobs.job import Job
from jobs.outputs import require_new_file
from jobs.scopes import records_by_shard
from schemas import tables
from schemas.fields import format_time

ROWS_AT_ONCE = 512


def export(job: Job, only: Collection[str], out: Path) -> dict[str, Any]:
    """No ids mean every scope, and the keys. The file appears only when it is whole."""
    require_new_file(out)
    store = job.tools.store
    shards = [shard for shard, _ in records_by_shard(job, only)] if only else store.logs()
    job.begin("Exporting", None)
    with NamedTemporaryFile(dir=out.parent, prefix=f".{out.name}-") as file:
        now = format_time(datetime.now(UTC))
        file.write(encoded({"type": "header", "format": FORMAT, "version": VERSION, "exported_at": now}))
        analyzers: set[str] = set()
        scopes = sum(_write_shard(job, shard, only, file, analyzers) for shard in shards)
        for row in store.analyzers.reading(store.analyzers.latest(), Snapshot.to_table).to_pylist():
            if row["version"] in analyzers:
                file.write(
                    encoded({"type": "analyzer", "definition": orjson.Fragment(row.pop("body")), **row})
                )
        keys = [] if only else Keyring(store).listed()
        file.writelines(
            encoded({"type": "key", "id": key.id, "seq": key.seq, "record": key.record}) for key in keys
        )
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        file.write(encoded({"type": "end", "sha256": digest}))
        file.flush()
        os.fsync(file.fileno())
        out.hardlink_to(file.name)
    return {"scopes": scopes, "keys": len(keys), "bytes": out.stat().st_size, "out": str(out)}


def _write_shard(job: Job, shard: Shard, only: Collection[str], file: IO[bytes], analyzers: set[str]) -> int:
    start, moved_before = file.tell(), shard.survey.moved

    def write(snapshot: Snapshot) -> int:
        file.seek(start)
        file.truncate()
        erasures, scopes = Erasures(), set()
        wanted = shard.without_leftovers(snapshot)
        if only:
            if not shard.survey.moved.isdisjoint(set(hashes := list(map(scope_hash, only))) - moved_before):
                raise Moved
            wanted += f" AND {has_hash(hashes)}"
        for rows in scan(snapshot, [*COLUMNS, "entry"], f"entry = '{tables.ERASURE_ENTRY}'"):
            erasures.note(rows)
        # The newest fragments first: they are the small ones that upkeep will soon replace.
        for fragment in reversed(snapshot.get_fragments()):
            for batch in snapshot.scanner(
                fragments=[fragment], filter=wanted, batch_size=ROWS_AT_ONCE
            ).to_batches():
                rows = pa.Table.from_batches([batch])
                rows = rows.filter(~erasures.void(rows)).filter(pc.field("entry") != tables.ERASURE_ENTRY)
                for row in (of_scopes(rows, only) if only else rows).to_pylist():
                    file.write(line_of(row))
                    scopes.add(row["scope_id"])
                    analyzers.add(row["analyzer"] or "")
                    if row["entry"] == tables.SCOPE_ENTRY:
                        analyzers.add(orjson.loads(row["body"])["analyzer"])
                job.advance(len(rows))
        return len(scopes)

    scopes = shard.reading(shard.latest(), write)
    if shard.damaged_versions:
        job.fail("its newest version is damaged, so the one before was exported", shard=shard.name)
    return scopes
