"""Prints progress to standard error, and results to standard output."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from ..core.formatting import format_number
from ..core.runs.result import RunResult

if TYPE_CHECKING:
    from ..core.registry.records import Version
    from ..core.registry.versions import Registry
    from ..pipelines.local_run.step_log import Listener

_COLOURS = {"promoted": "green", "rejected": "red", "failed": "red", "dead": "red"}


def _console(stderr: bool) -> Console:
    # No markup, because column names and labels are the user's text.
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress_display(notes: bool = True) -> Iterator["Listener"]:
    """Yields a listener that shows the steps' events as a progress bar and lines of text."""
    console = _console(stderr=True)
    progress = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}"),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[label]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    pending_notes: list[Text] = []  # these are printed below the step's own line, once it ends

    def remove_bars() -> None:
        for bar in progress.task_ids:
            progress.remove_task(bar)

    def listen(event: dict[str, Any]) -> None:
        kind = event["kind"]
        text = event["text"]
        if kind == "start":
            remove_bars()
            progress.add_task(text, total=None, label="")
        elif kind == "progress" and progress.task_ids:
            bar = progress.task_ids[-1]
            progress.update(bar, total=1, completed=event["share"], label=event["label"])
        elif kind == "heading":
            console.print(Text(text, "bold underline"))
        elif kind == "note" and notes:
            pending_notes.append(Text(f"  {text}", "dim"))
        elif kind == "warning":
            pending_notes.append(Text(f"  warning: {text}", "yellow"))
        elif kind == "waiting":
            console.print(Text(text, "yellow"))
        elif kind in ("done", "error"):
            remove_bars()
            if kind == "done":
                console.print(Text.assemble((f"{event['step']:<14}", "bold"), event["how"]))
            while pending_notes:
                console.print(pending_notes.pop(0))

    with progress:
        yield listen


def print_result(name: str, result: RunResult, as_json: bool) -> None:
    """Prints a run's metrics, outcome and artifacts."""
    if as_json:
        print(json.dumps(result.model_dump(warnings=False), indent=2))
        return
    console = _console(stderr=False)
    if result.metrics:
        console.print(_metrics_table(result))
    print_verdict(name, result)
    console.print()
    for label, uri in result.artifacts.items():
        console.print(f"{label:<14}{uri}")


def print_verdict(name: str, result: RunResult) -> None:
    version = f" {name}@{result.version}" if result.version else ""
    style = f"bold {_COLOURS.get(result.outcome, '')}"
    heading = Text(f"{result.outcome.capitalize()}{version}.", style)
    _console(stderr=False).print(Text.assemble(heading, f" {result.reason}"))


def _metrics_table(result: RunResult) -> Table:
    baseline_names = list(dict.fromkeys(chain.from_iterable(result.baselines.values())))
    table = Table("target", "on test users", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("model", "95% interval", *baseline_names):
        table.add_column(heading, justify="right")
    for target, metrics in result.metrics.items():
        baselines = result.baselines.get(target, {})
        for position, (metric, estimate) in enumerate(metrics.items()):
            baseline_values = [baselines.get(name, {}).get(metric) for name in baseline_names]
            table.add_row(
                target if position == 0 else "",
                metric,
                format_number(estimate.value),
                f"{format_number(estimate.low)} to {format_number(estimate.high)}",
                *map(format_number, baseline_values),
            )
    return table


def _describe_parent(version: "Version") -> str:
    if not version.parent:
        return "none"
    if version.warm_started:
        return f"compared with version {version.parent}, and warm-started from it"
    return f"compared with version {version.parent}"


def print_version(registry: "Registry", version: "Version") -> None:
    """Prints a version's lineage and metrics."""
    console = _console(stderr=False)
    pointer = registry.pointer()
    live = ", live" if pointer and pointer.version == version.number else ""
    console.print(Text(f"{registry.name}@{version.number}{live}", "bold"))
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
        console.print(f"{label:<12}{text}")
    console.print(_metrics_table(RunResult(run=version.run, metrics=version.metrics)))
