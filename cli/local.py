"""Commands that work on this machine."""

import json
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..core.errors import InputError
from ..core.locations import DEFAULT_STORE, S3
from ..core.plugins import add_import_path
from ..core.spec import Spec, load_spec
from .options import AsJson, Force, Overrides, SpecFile, StoreUri

if TYPE_CHECKING:
    from ..pipelines import RunResult

Data = Annotated[str, Argument(metavar="DATA", help="A file, folder, glob or s3:// URI.")]


def run(
    spec: SpecFile,
    store: StoreUri = DEFAULT_STORE,
    overrides: Overrides = None,
    until: Annotated[str | None, Option(metavar="STEP", help="Stop after this step.")] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Run the pipeline: split, compute statistics, train, evaluate and export."""
    job = load_spec(spec, overrides or [])
    from .display import print_result

    print_result(job.name, _run(job, store, until, force), as_json)


def _run(job: Spec, store: str, until: str | None = None, force: bool = False) -> "RunResult":
    from ..pipelines.retrain.local import run_with_listener
    from .display import showing_progress

    with showing_progress() as listen:
        result = run_with_listener(job, store, until, force, listen)
    if (report := result.artifacts.get("report", "")).startswith(S3):  # no browser opens that
        from ..core.store import locate, open_store

        (bucket, path), here = locate(report), open_store(DEFAULT_STORE)
        with suppress(OSError):  # in a read-only folder, the store's copy must do
            here.write(copy := f"reports/{job.name}-{result.run}.html", bucket.require(path))
            result.artifacts["local_report"] = here.uri(copy)
    return result


def predict(
    model: Annotated[str, Argument(metavar="MODEL", help="A bundle's path, NAME or NAME@VERSION.")],
    data: Data,
    output: Annotated[str, Option("--output", "-o", help="A .csv, .tsv or .parquet file.")],
    store: StoreUri = DEFAULT_STORE,
    overrides: Overrides = None,
) -> None:
    """Score rows with a trained model."""
    from ..core.bundles.scoring import score_files
    from ..core.registry.versions import find_bundle

    if any(not override.strip().startswith("data.") for override in overrides or []):
        raise InputError("The model is trained, so --set takes only data.* keys here.")
    bundle = find_bundle(model, store)
    spec = bundle.spec(overrides)
    add_import_path(spec.code)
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
    from .spec_draft import draft_spec

    if output.exists():
        raise InputError(f"{output} exists already. Remove it, or choose another file with -o.")
    text = draft_spec(data, user, target, time, output.parent, overrides or [])
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(text, encoding="utf-8")
    print(f"Wrote {output}. Look it over, then: userfold run {shlex.quote(str(output))}")


def demo(
    folder: Annotated[Path | None, Argument(help="For its data, spec and store.")] = None,
    story: Annotated[bool, Option("--story", help="Play four weeks of retraining.")] = False,
    store: Annotated[str | None, Option(metavar="URI", help="Another store.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run the pipeline on generated user events."""
    from .demo_data import write_demo

    folder = folder or Path("userfold-story" if story else "userfold-demo")
    store = store or str(folder / "store")
    if story:
        return _tell_story(folder, store, as_json)
    spec, events = write_demo(folder)
    run(spec, store, as_json=as_json)
    if not as_json:
        command = ["userfold", "predict", "demo", str(events), "-o", "scores.csv", "--store", store]
        print(f"\nNext: {shlex.join(command)}")


def _tell_story(folder: Path, store: str, as_json: bool) -> None:
    from .demo_story import story
    from .display import print_verdict

    results = []
    for event, spec in story(folder):
        print(f"\n{event}", file=sys.stderr if as_json else sys.stdout, flush=True)
        results.append(result := _run(job := load_spec(spec), store))
        if not as_json:
            print_verdict(job.name, result)
            print(f"Report: {result.artifacts.get('local_report', result.artifacts['report'])}")
    if as_json:
        print(json.dumps([result.model_dump() for result in results], indent=2))
    else:
        print(f"\nNext: {shlex.join(['userfold', 'runs', 'list', '--store', store])}")
