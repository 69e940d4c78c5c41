"""Lists what differs between runs, beside their scores."""

from typing import Any, NamedTuple

from ..documents import fingerprint
from ..errors import InputError
from ..spec.overrides import flatten_settings
from .result import summarise_run
from .run import Run, run_state
from .steps import STEPS


class RunComparison(NamedTuple):
    """Each list has a value for each run, which is None if the run lacks it."""

    runs: list[str]
    outcomes: list[str]
    differences: dict[str, list[Any]]  # by spec key, and also `input files` and `userfold code`
    validation: dict[str, list[float | None]]
    test: dict[str, list[float | None]]


def compare_runs(runs: list[Run]) -> RunComparison:
    results = [summarise_run(run, STEPS) for run in runs]
    settings = _side_by_side([_describe(run) for run in runs])
    test_scores = [
        {
            f"{target}/{metric}": metrics[metric].value
            for target, metrics in result.metrics.items()
            for metric in result.headline_metrics(target)
        }
        for result in results
    ]
    return RunComparison(
        runs=[run.id for run in runs],
        outcomes=[run_state(run).outcome for run in runs],
        differences={
            key: values for key, values in settings.items() if values.count(values[0]) < len(values)
        },
        validation=_side_by_side([result.headline_validation() for result in results]),
        test=_side_by_side(test_scores),
    )


def _describe(run: Run) -> dict[str, Any]:
    if not run.has_snapshot():
        raise InputError(f"The run {run.id} ended before it stored its spec. Choose another run.")
    snapshot = run.snapshot
    fields = snapshot.spec.without_ids().model_dump(mode="json")
    fields["targets"] = dict(enumerate(fields["targets"]))
    files = snapshot.all_files
    contents = fingerprint(sorted(fingerprint(file.size, file.version) for file in files))
    return flatten_settings(fields) | {
        "input files": f"{len(files)}, with the hash {contents[:6]}",
        "userfold code": snapshot.code,
    }


def _side_by_side(mappings: list[dict[str, Any]]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return {key: [mapping.get(key) for mapping in mappings] for key in keys}
