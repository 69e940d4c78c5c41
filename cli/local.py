"""Commands that work on this machine."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..core.errors import InputError
from ..core.locations import DEFAULT_STORE
from ..core.plugins import look_in
from ..core.spec import load_spec
from .options import AsJson, Overrides, SpecFile, StoreUri

Data = Annotated[str, Argument(metavar="DATA", help="A file, folder, glob or s3:// URI.")]


def run(
    spec: SpecFile,
    store: StoreUri = DEFAULT_STORE,
    overrides: Overrides = None,
    until: Annotated[str | None, Option(metavar="STEP", help="Stop after this step.")] = None,
    force: Annotated[bool, Option("--force", help="Redo steps whose output is stored.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run the pipeline: split, compute statistics, train, evaluate and export."""
    job = load_spec(spec, overrides or [])
    from ..pipelines.local import run_with_listener
    from .display import print_result, showing_progress

    with showing_progress() as listen:
        result = run_with_listener(job, store, until, force, listen)
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        print_result(job.name, result)


def predict(
    model: Annotated[str, Argument(metavar="MODEL", help="A bundle's path, NAME or NAME@VERSION.")],
    data: Data,
    output: Annotated[str, Option("--output", "-o", help="A .csv, .tsv or .parquet file.")],
    store: StoreUri = DEFAULT_STORE,
    overrides: Overrides = None,
) -> None:
    """Score rows with a trained model."""
    from ..core.registry import find_bundle
    from ..core.scoring import score_files

    if any(not override.strip().startswith("data.") for override in overrides or []):
        raise InputError("The model is trained, so --set takes only data.* keys here.")
    bundle = find_bundle(model, store)
    spec = bundle.spec(overrides)
    look_in(spec.code)
    rows, skipped = score_files(bundle, spec.data, data, output)
    print(f"Wrote {rows:,} predictions to {output}.")
    for what, count in skipped.items():
        print(f"Passed over {count:,} {what}.")


def init(
    data: Data,
    user: Annotated[str, Option(metavar="COLUMN", help="The column that says whose row it is.")],
    target: Annotated[list[str], Option(metavar="COLUMN", help="The column to predict.")],
    time: Annotated[str | None, Option(metavar="COLUMN", help="Orders a user's rows.")] = None,
    output: Annotated[Path, Option("--output", "-o", help="The spec to write.")] = Path(
        "spec.yaml"
    ),
    overrides: Overrides = None,
) -> None:
    """Write a commented spec for your data, with inferred types."""
    from ..core.spec_draft import draft_spec

    if output.exists():
        raise InputError(f"{output} exists already. Remove it, or choose another file with -o.")
    text = draft_spec(data, user, target, time, output.parent, overrides or [])
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(text, encoding="utf-8")
    print(f"Wrote {output}. Look it over, then: userfold run {shlex.quote(str(output))}")


def demo(
    folder: Annotated[Path, Argument(help="For its data, spec and store.")] = Path("userfold-demo"),
    store: Annotated[str | None, Option(metavar="URI", help="Another store.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run the pipeline on generated user events."""
    from .demo_data import write_demo

    spec, events = write_demo(folder)
    store = store or str(folder / "store")
    run(spec, store, as_json=as_json)
    if not as_json:
        command = ["userfold", "predict", "demo", str(events), "-o", "scores.csv", "--store", store]
        print(f"\nNext: {shlex.join(command)}")
