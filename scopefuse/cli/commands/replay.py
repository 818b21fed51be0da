"""`scopefuse replay` and `scopefuse tune`, which ask the same queries."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from schemas.json import Json
from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import all_of, job_options, other_model_option, scopes_option, store_options
from scopefuse.cli.output import print_stderr, print_table

if TYPE_CHECKING:
    from jobs.replay.cases import Cases
    from jobs.runtime.job import Job
    from schemas.families import Mode
    from schemas.settings.root import Settings

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NOTES = {
    "labels_without_query": "labels that match no query",
    "labels_without_record": "labels that match no record, and count as not found",
    "skipped": "searches left out because their tokens or vectors have been dropped",
    "resumed": "searches taken over from a run that was stopped",
}

query_options = all_of(
    click.option(
        "--queries", type=EXISTING_FILE, help="JSON Lines with _id, text and scope.  [default: the query log]"
    ),
    click.option(
        "--qrels", type=EXISTING_FILE, help="Their labels: query-id, corpus-id and score, separated by tabs."
    ),
    click.option(
        "--mode", type=click.Choice(["text", "vector", "hybrid"]), help="[default: as served, or hybrid]"
    ),
    click.option(
        "--limit",
        metavar="N",
        type=click.IntRange(1, 200),
        help="Results, and the metrics' k.  [default: 10]",
    ),
    click.option(
        "--family", metavar="NAME", help="Of the queries.  [default: every logged one, or atomic-memory]"
    ),
    scopes_option,
    store_options(),
    job_options,
)


@main.command()
@click.option(
    "--profile", "profiles", metavar="NAME", multiple=True, help="Repeatable.  [default: each search's own]"
)
@other_model_option("Compare this prepared model with each scope's own.")
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="For the report."
)
@query_options
def replay(
    cli: Invocation,
    profiles: tuple[str, ...],
    model: str | None,
    out: Path,
    mode: "Mode | None",
    limit: int | None,
    **source: Any,
) -> None:
    """Compare rankings on logged searches or a labelled set.

    Writes report.html, metrics.json and a TREC run for each profile. Logged searches are compared with what was
    served, and a labelled set with the first profile. If the job is stopped, run it again: it goes on from where
    it was.

    \b
      scopefuse replay --profile contextual --out report
      scopefuse replay --queries queries.jsonl --qrels qrels.tsv --profile classic --profile contextual --out report
    """
    from jobs.replay.replay import replay

    _require_profiles(cli.settings, profiles)
    if model and mode == "text":
        raise click.UsageError("--embedding has no effect in --mode text.")

    def work(job: "Job") -> Json:
        return replay(job, _cases(job, **source), profiles, mode, limit, model, out)

    done = cli.run_job(work, writes=False)
    _print_unmatched(done)
    if not cli.as_json:
        metrics = [
            f"{metric}@{done['k']}" for metric in ("recall", "ndcg", "mrr") if done["labelled_queries"]
        ]
        rows = (_cells(name, run, metrics) for name, run in done["runs"].items())
        print_table(["run", *metrics, "kept"], rows)
        click.echo(f"\n{done['verdict']}")
    cli.print_summary(done, f"\nReplayed {done['queries']:,} queries for {out / 'report.html'}")


@main.command()
@click.option(
    "--profile", "base", metavar="NAME", help="The profile to improve.  [default: the scope's or the setting]"
)
@click.option("--name", metavar="NAME", default="tuned", show_default=True, help="Of the new profile.")
@click.option(
    "--out", default="tuned.yaml", show_default=True, type=click.Path(path_type=Path), help="A new file."
)
@query_options
def tune(
    cli: Invocation,
    base: str | None,
    name: str,
    out: Path,
    mode: "Mode | None",
    limit: int | None,
    **source: Any,
) -> None:
    """Fit the second stage's weights, and search for a better fusion method.

    Tunes on half of the labelled queries and judges the winner on the rest. Writes a profile only if it beats
    the present one beyond noise. If the job is stopped, run it again: it goes on from where it was.

    \b
      scopefuse tune --scope team --out team.yaml
    """
    from jobs.tune import present_profile, require_new, tune

    _require_profiles(cli.settings, [base] if base else [])
    require_new(cli.settings, name, out)

    def work(job: "Job") -> Json:
        cases = _cases(job, **source)
        profile = base or present_profile(job, source["scope_ids"], cases)
        return tune(job, cases, profile, mode, limit, name, out)

    done = cli.run_job(work, writes=False)
    _print_unmatched(done)
    winner, weights = done["winner"], done["winner"]["weights"]
    if not cli.as_json:
        halves = {"tuned on": done["tuning"], "held out": done["held_out"]}
        rows = (
            [name, half["queries"], _percent(half["base"]), _percent(half["winner"])]
            for name, half in halves.items()
        )
        print_table([done["metric"], "queries", winner["extends"], "winner"], rows)
        fitted = ", with fitted priors and signals" if "signals" in winner else ""
        click.echo(
            f"\nThe winner is {winner['fusion']}, lexical {weights['lexical']}, vector {weights['vector']}{fitted}."
        )
        verdict = f"Wrote {out}" if done["written"] else "Wrote no profile"
        click.echo(f"Its gain on the held-out queries is {_interval(done['gain'])}. {verdict}.")
    cli.print_summary(done, f"Tried {done['candidates']} fusions")


def _cases(
    job: "Job", queries: Path | None, qrels: Path | None, family: str | None, scope_ids: tuple[str, ...]
) -> "Cases":
    from jobs.replay.labelled import labelled_cases
    from jobs.replay.logged import logged_cases
    from schemas.families import ATOMIC, searchable_family

    if family is not None:
        searchable_family(family)
    if queries:
        return labelled_cases(queries, qrels, family or ATOMIC.name, scope_ids)
    if qrels:
        raise click.UsageError("--qrels needs --queries; logged searches get their labels from feedback.")
    return logged_cases(job.store, family, scope_ids)


def _require_profiles(settings: "Settings", names: Iterable[str]) -> None:
    from schemas.errors import invalid
    from schemas.settings.profiles import no_such_profile

    for name in names:
        if name not in settings.profiles:
            raise invalid(["--profile"], no_such_profile(name, settings.profiles))


def _print_unmatched(done: Json) -> None:
    for key, what in NOTES.items():
        if done.get(key):
            print_stderr(f"note: {what}: {done[key]:,}")


def _cells(name: str, run: Json, metrics: list[str]) -> list[str]:
    gains = {
        metric: "\n" + _interval(gain).replace(" to ", "…") for metric, gain in run.get("gain", {}).items()
    }
    moves = [_percent(run["movement"]["overlap"]) + "%"] if "movement" in run else []
    return [name, *(_percent(run[metric]) + gains.get(metric, "") for metric in metrics), *moves]


def _percent(share: float) -> str:
    return f"{100 * share:.1f}"


def _interval(gain: dict[str, float]) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * gain[end] for end in ("mean", "low", "high")))
