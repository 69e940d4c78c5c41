"""Commands for what is in the store: versions, runs, and cleaning up."""

import json
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from ..core.errors import InputError, nearest
from ..core.locations import DEFAULT_STORE
from ..core.step_names import STEPS
from ..core.wording import number
from .options import AsJson, StoreUri

if TYPE_CHECKING:
    from ..core.registry import Registry, Version

models = Typer(help="List, promote and roll back versions.", no_args_is_help=True)
runs = Typer(help="See what runs did, and why.", no_args_is_help=True)

Name = Annotated[str, Argument(metavar="NAME", help="The spec's name.")]
AnyName = Annotated[str | None, Argument(metavar="[NAME]", help="By default, all in the store.")]
_HEADLINES = ("roc_auc", "rmse", "accuracy")


def _registries(name: str | None, store: str) -> "list[Registry]":
    from ..core.registry import Registry, model_names
    from ..core.store import open_store

    names = [name] if name else model_names(open_store(store))
    if not names:
        raise InputError(f"There are no models in {store}. Check --store, or run a spec first.")
    return [Registry.existing(store, name) for name in names]


def _print_rows(rows: list[dict[str, object]], as_json: bool, if_empty: str) -> None:
    from .display import print_table

    if as_json:
        print(json.dumps(rows, indent=2))
    else:
        print_table(rows) if rows else print(if_empty)


def _headline(version: "Version") -> str:
    return ", ".join(
        f"{target} {metric} {number(found[metric].value)}"
        for target, found in version.metrics.items()
        for metric in [name for name in _HEADLINES if name in found][:1]
    )


@models.command("list")
def list_models(
    name: AnyName = None, store: StoreUri = DEFAULT_STORE, as_json: AsJson = False
) -> None:
    """List the versions, and which is live."""
    rows = []
    for registry in _registries(name, store):
        pointer = registry.pointer()
        states = (
            dict.fromkeys(pointer.withdrawn, "withdrawn") | {pointer.version: "live"}
            if pointer
            else {}
        )
        rows += [
            {
                "name": registry.name,
                "version": version.number,
                "state": states.get(version.number, ""),
                "created": version.created[:19],
                "score": _headline(version),
            }
            for version in map(registry.version, registry.numbers())
        ]
    _print_rows(rows, as_json, "Nothing has been promoted. `userfold runs list` says why.")


@models.command("show")
def show_model(
    model: Annotated[str, Argument(metavar="NAME[@VERSION]", help="By default, the live one.")],
    store: StoreUri = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Show a version's lineage and metrics."""
    from ..core.registry import find_version
    from .display import print_version

    registry, version = find_version(model, store)
    if as_json:
        version.bundle = registry.store.uri(version.bundle)
        print(version.model_dump_json(indent=2, ensure_ascii=True))
    else:
        print_version(registry, version)


@models.command()
def promote(
    model: Annotated[str, Argument(metavar="NAME@VERSION", help="A version in the registry.")],
    store: StoreUri = DEFAULT_STORE,
) -> None:
    """Make a version live and serve it, without the gate."""
    from ..core.registry import find_version

    if "@" not in model:
        raise InputError(f"Say which version, as in {model}@2. `userfold models list` shows them.")
    registry, version = find_version(model, store)
    registry.promote(version.number)
    _serve(registry)


@models.command()
def rollback(name: Name, store: StoreUri = DEFAULT_STORE) -> None:
    """Go back to the version that was live before, and serve it."""
    if "@" in name:
        raise InputError(f"To choose the version, use: userfold models promote {name}")
    [registry] = _registries(name, store)
    registry.rollback()
    _serve(registry)


def _serve(registry: "Registry") -> None:
    from ..core.serving import publish

    publish(registry)
    print(f"{registry.name}@{registry.find(None).number} is live.")
    print(f"Servers find it in {registry.store.uri(f'{registry.name}/serving')}.")


@runs.command("list")
def list_runs(
    name: AnyName = None, store: StoreUri = DEFAULT_STORE, as_json: AsJson = False
) -> None:
    """List the runs, the latest last."""
    from ..core.run_records import Run

    rows = [
        {"name": run.name, "run": run.id, "started": run.snapshot.started[:19]}
        | dict(zip(("outcome", "reason"), run.state(), strict=True))
        for registry in _registries(name, store)
        for run in Run.all_of(registry.store, registry.name)
    ]
    _print_rows(rows, as_json, "There are no runs.")  # pyright: ignore[reportArgumentType]


@runs.command("show")
def show_run(
    run_id: Annotated[str, Argument(metavar="RUN", help="A run's id, or a name for its latest.")],
    report: Annotated[Path | None, Option(metavar="FILE", help="Save its report here.")] = None,
    store: StoreUri = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Show a run's outcome, metrics and outputs."""
    from ..core.run_records import REPORT, Run
    from ..pipelines.result import read_result
    from .display import print_result

    known = {}
    for registry in _registries(None, store):
        for run in Run.all_of(registry.store, registry.name):
            known[run.id] = known[run.name] = run
    if (run := known.get(run_id)) is None:
        raise InputError(f"There is no run {run_id!r} in {store}. {nearest(run_id, known)}")
    result = read_result(store, run.name, run.id, STEPS)
    result = result.model_copy(update=dict(zip(("outcome", "reason"), run.state(), strict=True)))
    if report:
        if (page := run.store.read(run.path(REPORT))) is None:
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

    from ..core.cleanup import Cleanup

    total = 0
    for registry in _registries(name, store):
        cleanup = Cleanup(registry, keep_runs, keep_versions, timedelta(days=stale_days))
        for folder, size in cleanup.collect(dry_run).items():
            print(f"{decimal(size):>10}  {folder}")
            total += size
    print(f"{'Would free' if dry_run else 'Freed'} {decimal(total)}.")
