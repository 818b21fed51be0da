"""Searching for better weights on half of the labelled queries, and judging the winner on the other half."""

import hashlib
import re
from array import array
from collections.abc import Collection
from pathlib import Path
from typing import Any, get_args

import numpy as np
import yaml
from numpy.typing import NDArray

from jobs.replay.cases import Case, Cases
from jobs.replay.running import Run, Trial, run_cases
from jobs.runtime.checkpoint import Checkpoint
from jobs.runtime.job import Job
from jobs.runtime.outputs import require_new_file
from jobs.runtime.scopes import records_by_table
from retrieval.evaluation.fitting import as_settings, fit, weights_of
from retrieval.evaluation.metrics import ndcg_at
from retrieval.evaluation.significance import paired_gain
from schemas.api.search import DEFAULT_LIMIT, MethodName
from schemas.errors import invalid
from schemas.families import Mode
from schemas.settings.profiles import CONTEXTUAL, PROFILE_NAME, Profile, laid_over
from schemas.settings.root import Settings

FEWEST_QUERIES = 20  # in each half; the bootstrap is too sure of itself with fewer
WEIGHT_STEPS = 10
PULL = 10  # towards the present weights, so that a few labels change them little
MOST_FITTED = 20_000  # searches


def require_new(settings: Settings, name: str, out: Path) -> None:
    """Refuses a taken name or file before the work, which would otherwise be lost."""
    if not re.fullmatch(PROFILE_NAME, name) or name.lower() in map(str.lower, settings.profiles):
        raise invalid(["--name"], "must be a new profile's name: up to 64 letters, digits, `_`, `.` and `-`")
    require_new_file(out)


def present_profile(job: Job, only: Collection[str], cases: Cases) -> str:
    """The scopes' profile if they share one, or the deployment's. Without either, each route has its own."""
    shards = records_by_table(job, only) if only else ()
    names = {record.profile for _, records in shards for record in records.values()}
    shared = names.pop() if len(names) == 1 else None
    if shared and shared in job.settings.profiles:
        return shared
    name = job.settings.profile or cases.served_profile()
    return name if name and name in job.settings.profiles else CONTEXTUAL


def _candidates(base: str) -> list[dict[str, Any]]:
    """The profiles to try, as settings. Among equals the first wins, so even weights lead."""
    steps = sorted(range(WEIGHT_STEPS + 1), key=lambda step: abs(2 * step - WEIGHT_STEPS))
    return [
        {
            "extends": base,
            "fusion": method,
            "weights": {"lexical": step / WEIGHT_STEPS, "vector": (WEIGHT_STEPS - step) / WEIGHT_STEPS},
        }
        for step in steps
        for method in get_args(MethodName)
    ]


def _fitted(
    job: Job, cases: Cases, base: str, mode: Mode | None, limit: int | None, checkpoint: Checkpoint
) -> list[dict[str, Any]]:
    """The second stage's weights, fitted to the tuning half. Nothing if the profile has no such stage."""
    profile = job.settings.profiles[base]
    if not any(vars(profile.signals).values()):
        return []
    each = [case for case in cases.each if not _is_held_out(case)]
    trial = Trial((Run(base, base),), mode, limit, {}, wants_examples=True)
    outcomes = run_cases(
        job, cases._replace(each=each[-MOST_FITTED:], total=min(len(each), MOST_FITTED)), trial, checkpoint
    )
    if not (examples := [outcome.example for _, outcome in outcomes if outcome.example]):
        return []
    weights = fit(examples, weights_of(profile, job.settings.weights), PULL)
    return [{"extends": base, "fusion": "z_sum", **as_settings(weights)}]


def tune(
    job: Job, cases: Cases, base: str, mode: Mode | None, limit: int | None, name: str, out: Path
) -> dict[str, Any]:
    with Checkpoint(out.with_name(f".{out.name}.checkpoint")) as checkpoint:
        return _tune(job, cases, base, mode, limit, name, out, checkpoint) | {"resumed": checkpoint.reused}


def _tune(
    job: Job,
    cases: Cases,
    base: str,
    mode: Mode | None,
    limit: int | None,
    name: str,
    out: Path,
    checkpoint: Checkpoint,
) -> dict[str, Any]:
    each = [case for case in cases.each if case.labels]
    labelled = cases._replace(each=each, total=len(each))
    sections = [*_fitted(job, labelled, base, mode, limit, checkpoint), *_candidates(base)]
    parent = job.settings.profiles[base]
    profiles = {
        f"@{n}": laid_over(parent, Profile.model_validate(section)) for n, section in enumerate(sections)
    }
    trial = Trial(tuple(Run(profile, profile) for profile in [base, *profiles]), mode, limit, profiles)
    k = limit or DEFAULT_LIMIT
    halves = array("d"), array("d")
    labels_without_record = 0
    for case, outcome in run_cases(job, labelled, trial, checkpoint):
        labels_without_record += outcome.labels_without_record
        rankings = ([found[0] for found in ranked] for ranked in outcome.rankings)
        halves[_is_held_out(case)].extend(ndcg_at(k, ids, case.labels or {}) for ids in rankings)

    tuning, held_out = (np.reshape(half, (-1, len(trial.runs))) for half in halves)
    if min(len(tuning), len(held_out)) < FEWEST_QUERIES:
        counts = f"there are {len(tuning)} to tune on and {len(held_out)} to judge by"
        raise invalid([], f"too few labelled queries: {counts}, and each half needs {FEWEST_QUERIES}")
    best = 1 + int(tuning[:, 1:].mean(axis=0).argmax())
    gain = paired_gain(held_out[:, best] - held_out[:, 0])
    if is_written := gain.low > 0 and not job.progress.failures:
        with out.open("x", encoding="utf-8") as file:
            yaml.safe_dump(
                {"profiles": {name: sections[best - 1]}}, file, sort_keys=False, allow_unicode=True
            )
    return {
        "metric": f"ndcg@{k}",
        "candidates": len(sections),
        "winner": sections[best - 1],
        "tuning": _means(tuning, best),
        "held_out": _means(held_out, best),
        "gain": gain._asdict(),
        "written": str(out) if is_written else None,
        "labels_without_query": cases.labels_without_query,
        "labels_without_record": labels_without_record,
    }


def _means(half: NDArray[np.float64], best: int) -> dict[str, float]:
    return {"queries": len(half), "base": float(half[:, 0].mean()), "winner": float(half[:, best].mean())}


def _is_held_out(case: Case) -> bool:
    return is_held_out(case.request.query or (case.request.query_vector() or b"").hex())


def is_held_out(query: str) -> bool:
    """Splits by the text, so that a query that was asked twice cannot stand on both sides."""
    return hashlib.blake2b(" ".join(query.casefold().split()).encode()).digest()[0] % 2 == 1
