"""The replay job."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson

from jobs.replay.cases import Cases
from jobs.replay.comparison import Comparison
from jobs.replay.report import report_html
from jobs.replay.running import Run, Trial, run_cases
from jobs.replay.trec import trec_lines
from jobs.runtime.checkpoint import Checkpoint
from jobs.runtime.job import Job
from schemas.api.search import DEFAULT_LIMIT
from schemas.errors import ScopefuseError
from schemas.families import Mode

# No profile's name holds an @.
SERVED = "@served"
DEFAULT = "@default"
CURRENT_MODEL = "@current"
UNFINISHED = ".replay-"


def replay(
    job: Job,
    cases: Cases,
    profiles: Sequence[str | None],
    mode: Mode | None,
    limit: int | None,
    embedding: str | None,
    out: Path,
) -> dict[str, Any]:
    """Returns what `metrics.json` holds, less the scopes."""
    runs = [Run(name or DEFAULT, name, embedding) for name in dict.fromkeys(profiles or [None])]
    if embedding:
        runs = [Run(run.name + CURRENT_MODEL, run.profile) for run in runs] + runs
    names = [SERVED] * cases.are_logged + [run.name for run in runs]
    comparison = Comparison(names, limit or DEFAULT_LIMIT)
    skipped = labels_without_record = 0

    out.mkdir(parents=True, exist_ok=True)
    for left_by_a_kill in out.glob(f"{UNFINISHED}*"):
        shutil.rmtree(left_by_a_kill, ignore_errors=True)
    # A run that fails or is killed must not leave half of its files among those of the one before.
    with (
        Checkpoint(out / ".checkpoint") as checkpoint,
        TemporaryDirectory(prefix=UNFINISHED, dir=out) as unfinished,
        ExitStack() as opened,
    ):
        files = {
            name: opened.enter_context(Path(unfinished, f"{name}.trec").open("w", encoding="utf-8"))
            for name in names
        }
        for case, outcome in run_cases(job, cases, Trial(tuple(runs), mode, limit, {}), checkpoint):
            if not outcome.rankings:
                skipped += 1
                continue
            served = [case.past.served[:limit]] if case.past else []
            rankings = served + outcome.rankings
            comparison.add(case, rankings, [()] * len(served) + outcome.degraded)
            labels_without_record += outcome.labels_without_record
            for (name, file), ranked in zip(files.items(), rankings, strict=True):
                file.writelines(trec_lines(case.id, ranked, name, outcome.names))
        if not comparison.queries:
            reason = (
                f"{job.progress.failures} failed, and the tokens or vectors of {skipped} have been dropped"
            )
            raise ScopefuseError("replay_failed", f"no query could be replayed: {reason}", status=500)

        figures = comparison.figures() | {
            "source": "query log" if cases.are_logged else "labelled set",
            "embedding": embedding,
            "failed": job.progress.failures,
            "skipped": skipped,
            "labels_without_query": cases.labels_without_query,
            "labels_without_record": labels_without_record,
        }
        Path(unfinished, "metrics.json").write_bytes(orjson.dumps(figures, option=orjson.OPT_INDENT_2))
        Path(unfinished, "report.html").write_text(report_html(job.store, comparison, figures), "utf-8")
        opened.close()
        for finished in Path(unfinished).iterdir():
            finished.replace(out / finished.name)
    shown = {name: value for name, value in figures.items() if name != "scopes"}
    return shown | {"out": str(out), "resumed": checkpoint.reused}
