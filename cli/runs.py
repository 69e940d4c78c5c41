"""`userfold runs`, and `userfold gc`, which clears up after them."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from ..core.errors import InputError, did_you_mean
from ..core.locations import DEFAULT_STORE
from ..core.runs.step_names import STEPS
from .listing import print_rows, registries
from .options import AnyName, AsJson, StoreUri

app = Typer(help="See what runs did, and why.", no_args_is_help=True)


@app.command("list")
def list_runs(
    name: AnyName = None, store: StoreUri = DEFAULT_STORE, as_json: AsJson = False
) -> None:
    """List the runs, the latest last."""
    from ..core.runs.run import Run
    from ..core.runs.state import run_state

    rows = [
        {"name": run.name, "run": run.id, "started": run.started[:19]} | run_state(run)._asdict()
        for registry in registries(name, store)
        for run in Run.all_of(registry.store, registry.name)
    ]
    print_rows(rows, as_json, "There are no runs.")


@app.command("show")
def show_run(
    run_id: Annotated[str, Argument(metavar="RUN", help="A run's id, or a name for its latest.")],
    report: Annotated[Path | None, Option(metavar="FILE", help="Save its report here.")] = None,
    store: StoreUri = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Show a run's outcome, metrics and outputs."""
    from ..core.runs.result import summarise_run
    from ..core.runs.run import Run
    from ..core.runs.state import run_state
    from .display import print_result

    known = {}
    for registry in registries(None, store):
        for run in Run.all_of(registry.store, registry.name):
            known[run.id] = known[run.name] = run
    if (run := known.get(run_id)) is None:
        raise InputError(f"There is no run {run_id!r} in {store}. {did_you_mean(run_id, known)}")
    result = summarise_run(run, STEPS)
    result = result.model_copy(update=run_state(run)._asdict())
    if report:
        if (page := run.store.read(run.report_path)) is None:
            raise InputError(f"{run.id} did not get as far as a report. {result.reason}")
        report.write_bytes(page)
        result.artifacts["local_report"] = str(report.absolute())
    print_result(run.name, result, as_json)


def gc(
    name: AnyName = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    keep_runs: Annotated[int, Option(min=0, help="Ended runs whose outputs stay.")] = 2,
    keep_versions: Annotated[
        int | None, Option(min=1, help="Newest versions that stay. By default all.")
    ] = None,
    stale_days: Annotated[
        float,
        Option(
            min=0, max=36_500, help="An unfinished run counts as dead after this long a silence."
        ),
    ] = 7,
    store: StoreUri = DEFAULT_STORE,
) -> None:
    """Remove splits, checkpoints and versions that are no longer needed."""
    from rich.filesize import decimal

    from ..core.cleanup.garbage_collection import GarbageCollector

    total = 0
    for registry in registries(name, store):
        cleanup = GarbageCollector(registry, keep_runs, keep_versions, timedelta(days=stale_days))
        for folder, size in cleanup.collect(dry_run).items():
            print(f"{decimal(size):>10}  {folder}")
            total += size
    print(f"{'Would free' if dry_run else 'Freed'} {decimal(total)}.")
