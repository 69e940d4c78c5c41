"""Defines `userfold runs`, and `gc` and `forget`, which remove what runs have left in the store."""

import json
import re
import sys
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from ..core.errors import Failure, InputError, did_you_mean
from ..core.locations import DEFAULT_STORE
from ..core.runs.steps import STEPS
from .listing import open_registries, print_rows
from .options import AsJson, Name, OptionalName, Pipeline, StoreUri

if TYPE_CHECKING:
    from ..pipelines.forgetting import ForgettingResult

app = Typer(help="See what runs did, and why.", no_args_is_help=True)

#: Without it, the little of a reason that fits on a line tells the runs apart.
_WORDY_START = re.compile(r"^(The candidate is|The candidate|There are) (?=[a-z])")


@app.command("list")
def list_runs(
    name: OptionalName = None,
    pipeline: Pipeline = "retrain",
    store: StoreUri = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """List the runs, oldest first. `runs show` gives the whole of a reason."""
    from ..core.runs.run import Run, ScoringRun, run_state

    run_type = ScoringRun if pipeline == "score" else Run
    rows = []
    for registry in open_registries(name, store):
        for run in run_type.all_of(registry.store, registry.name):
            row = {"name": run.name, "run": run.id, "started": run.started[:19]}
            rows.append(row | run_state(run)._asdict())
    for row in [] if as_json else rows:
        row["started"] = row["started"][:16].replace("T", " ")
        row["reason"] = _WORDY_START.sub("", row["reason"])
    print_rows(rows, as_json, "There are no runs.", name_column=0, cut=True)


@app.command("show")
def show_run(
    run_id: Annotated[
        str, Argument(metavar="RUN", help="A run's id, or a model's name for its latest run.")
    ],
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Save the run's HTML report to this file.")
    ] = None,
    store: StoreUri = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Show a run's outcome, metrics and outputs."""
    from ..core.runs.result import summarise_run
    from ..core.runs.run import Run, ScoringRun, run_state
    from .display import print_result

    runs_by_key = {}
    for registry in open_registries(None, store):
        for run in ScoringRun.all_of(registry.store, registry.name):
            runs_by_key[run.id] = run
        for run in Run.all_of(registry.store, registry.name):
            runs_by_key[run.id] = run
            runs_by_key[run.name] = run  # the latest run comes last
    run = runs_by_key.get(run_id)
    if run is None:
        hint = did_you_mean(run_id, runs_by_key)
        raise InputError(f"There is no run {run_id!r} in {store}. {hint}")
    result = run.scoring_result() if isinstance(run, ScoringRun) else None
    if result is None:
        result = summarise_run(run, STEPS).model_copy(update=run_state(run)._asdict())
    if report:
        page = run.store.read(run.report_path)
        if result.outcome in ("failed", "dead"):  # a run that was terminated has stored no verdict
            from ..core.report.writing import render_failed_run

            page = render_failed_run(run, result.reason).encode()
        if page is None:
            raise InputError(f"The run {run.id} has not written a report. {result.reason}")
        report.write_bytes(page)
        result.artifacts["local_report"] = str(report.absolute())
    has_cutoffs = run.has_snapshot() and run.snapshot.spec.cutoffs is not None
    print_result(run.name, result, as_json, in_full=True, has_cutoffs=has_cutoffs)


@app.command("compare")
def compare(
    name: Annotated[str, Argument(metavar="NAME", help="The model's name.")],
    run_ids: Annotated[list[str], Argument(metavar="RUN RUN…", help="The ids of its runs.")],
    store: StoreUri = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Show what differs between runs, beside their scores."""
    from ..core.runs.comparison import compare_runs
    from ..core.runs.run import Run
    from .display import print_comparison

    if len(run_ids) < 2:
        raise InputError(f"Give at least two runs. To find them, run: userfold runs list {name}")
    [registry] = open_registries(name, store)
    runs = {run.id: run for run in Run.all_of(registry.store, registry.name)}
    for run_id in run_ids:
        if run_id not in runs:
            raise InputError(f"{name} has no run {run_id!r}. {did_you_mean(run_id, runs)}")
    comparison = compare_runs([runs[run_id] for run_id in run_ids])
    if as_json:
        print(json.dumps(comparison._asdict(), indent=2))
    else:
        print_comparison(comparison)


def gc(
    name: OptionalName = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List what would be removed, and remove nothing.")
    ] = False,
    keep_runs: Annotated[
        int, Option(min=0, help="Keep the outputs of this many of the latest finished runs.")
    ] = 2,
    keep_versions: Annotated[
        int | None,
        Option(min=1, help="Keep this many of the newest versions. By default, keep all."),
    ] = None,
    keep_scores: Annotated[
        int, Option(min=1, help="Keep this many of the newest sets of scores.")
    ] = 8,
    stale_days: Annotated[
        float,
        Option(
            min=0,
            max=36_500,
            help="Treat an unfinished run as dead after this many days without activity.",
        ),
    ] = 7,
    store: StoreUri = DEFAULT_STORE,
) -> None:
    """Remove splits, checkpoints, versions and scores that are no longer needed."""
    from rich.filesize import decimal

    from ..core.cleanup.garbage_collection import GarbageCollector, collect_scores

    total_bytes = 0
    stale_after = timedelta(days=stale_days)
    for registry in open_registries(name, store):
        sizes = GarbageCollector(registry, keep_runs, keep_versions, stale_after).collect(dry_run)
        sizes.update(
            collect_scores(registry.store, registry.name, keep_scores, stale_after, dry_run)
        )
        for folder, size in sizes.items():
            print(f"{decimal(size):>10}  {folder}")
            total_bytes += size
    print(f"{'Would free' if dry_run else 'Freed'} {decimal(total_bytes)}.")


def forget(
    name: Name,
    ids: Annotated[
        list[str] | None, Argument(metavar="[ID]…", help="The users' ids, as in the data.")
    ] = None,
    users: Annotated[
        Path | None,
        Option(
            metavar="FILE", exists=True, dir_okay=False, help="A file with one id on each line."
        ),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List what would be removed, and change nothing.")
    ] = False,
    store: StoreUri = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Erase users from splits and scores, and keep them out of later runs."""
    from ..pipelines.forgetting import forget_users, read_ids

    [registry] = open_registries(name, store)
    result = forget_users(registry, [*(ids or []), *(read_ids(users) if users else [])], dry_run)
    if as_json:
        print(json.dumps(result._asdict(), indent=2))
    else:
        _print_forgetting(name, result, dry_run)
    if result.unreached_tables:
        raise Failure("\n".join(result.unreached_tables))


def _print_forgetting(name: str, result: "ForgettingResult", dry_run: bool) -> None:
    print(f"{'Would forget' if dry_run else 'Forgot'} {result.users:,} user(s) of {name}.")
    for change in result.removed:
        print(f"{'Would remove' if dry_run else 'Removed'} {change}.")
    if result.versions:
        numbers = ", ".join(map(str, result.versions))
        print(f"These versions have learned from forgotten users: {numbers}.")
        if result.live_version in result.versions:
            print(f"Version {result.live_version} stays live until a run replaces it.")
            print("That run starts cold, and must pass the gate as usual.")
        print(f"To remove the versions that are not live, run: userfold gc {name}")
    else:
        print("No stored version has learned from them.")
    if result.unknown_users:
        print(
            f"Warning: {result.unknown_users:,} of the ids have never been in a split. Check their "
            "spelling: case and leading zeros count.",
            file=sys.stderr,
        )
    for warning in result.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    for run in result.unfinished_runs:
        print(
            f"Warning: the run {run} has not ended, and may still write their rows. When it has, "
            "run this command again.",
            file=sys.stderr,
        )
