"""A worker's share of a replay: running its queries through the serving pipeline, once for each run."""

import asyncio
import dataclasses
import functools
import importlib.metadata
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from cluster.catalog.catalogs import Catalogs
from cluster.catalog.history import records_by_seq
from cluster.channels.lexical import LexicalChannels
from cluster.channels.vector import VectorChannels
from cluster.models.embedders import can_use_a_gpu
from cluster.models.embedding import Embedders
from cluster.models.registry import Models
from cluster.models.rerankers import load_reranker
from cluster.search.outcome import SearchOutcome
from cluster.search.retriever import PinnedScope, Retriever
from cluster.search.searcher import Searcher
from cluster.tables.analyzers import load_dictionary
from jobs.replay.caching import CachedChannels, CachedEmbedder
from jobs.replay.cases import Case, Cases, Ranked
from jobs.replay.outcomes import Outcome, ScopeVersions
from jobs.runtime.checkpoint import Checkpoint, checkpoint_key
from jobs.runtime.job import Job
from jobs.runtime.packing import batched
from jobs.runtime.worker import Worker
from retrieval.analysis import CURRENT_VERSIONS
from retrieval.evaluation.fitting import Example
from retrieval.fusion import METHODS
from retrieval.merging import hit_key, split_hit_key
from retrieval.modes import best_mode
from retrieval.rescoring.selection import RescoredSelection
from schemas.api.search import SearchRequest
from schemas.errors import ScopefuseError, invalid
from schemas.families import FAMILIES, TYPES_BY_MODE, Mode
from schemas.fields import clock
from schemas.settings.profiles import Profile
from schemas.storage.records import GIVEN_VECTORS, ScopeRecord

CASES_AT_ONCE = 32  # they share calls to the channels, as served searches do
CACHE_BYTES = 256 * 2**20  # cases come scope by scope
TASK_SIZES = CASES_AT_ONCE, 512
# Up to here the work takes less time than starting Ray.
FEW_SEARCHES = 20_000
FEW_QUERIES_TO_EMBED = 2_000


class Run(NamedTuple):
    name: str
    profile: str | None
    """None stands for the profile that the search was served with, or else the scope's."""
    embedding: str | None = None
    """A model to use in place of the scope's."""


class Trial(NamedTuple):
    runs: tuple[Run, ...]
    mode: Mode | None
    limit: int | None
    profiles: dict[str, Profile]
    """Profiles to add to those of the settings."""
    wants_examples: bool = False


_Saved = list[Any]
"""In a checkpoint: the versions of the case's scopes, and its outcome."""


class _Outcomes(NamedTuple):
    each: list[Outcome]  # Ray is slow to send a bare list
    new: dict[int, list[str]]
    """By index, the cases that were run, each with the versions of its scopes."""


def run_cases(job: Job, cases: Cases, trial: Trial, checkpoint: Checkpoint) -> Iterator[tuple[Case, Outcome]]:
    """Runs every case that the checkpoint lacks. One that fails is reported to the job, and left out."""
    models = {} if trial.mode == "text" else job.settings.embedding_models()
    models |= dict(job.settings.embedding_named(run.embedding) for run in trial.runs if run.embedding)
    _runner(trial, job.driver)  # any download happens here, where its progress can be seen
    job.begin("Replaying queries", cases.total)
    job.report_to_store()
    embeds_many = bool(models) and cases.total > FEW_QUERIES_TO_EMBED
    is_large = embeds_many or cases.total * len(trial.runs) > FEW_SEARCHES
    job.scale_out(is_large, functools.partial(_prepare, trial), any(map(can_use_a_gpu, models.values())))
    size, of_trial = job.task_size(cases.total, *TASK_SIZES), _trial_key(job, trial)

    def tasks() -> Iterator[tuple[tuple[list[Case], list[bytes]], Callable[[Worker], _Outcomes]]]:
        for share in batched(cases.each, size):
            keys = [_case_key(of_trial, case, cases.default_now) for case in share]
            saved = list(map(checkpoint.get, keys))
            yield (share, keys), functools.partial(_run_share, share, saved, trial)

    for (share, keys), outcomes in job.map(tasks(), job.tasks_left(size)):
        checkpoint.reused += len(share) - len(outcomes.new)
        made = ((keys[index], versions, outcomes.each[index]) for index, versions in outcomes.new.items())
        checkpoint.add({key: [versions, one.as_json()] for key, versions, one in made if one.may_be_kept})
        for case, outcome in zip(share, outcomes.each, strict=True):
            if outcome.failure:
                job.fail(outcome.failure, scope=case.scope_id, query=case.id)
            else:
                yield case._replace(labels=outcome.labels), outcome
        job.advance(len(share))


def _trial_key(job: Job, trial: Trial) -> str:
    settings = job.settings.model_dump(mode="json", exclude={"address", "jobs"})
    profiles = {name: profile.model_dump(mode="json") for name, profile in trial.profiles.items()}
    options = list(map(list, trial.runs)), trial.mode, trial.limit, trial.wants_examples
    return checkpoint_key([importlib.metadata.version("scopefuse"), settings, profiles, options]).decode()


def _case_key(of_trial: str, case: Case, default_now: str | None) -> bytes:
    """A logged search's id stands for the rest of its request."""
    now = None if case.request.now == default_now else case.request.now
    return checkpoint_key(
        [of_trial, case.id, case.scope_id, case.family, case.request.query, now, case.labels]
    )


def _runner(trial: Trial, worker: Worker) -> "_Runner":
    return worker.kept(("runner", trial.runs), lambda: _Runner(trial, worker))


def _prepare(trial: Trial, worker: Worker) -> None:
    _runner(trial, worker)
    load_dictionary(CURRENT_VERSIONS["standard"])


def _run_share(cases: list[Case], saved: list[_Saved | None], trial: Trial, worker: Worker) -> _Outcomes:
    versions = worker.kept("versions", lambda: ScopeVersions(worker.store))
    outcomes, new = {}, {}
    for index, (case, earlier) in enumerate(zip(cases, saved, strict=True)):
        if earlier and earlier[0] == versions.of(case):
            outcomes[index] = Outcome.from_json(earlier[1])
        else:
            new[index] = versions.of(case)
    for indexes in batched(new, CASES_AT_ONCE):
        made = worker.wait_for(_runner(trial, worker).run([cases[index] for index in indexes]))
        outcomes.update(zip(indexes, made, strict=True))
    return _Outcomes([outcomes[index] for index in range(len(cases))], new)


def _labels_by_key(case: Case, scopes: list[PinnedScope], served: Ranked) -> tuple[dict[str, int], int]:
    """Also counts those without a record. A label names no scope, so it is for the best result or first holder."""
    best = {split_hit_key(key)[1]: key for key, _, _ in reversed(served)}
    labels, unknown = {}, 0
    for id_, grade in (case.labels or {}).items():
        holders = [n for n, scope in enumerate(scopes) if id_ in scope.catalog.heads.ids(case.family)]
        labels[best.get(id_) or hit_key(min(holders, default=0), id_)] = grade
        unknown += not holders
    return labels, unknown


async def _own_names(family: str, scopes: list[PinnedScope], keys: Iterable[str]) -> dict[str, str]:
    derived = [(number, id_) for number, id_ in map(split_hit_key, keys) if id_.startswith("mem~")]
    names: dict[str, str] = {}
    for number in {number for number, _ in derived}:
        heads = await scopes[number].catalog.fetch(family, [id_ for n, id_ in derived if n == number])
        names |= {hit_key(number, id_): hit_key(number, h.artifact().memory_id) for id_, h in heads.items()}
    return names


class _Runner:
    def __init__(self, trial: Trial, worker: Worker) -> None:
        self._trial = trial
        store = worker.store
        settings = worker.settings.model_copy(update={"profiles": worker.settings.profiles | trial.profiles})
        tried = {run.embedding: worker.embedder(run.embedding) for run in trial.runs if run.embedding}
        self._tried = {name: embedder.info for name, embedder in tried.items()}
        listed = [] if trial.mode == "text" else worker.listed_embedders()
        self._embedders = list(map(CachedEmbedder, [*listed, *tried.values()]))
        profiles = [settings.profiles[run.profile] for run in trial.runs if run.profile]
        with_distribution = any(METHODS[profile.fusion.method].needs_distribution for profile in profiles)
        lexical = CachedChannels(LexicalChannels(store, CACHE_BYTES), with_distribution)
        vector = CachedChannels(VectorChannels(store, CACHE_BYTES, self._embedders), with_distribution)
        self._caches: list[CachedChannels | CachedEmbedder] = [lexical, vector, *self._embedders]
        self._catalogs = Catalogs(
            store, settings.model_copy(update={"cache_size": CACHE_BYTES, "max_staleness": 0})
        )
        self._store = store
        self._records: dict[str, asyncio.Task[dict[int, ScopeRecord]]] = {}
        retriever = Retriever(lexical, vector, Models(Embedders(self._embedders)), settings)
        self._searcher = Searcher(store, self._catalogs, retriever, load_reranker(settings), settings)

    async def run(self, cases: list[Case]) -> list[Outcome]:
        for cache in self._caches:
            cache.known.clear()
        self._records.clear()
        return await asyncio.gather(*map(self._outcome, cases))

    async def _outcome(self, case: Case) -> Outcome:
        try:
            pins = case.past.pins if case.past else [(case.scope_id, "", 0)]
            if len(scopes := [scope for pin in pins if (scope := await self._pin(case, *pin))]) < len(pins):
                return Outcome([], [])
            runs = [await self._search(case, scopes, run) for run in self._trial.runs]
        except ScopefuseError as error:
            if case.past and error.code == "scope_not_found":  # it has been erased
                return Outcome([], [])
            if error.status == 503:  # no fault of this query
                raise
            return Outcome([], [], failure=str(error))
        rankings, served = [run.ranked() for run in runs], case.past.served if case.past else []
        labels, unknown = _labels_by_key(case, scopes, served)
        names = await _own_names(
            case.family, scopes, {key for ranked in (served, *rankings) for key, _, _ in ranked}
        )
        example, degraded = None, [run.degraded for run in runs]
        if self._trial.wants_examples and isinstance(selection := runs[0].selection, RescoredSelection):
            example = Example.of(*selection.features(), labels) if selection.fused.is_unbounded else None
        return Outcome(rankings, degraded, unknown, labels=labels or None, names=names, example=example)

    async def _pin(self, case: Case, scope_id: str, incarnation: str, seq: int) -> PinnedScope | None:
        catalog = await self._catalogs.existing(scope_id)
        newest_seq, newest = catalog.pin()
        if case.past is None:
            return PinnedScope(scope_id, catalog, newest_seq, newest, clock(), is_past=True)
        if incarnation != newest.incarnation:
            return None
        if scope_id not in self._records:
            self._records[scope_id] = asyncio.create_task(
                asyncio.to_thread(records_by_seq, self._store, scope_id)
            )
        records = await self._records[scope_id]
        record = records.get(max((since for since in records if since <= seq), default=0))
        if record is None or record.incarnation != newest.incarnation:  # it has just been erased
            return None
        mode = self._trial.mode or case.request.mode
        producers = {"lexical": record.analyzer, "vector": record.model or ""}
        if any(newest.dropped.get(producers[type_], 0) > seq for type_ in TYPES_BY_MODE[mode or "hybrid"]):
            return None
        record = dataclasses.replace(record, table=None)  # the vector table of that time is gone
        return PinnedScope(scope_id, catalog, seq, record, case.past.clock, is_past=True)

    async def _search(self, case: Case, scopes: list[PinnedScope], run: Run) -> SearchOutcome:
        family, trial = FAMILIES[case.family], self._trial
        if name := run.embedding:
            scopes = [s if s.record.model == GIVEN_VECTORS else self._with_model(s, name) for s in scopes]
        mode = trial.mode or case.request.mode
        if mode is None and len(scopes) == 1:
            has_model = scopes[0].record.model not in (None, GIVEN_VECTORS) and bool(self._embedders)
            mode = best_mode(family, case.request, has_model)
        # A logged search gets no more results than it was served, which would pass for a gain.
        most = case.request.limit if case.past else family.max_limit
        changes = {
            "mode": mode if family.has_vectors else "text",
            "profile": run.profile or case.request.profile,
            "limit": min(most, trial.limit or case.request.limit),
        }
        request: SearchRequest = case.request.model_copy(update=changes)
        return await self._searcher.search_at(scopes, family, request)

    def _with_model(self, scope: PinnedScope, name: str) -> PinnedScope:
        model, (_, newest) = self._tried[name], scope.catalog.pin()
        other = newest.other_models.get(model.id)
        if newest.model != model.id and (other is None or other["state"] == "preparing"):
            raise invalid(
                [], f"the scope is not prepared for {name!r}; run `backfill --embedding {name} --no-switch`"
            )
        width = other["width"] if other else newest.width
        record = dataclasses.replace(
            scope.record, model=model.id, model_name=model.name, width=width, table=None
        )
        return scope._replace(record=record, vectors_in_hindsight=True)
