"""Defines the `tune` command."""

import json
import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..core.errors import InputError
from ..core.formatting import format_number
from ..core.locations import DEFAULT_STORE
from ..core.spec import Spec, load_spec
from ..core.spec.loading import read_document
from ..core.spec.overrides import set_value
from ..core.spec.yaml_text import write_yaml
from .listing import print_rows
from .options import AsJson, Overrides, SpecFile, StoreUri

if TYPE_CHECKING:
    from ..pipelines.tuning import Study


def tune(
    spec: SpecFile,
    output: Annotated[Path, Option("--output", "-o", help="The file to write the best spec to.")],
    trials: Annotated[
        int, Option(min=1, help="The number of trials, including those of an earlier search.")
    ] = 20,
    prune: Annotated[
        bool, Option(help="Stop a trial early if it is not catching up with the best so far.")
    ] = True,
    store: StoreUri = DEFAULT_STORE,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Search for better settings on validation users, and write the best spec."""
    job = load_spec(spec, overrides or [])
    if output.is_dir() or output.resolve() == Path(spec).resolve():
        raise InputError(f"{output} is a folder or the spec itself. Give -o a new file's name.")
    if output.resolve() in [base.resolve() for base in read_document(spec).bases]:
        raise InputError(f"{spec} extends {output}. Give -o a new file's name.")
    if find_spec("optuna") is None:
        raise InputError("tune needs Optuna. Install it with: pip install 'userfold[tune]'")
    from ..pipelines.local_run.progress_display import command_progress
    from ..pipelines.tuning import run_search

    with command_progress(notes=False) as listen:
        study = run_search(job, store, trials, listen, prune)
    output.parent.mkdir(parents=True, exist_ok=True)
    best = load_spec(spec, [*(overrides or []), *study.best.overrides])
    output.write_text(_portable_yaml(best, output.parent), encoding="utf-8")
    _print_study(study, output, as_json)


def _portable_yaml(spec: Spec, folder: Path) -> str:
    """Returns the settings that were given, with paths that start at the new file's folder."""
    from ..pipelines.spec_draft import path_from_spec

    document = spec.model_dump(mode="json", exclude_unset=True)
    paths = spec.paths() | ({"code": spec.code} if spec.code else {})
    for key, path in paths.items():
        set_value(document, key, path_from_spec(path, folder))
    return write_yaml(json.loads(json.dumps(document)))


def _print_study(study: "Study", output: Path, as_json: bool) -> None:
    best_number = study.trials.index(study.best) + 1
    if as_json:
        trials = [
            trial.model_dump(include={"run", "score", "failure", "pruned"})
            | {"overrides": trial.overrides}
            for trial in study.trials
        ]
        result = {"monitor": study.monitor, "best": best_number, "spec": str(output)}
        print(json.dumps(result | {"trials": trials}, indent=2))
        return
    rows = [
        {
            "trial": number,
            "run": trial.run or "",
            f"validation {study.monitor}": trial.failure
            or ("pruned" if trial.pruned else format_number(trial.score)),
        }
        for number, trial in enumerate(study.trials, 1)
    ]
    print_rows(rows, as_json=False, empty_message="")
    print(f"\nTrial {best_number} is the best:")
    for line in study.best.overrides or ["the spec as it is"]:
        print(f"  {line}")
    print(f"Wrote {output}. To test it, run: userfold run {shlex.quote(str(output))}")
