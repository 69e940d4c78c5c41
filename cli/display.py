"""Prints results to standard output, with the verdict first and within 80 columns."""

import json
import math
from itertools import chain
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..core.evaluation.performance import Performance
from ..core.evaluation.results import Estimate, misleading_metrics
from ..core.formatting import format_number
from ..core.runs.result import RunResult, ScoringResult
from . import listing

if TYPE_CHECKING:
    from ..core.registry.records import Version
    from ..core.registry.versions import Registry
    from ..core.runs.comparison import RunComparison

_WIDTH = 80
_COLOURS = {"promoted": "green", "scored": "green"}
_COLOURS |= dict.fromkeys(["rejected", "failed", "dead"], "red")
_MAIN_ARTIFACTS = ("report", "local_report", "bundle", "scores")
_NEWEST_SETS_SHOWN = 4
_BASELINES_SHOWN = 3


def _console() -> Console:
    # No markup, because column names and labels are the user's text.
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, width=_WIDTH)


def print_result(
    name: str,
    result: RunResult | ScoringResult,
    as_json: bool,
    in_full: bool = False,
    has_cutoffs: bool = False,
) -> None:
    """Prints the verdict, and the main metrics and artifacts or, `in_full`, all of them."""
    if as_json:
        print(json.dumps(result.model_dump(warnings=False), indent=2))
        return
    print_verdict(name, result)
    if isinstance(result, RunResult) and result.metrics:
        _print_metrics(result, in_full, has_cutoffs)
    elif isinstance(result, RunResult) and result.validation:
        scores = result.headline_validation().items()
        listed = ", ".join(f"{name} {format_number(value)}" for name, value in scores)
        print(f"\n{wrap(f'On validation users: {listed}.')}")
    scoring = result.scoring if isinstance(result, RunResult) else result
    if scoring:
        if scoring is not result:
            print_verdict(name, scoring)
        print_performance(scoring.performance[0 if in_full else -_NEWEST_SETS_SHOWN :])
    print()
    # A run that `--until` cuts short is for the outputs of its steps.
    shows_all = in_full or (isinstance(result, RunResult) and not result.metrics)
    for label, uri in result.artifacts.items():
        if shows_all or label in _MAIN_ARTIFACTS:
            print(f"{label:<14}{uri}")  # whole, so that it can be copied
    if isinstance(result, RunResult) and result.outcome == "rejected" and result.blocking_targets:
        print(f"\nTo make it live anyway, run: userfold models promote {name}@{result.run}")


def print_verdict(name: str, result: RunResult | ScoringResult) -> None:
    heading = result.outcome.capitalize()
    if isinstance(result, ScoringResult):
        heading = "Scoring stopped" if result.outcome == "stopped" else heading
    elif result.version:
        heading += f" {name}@{result.version}"
    text = Text(wrap(f"{heading}. {result.reason}"))
    text.stylize(f"bold {_COLOURS.get(result.outcome, '')}", 0, len(heading) + 1)
    _console().print(text)


def wrap(text: str, indent: str = "") -> str:
    return listing.wrap(text, _WIDTH, indent)


def _new_table(first_heading: str, *headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column(first_heading, overflow="fold")
    for heading in headings:
        table.add_column(heading, justify="right", overflow="fold")
    return table


def _interval(estimate: Estimate) -> str:
    return f"{format_number(estimate.low)} to {format_number(estimate.high)}"


def _strongest(baselines: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    """Keeps the baselines that fit on a line: the live model, and those with the lowest loss."""

    def rank(name: str) -> tuple[bool, float]:
        metrics = baselines[name]
        return name != "live", metrics.get("rmse", metrics.get("log_loss", math.inf))

    kept = sorted(baselines, key=rank)[:_BASELINES_SHOWN]
    return {name: metrics for name, metrics in baselines.items() if name in kept}


def print_comparison(comparison: "RunComparison") -> None:
    table = _new_table("run", *comparison.runs)
    table.add_row("outcome", *comparison.outcomes)
    for key, values in comparison.differences.items():
        table.add_row(key, *("default" if value is None else str(value) for value in values))
    table.add_section()
    for users, scores in (("validation", comparison.validation), ("test", comparison.test)):
        for metric, values in scores.items():
            table.add_row(f"{users} {metric}", *map(format_number, values))
    _console().print(table)
    if not comparison.differences:
        print("These runs have the same spec, data and code.")


def _print_metrics(result: RunResult, in_full: bool, has_cutoffs: bool) -> None:
    hidden = misleading_metrics(has_cutoffs)
    for target, metrics in result.metrics.items():
        baselines = _strongest(result.baselines.get(target, {}))
        table = _new_table(target, "on test users", "95% interval", *baselines)
        shown = [name for name in metrics if name not in hidden]
        for metric in shown if in_full else result.headline_metrics(target):
            table.add_row(
                metric,
                format_number(metrics[metric].value),
                _interval(metrics[metric]),
                *(format_number(values.get(metric)) for values in baselines.values()),
            )
        print()
        _console().print(table)
    print()


def print_performance(records: list[Performance]) -> None:
    """Prints how well each set of scores did, beside what its version's test promised."""
    for column in dict.fromkeys(chain.from_iterable(record.targets for record in records)):
        own_records = [record for record in records if column in record.targets]
        metric = own_records[-1].targets[column].main_metric
        table = _new_table("scores of", "version", "users", metric, "95% interval", "promised", "")
        for record in own_records:
            target = record.targets[column]
            real, promised = target.metrics.get(metric), target.promised.get(metric)
            table.add_row(
                record.date,
                str(record.version),
                f"{target.users:,}",
                format_number(real.value if real else None),
                _interval(real) if real else "",
                format_number(promised.value if promised else None),
                "decayed" if target.has_decayed else "",
            )
        print(f"\nReal performance on {column}, measured once the labels were in:")
        _console().print(table)


def _describe_parent(version: "Version") -> str:
    if not version.parent:
        return "none"
    if version.warm_started:
        return f"compared with version {version.parent}, and warm-started from it"
    return f"compared with version {version.parent}"


def print_version(registry: "Registry", version: "Version") -> None:
    """Prints a version's lineage and metrics."""
    pointer = registry.pointer()
    live = ", live" if pointer and pointer.version == version.number else ""
    _console().print(Text(f"{registry.name}@{version.number}{live}", "bold"))
    facts = {
        "created": version.created,
        "run": version.run,
        "parent": _describe_parent(version),
        "code": version.code,
        "bundle": registry.store.uri(version.bundle),
        "spec": registry.store.uri(f"{version.bundle}/spec.yaml"),
    }
    inputs = [("input", f"{file.uri} ({file.version})") for file in version.files]
    for label, text in (*facts.items(), *inputs):
        print(f"{label:<12}{text}")
    result = RunResult(run=version.run, metrics=version.metrics)
    _print_metrics(result, in_full=True, has_cutoffs=bool(version.spec.get("cutoffs")))
