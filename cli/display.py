"""Progress goes to standard error, and results to standard output."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from ..pipelines.local import Listener
from ..pipelines.result import RunResult

_COLOURS = {"promoted": "green", "rejected": "red"}


def _console(stderr: bool) -> Console:
    # No markup, because column names and labels are the user's text.
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def showing_progress() -> Iterator[Listener]:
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
    remarks: list[Text] = []

    def listen(event: dict[str, Any]) -> None:
        kind, text = event["kind"], event["text"]
        if kind == "start":
            progress.add_task(text, total=None, label="")
        elif kind == "progress":
            bar = progress.task_ids[-1]
            progress.update(bar, total=1, completed=event["share"], label=event["label"])
        elif kind == "note":
            remarks.append(Text(f"  {text}", "dim"))
        elif kind == "warning":
            remarks.append(Text(f"  warning: {text}", "yellow"))
        elif kind in ("done", "error"):
            for bar in progress.task_ids:
                progress.remove_task(bar)
            if kind == "done":
                console.print(Text.assemble((f"{event['step']:<14}", "bold"), event["how"]))
            while remarks:
                console.print(remarks.pop(0))

    with progress:
        yield listen


def print_result(name: str, result: RunResult) -> None:
    console = _console(stderr=False)
    if result.metrics:
        console.print(_metrics_table(result))
    version = f" {name}@{result.version}" if result.version else ""
    heading = (
        f"{result.outcome.capitalize()}{version}.",
        f"bold {_COLOURS.get(result.outcome, '')}",
    )
    console.print(Text.assemble(heading, f" {result.reason}\n"))
    for label, uri in result.artifacts.items():
        console.print(f"{label:<12}{uri}")


def _metrics_table(result: RunResult) -> Table:
    rivals = list({name: None for found in result.baselines.values() for name in found})
    table = Table("target", "on test users", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("model", "95% interval", *rivals):
        table.add_column(heading, justify="right")
    for target, metrics in result.metrics.items():
        for position, (metric, estimate) in enumerate(metrics.items()):
            others = [result.baselines[target].get(rival, {}).get(metric) for rival in rivals]
            table.add_row(
                "" if position else target,
                metric,
                _number(estimate.value),
                f"{_number(estimate.low)} to {_number(estimate.high)}",
                *map(_number, others),
            )
    return table


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.4g}"
