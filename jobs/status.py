"""What a store's scopes are searched with, and what its jobs are doing."""

from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from cluster.maintenance.purge import DEADLINE_SECONDS, pending_erasures, times_of
from cluster.maintenance.reconciler import tombstone_problems
from cluster.maintenance.vector_indexing import damage_of
from cluster.store import LogTable, Store, scan
from cluster.store.cleaning import old_versions
from cluster.tables.analyzers import analyzer_names
from cluster.tables.job_records import read_jobs
from retrieval.analysis import is_outdated
from schemas.errors import ScopefuseError
from schemas.fields import seconds_since
from schemas.storage.tables import ERASURE_ENTRY

IN_USE = "in use"
PREVIOUS = "previous"
UPGRADE = "scopefuse retokenize --upgrade"
MOST_NAMED = 100  # scopes with an outdated analyzer


def status(store: Store) -> dict[str, Any]:
    names = analyzer_names(store)
    analyzers: Counter[tuple[object, ...]] = Counter()
    models: Counter[tuple[object, ...]] = Counter()
    scopes = huge = without_model = fragments = 0
    problems, erased_at = tombstone_problems(store), []
    outdated: list[str] = []
    if failure := store.write_failure():
        problems["store"] = f"it takes no writes: {failure.reason}"

    def unreadable(table: LogTable, error: ScopefuseError) -> None:
        problems[table.name] = f"unreadable: {error.__cause__ or error}"

    for table, records in store.records_by_table(unreadable=unreadable):
        try:
            erased_at += times_of(pending_erasures(table)) or _times_in_old_versions(table)
            fragments += len(table.latest().fragment_ids())
            for record in records.values():
                if record.table and (damage := damage_of(store, record, thorough=False)):
                    problems[record.table["name"]] = f"{damage}; upkeep or `scopefuse compact` makes another"
        except ScopefuseError as error:
            unreadable(table, error)
            continue
        if table.damaged_versions:
            problems[table.name] = "its newest version is damaged; it is read-only until `scopefuse compact`"
        outdated += [scope_id for scope_id, record in records.items() if is_outdated(record.analyzer)]
        for record in records.values():
            scopes += 1
            huge += table.is_dedicated
            states = {record.analyzer: IN_USE} | dict.fromkeys(record.previous_analyzers, PREVIOUS)
            analyzers.update((names.get(version), version, state) for version, state in states.items())
            if record.model:
                models[record.model_name, record.model, record.width, IN_USE] += 1
            without_model += record.model is None
            for id_, other in record.other_models.items():
                models[other["name"], id_, other["width"], other["state"]] += 1
    return {
        "shards": store.shard_count,
        "fragments": fragments,
        "problems": problems,
        "erasures": _erasures(erased_at),
        "scopes": scopes,
        "huge_scopes": huge,
        "scopes_without_model": without_model,
        "analyzers": _counted(analyzers, "name", "version", "state"),
        "outdated_analyzers": {
            "scopes": len(outdated),
            "ids": sorted(outdated)[:MOST_NAMED],
            "command": UPGRADE,
        },
        "models": _counted(models, "name", "id", "width", "state"),
        "jobs": [asdict(job) | {"state": job.apparent_state} for job in read_jobs(store).values()],
    }


def _times_in_old_versions(table: LogTable) -> list[str]:
    """A purge's last step removes the versions in which the erasures still have names."""
    with suppress(ScopefuseError), table.failing_clearly():  # they are being removed
        for oldest in map(table.checkout, old_versions(table)[:1]):
            named = f"entry = '{ERASURE_ENTRY}' AND body IS NOT NULL"
            pieces = () if oldest is None else scan(oldest, ["body"], named)
            return [time for rows in pieces for time in times_of(rows)]
    return []


def _erasures(times: list[str]) -> dict[str, Any]:
    """Those whose bytes are not gone yet."""
    ages = list(map(seconds_since, times))
    overdue = sum(age > DEADLINE_SECONDS for age in ages)
    return {"pending": len(ages), "overdue": overdue, "oldest_seconds": round(max(ages)) if ages else None}


def _counted(counts: Counter[tuple[object, ...]], *fields: str) -> list[dict[str, object]]:
    return [dict(zip(fields, values, strict=True), scopes=count) for values, count in counts.most_common()]
