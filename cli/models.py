"""Defines `userfold models`, which lists, promotes, rolls back, repairs and retires."""

import json
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Typer

from ..core.documents import DamagedFile
from ..core.errors import InputError
from ..core.formatting import format_number
from ..core.locations import DEFAULT_STORE
from .listing import WIDTH, open_registries, print_rows, wrap
from .options import AsJson, Name, OptionalName, StoreUri

if TYPE_CHECKING:
    from ..core.registry.records import Version
    from ..core.registry.versions import Registry

app = Typer(help="List, promote, roll back, repair and retire models.", no_args_is_help=True)


def _main_scores(version: "Version") -> str:
    """Describes each target by its most telling metric."""
    from ..core.tasks import headline_metrics

    scores = []
    for target, metrics in version.metrics.items():
        metric = next(iter(headline_metrics(metrics)), None)
        if metric:
            scores.append(f"{target} {metric} {format_number(metrics[metric].value)}")
    return ", ".join(scores)


def _version_states(registry: "Registry") -> dict[int, str]:
    """Maps the numbers of live and withdrawn versions to those words."""
    pointer = registry.pointer()
    if pointer is None:
        return {}
    states = dict.fromkeys(pointer.withdrawn, "withdrawn")
    if pointer.version:
        states[pointer.version] = "live"
    return states


@app.command("list")
def list_models(
    name: OptionalName = None, store: StoreUri = DEFAULT_STORE, as_json: AsJson = False
) -> None:
    """List each model's versions, and show which one is live."""
    from ..core.registry.status import read_statuses

    registries = open_registries(name, store)
    statuses = read_statuses(registries[0].store, [registry.name for registry in registries])
    issues = {status.name: status.issues for status in statuses}
    rows = []
    for registry in registries:
        states = _version_states(registry)
        for number in registry.numbers():
            row = {"name": registry.name, "version": number, "state": states.get(number, "")}
            try:
                version = registry.version(number)
                row |= {"created": version.created[:19], "score": _main_scores(version)}
            except DamagedFile as error:
                row |= {"created": "", "score": str(error)}
            own_issues = issues.get(registry.name, []) if row["state"] == "live" else []
            rows.append(row | {"attention": [issue.kind for issue in own_issues]})
    for row in [] if as_json else rows:
        row["state"] += ", needs attention" if row.pop("attention") else ""
    print_rows(rows, as_json, "Nothing has been promoted. `userfold runs list` says why.")
    troubled = [status for status in statuses if status.needs_attention]
    if troubled and not as_json:
        print()
        for status in troubled:
            problems = " ".join(issue.summary for issue in status.issues)
            print(wrap(f"{status.name}: {problems}", WIDTH))
        print("To see what to do, run: userfold status")


@app.command("show")
def show_model(
    model: Annotated[
        str,
        Argument(
            metavar="NAME[@VERSION]", help="A model and a version. By default, the live version."
        ),
    ],
    store: StoreUri = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Show a version's lineage and metrics, and how well the model's scores really did."""
    from ..core.registry.score_sets import ScoreSets
    from ..core.registry.versions import find_version
    from .display import print_performance, print_version

    registry, version = find_version(model, store)
    performance = ScoreSets(registry.store, registry.name).performance()
    if "@" in model:
        performance = [record for record in performance if record.version == version.number]
    if as_json:
        version.bundle = registry.store.uri(version.bundle)
        records = [record.model_dump(mode="json") for record in performance]
        print(json.dumps(version.model_dump(mode="json") | {"performance": records}, indent=2))
    else:
        print_version(registry, version)
        print_performance(performance)


@app.command()
def promote(
    model: Annotated[
        str,
        Argument(
            metavar="NAME@VERSION|NAME@RUN",
            help="A version in the registry, or the id of a run whose model was not promoted.",
        ),
    ],
    store: StoreUri = DEFAULT_STORE,
) -> None:
    """Make a version or a rejected run's model live and deploy it, without applying the gate."""
    from ..core.export.promotion import register_run
    from ..core.registry.versions import Registry
    from ..core.runs.run import Run

    name, _, wanted = model.partition("@")
    if not wanted:
        raise InputError(
            f"Say which version or run, as in {name}@2. `userfold models list` shows the versions, "
            "and `userfold runs list` the runs."
        )
    registry = Registry.existing(store, name)
    run = Run(registry.store, name, wanted)
    if wanted in registry.store.folders(f"{name}/runs") and run.has_snapshot():
        version = register_run(registry, run)
        evaluation = run.evaluation()
        if evaluation and not evaluation.verdict.passed:
            print(f"Warning: the gate rejected it. {evaluation.verdict.reason}", file=sys.stderr)
    else:
        version = registry.find(wanted)
    registry.promote(version.number)
    _deploy_live_version(registry)


@app.command()
def rollback(name: Name, store: StoreUri = DEFAULT_STORE) -> None:
    """Go back to the version that was live before, and deploy it."""
    if "@" in name:
        raise InputError(
            f"`rollback` takes no version. To choose one, run: userfold models promote {name}"
        )
    [registry] = open_registries(name, store)
    registry.rollback()
    _deploy_live_version(registry)


def _deploy_live_version(registry: "Registry") -> None:
    from ..core.serving.deployment import deploy
    from ..core.tracking.mirror import mirror_live_version

    number = registry.live_number()
    if number is None:
        print(
            f"No version of {registry.name} is live, because none is intact. Servers keep the "
            "model that they have until a run promotes one, which is judged as a first model."
        )
        return
    deployment = deploy(registry, print)
    print(f"{registry.name}@{number} is live.")
    print(f"Model servers can load it from {registry.store.uri(f'{registry.name}/serving')}.")
    if deployment.settings.service:
        print(f"The service {deployment.settings.service} in {deployment.namespace} points at it.")
    else:
        print("No KServe service was changed, because serving.service is not set.")
    if number in registry.versions_to_replace():
        print(f"Warning: version {number} has learned from a forgotten user.", file=sys.stderr)
    for warning in mirror_live_version(registry):
        print(f"Warning: {warning}", file=sys.stderr)


@app.command()
def repair(name: Name, store: StoreUri = DEFAULT_STORE) -> None:
    """Verify every version, and restore damaged files from intact copies in the store."""
    from ..core.serving.repair import repair_model

    [registry] = open_registries(name, store)
    repair_model(registry, print)


@app.command()
def retire(name: Name, store: StoreUri = DEFAULT_STORE) -> None:
    """Stop `status` from flagging a model until it runs again. Nothing is deleted."""
    from ..core.registry.retirement import retire_model

    [registry] = open_registries(name, store)
    retire_model(registry.store, name)
    print(f"{name} is retired. `userfold status` watches it again if it is retrained or scores.")
    print("Its versions, scores, servers and schedules are left as they are.")
