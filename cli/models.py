"""`userfold models`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Typer

from ..core.errors import InputError
from ..core.formatting import format_number
from ..core.locations import DEFAULT_STORE
from .listing import print_rows, registries
from .options import AnyName, AsJson, Name, StoreUri

if TYPE_CHECKING:
    from ..core.registry.versions import Registry, Version

app = Typer(help="List, promote and roll back versions.", no_args_is_help=True)

_HEADLINES = ("roc_auc", "rmse", "accuracy")


def _headline(version: "Version") -> str:
    return ", ".join(
        f"{target} {metric} {format_number(found[metric].value)}"
        for target, found in version.metrics.items()
        for metric in [name for name in _HEADLINES if name in found][:1]
    )


@app.command("list")
def list_models(
    name: AnyName = None, store: StoreUri = DEFAULT_STORE, as_json: AsJson = False
) -> None:
    """List the versions, and which is live."""
    rows = []
    for registry in registries(name, store):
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
    print_rows(rows, as_json, "Nothing has been promoted. `userfold runs list` says why.")


@app.command("show")
def show_model(
    model: Annotated[str, Argument(metavar="NAME[@VERSION]", help="By default, the live one.")],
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
    """Make a version live and serve it, without the gate."""
    from ..core.registry.versions import find_version

    if "@" not in model:
        raise InputError(f"Say which version, as in {model}@2. `userfold models list` shows them.")
    registry, version = find_version(model, store)
    registry.promote(version.number)
    _serve(registry)


@app.command()
def rollback(name: Name, store: StoreUri = DEFAULT_STORE) -> None:
    """Go back to the version that was live before, and serve it."""
    if "@" in name:
        raise InputError(f"To choose the version, use: userfold models promote {name}")
    [registry] = registries(name, store)
    registry.rollback()
    _serve(registry)


def _serve(registry: "Registry") -> None:
    from ..core.serving.deployment import deploy

    deploy(registry)
    print(f"{registry.name}@{registry.find(None).number} is live.")
    print(f"Servers find it in {registry.store.uri(f'{registry.name}/serving')}.")
