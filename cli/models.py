"""Defines `userfold models`, which lists, promotes and rolls back versions."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Typer

from ..core.errors import InputError
from ..core.formatting import format_number
from ..core.locations import DEFAULT_STORE
from .listing import open_registries, print_rows
from .options import AsJson, Name, OptionalName, StoreUri

if TYPE_CHECKING:
    from ..core.registry.versions import Registry, Version

app = Typer(help="List, promote and roll back versions.", no_args_is_help=True)

_MAIN_METRICS = ("roc_auc", "rmse", "accuracy")


def _main_scores(version: "Version") -> str:
    """Describes each target by the first of the main metrics that it has."""
    scores = []
    for target, metrics in version.metrics.items():
        metric = next((name for name in _MAIN_METRICS if name in metrics), None)
        if metric:
            scores.append(f"{target} {metric} {format_number(metrics[metric].value)}")
    return ", ".join(scores)


def _version_states(registry: "Registry") -> dict[int, str]:
    """Maps the numbers of live and withdrawn versions to those words."""
    pointer = registry.pointer()
    if pointer is None:
        return {}
    states = dict.fromkeys(pointer.withdrawn, "withdrawn")
    states[pointer.version] = "live"
    return states


@app.command("list")
def list_models(
    name: OptionalName = None, store: StoreUri = DEFAULT_STORE, as_json: AsJson = False
) -> None:
    """List each model's versions, and show which one is live."""
    rows = []
    for registry in open_registries(name, store):
        states = _version_states(registry)
        rows += [
            {
                "name": registry.name,
                "version": version.number,
                "state": states.get(version.number, ""),
                "created": version.created[:19],
                "score": _main_scores(version),
            }
            for version in map(registry.version, registry.numbers())
        ]
    print_rows(rows, as_json, "Nothing has been promoted. `userfold runs list` says why.")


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
    """Show a version's lineage and metrics."""
    from ..core.registry.versions import find_version
    from .display import print_version

    registry, version = find_version(model, store)
    if as_json:
        version.bundle = registry.store.uri(version.bundle)
        print(version.model_dump_json(indent=2, ensure_ascii=True))
    else:
        print_version(registry, version)


@app.command()
def promote(
    model: Annotated[str, Argument(metavar="NAME@VERSION", help="A version in the registry.")],
    store: StoreUri = DEFAULT_STORE,
) -> None:
    """Make a version live and deploy it, without applying the gate."""
    from ..core.registry.versions import find_version

    if "@" not in model:
        raise InputError(f"Say which version, as in {model}@2. `userfold models list` shows them.")
    registry, version = find_version(model, store)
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

    deploy(registry)
    print(f"{registry.name}@{registry.find(None).number} is live.")
    print(f"Model servers can load it from {registry.store.uri(f'{registry.name}/serving')}.")
