"""Progress goes to standard error, and results to standard output."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from ..core.formatting import format_number
from ..core.runs.result import RunResult

if TYPE_CHECKING:
    from ..core.registry.versions import Registry, Version
    from ..pipelines.local_run.step_log import Listener

_COLOURS = {"promoted": "green", "rejected": "red", "failed": "red", "dead": "red"}


def _console(stderr: bool) -> Console:
    # No markup, because column names and labels are the user's text.
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def showing_progress() -> Iterator["Listener"]:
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
            for bar in progress.task_ids:
                progress.remove_task(bar)
            progress.add_task(text, total=None, label="")
        elif kind == "progress" and progress.task_ids:
            bar = progress.task_ids[-1]
            progress.update(bar, total=1, completed=event["share"], label=event["label"])
        elif kind == "note":
            remarks.append(Text(f"  {text}", "dim"))
        elif kind == "warning":
            remarks.append(Text(f"  warning: {text}", "yellow"))
        elif kind == "waiting":
            console.print(Text(text, "yellow"))
        elif kind in ("done", "error"):
            for bar in progress.task_ids:
                progress.remove_task(bar)
            if kind == "done":
                console.print(Text.assemble((f"{event['step']:<14}", "bold"), event["how"]))
            while remarks:
                console.print(remarks.pop(0))

    with progress:
        yield listen


def print_result(name: str, result: RunResult, as_json: bool) -> None:
    if as_json:
        return print(json.dumps(result.model_dump(warnings=False), indent=2))
    console = _console(stderr=False)
    if result.metrics:
        console.print(_metrics_table(result))
    print_verdict(name, result)
    console.print()
    for label, uri in result.artifacts.items():
        console.print(f"{label:<14}{uri}")


def print_verdict(name: str, result: RunResult) -> None:
    version = f" {name}@{result.version}" if result.version else ""
    heading = f"{result.outcome.capitalize()}{version}.", f"bold {_COLOURS.get(result.outcome, '')}"
    _console(stderr=False).print(Text.assemble(heading, f" {result.reason}"))


def _metrics_table(result: RunResult) -> Table:
    rivals = list({name: None for found in result.baselines.values() for name in found})
    table = Table("target", "on test users", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("model", "95% interval", *rivals):
        table.add_column(heading, justify="right")
    for target, metrics in result.metrics.items():
        for position, (metric, estimate) in enumerate(metrics.items()):
            others = [
                result.baselines.get(target, {}).get(live_version, {}).get(metric)
                for live_version in rivals
            ]
            table.add_row(
                "" if position else target,
                metric,
                format_number(estimate.value),
                f"{format_number(estimate.low)} to {format_number(estimate.high)}",
                *map(format_number, others),
            )
    return table


def print_version(registry: "Registry", version: "Version") -> None:
    console, pointer = _console(stderr=False), registry.pointer()
    live = ", live" if pointer and pointer.version == version.number else ""
    console.print(Text(f"{registry.name}@{version.number}{live}", "bold"))
    warm = ", and warm-started from it" * version.warm_started
    facts = {
        "created": version.created,
        "run": version.run,
        "parent": f"compared with {version.parent}{warm}" if version.parent else "none",
        "code": version.code,
        "bundle": registry.store.uri(version.bundle),
        "spec": registry.store.uri(f"{version.bundle}/spec.yaml"),
    }
    inputs = [("input", f"{file.uri} ({file.version})") for file in version.files]
    for label, text in (*facts.items(), *inputs):
        console.print(f"{label:<12}{text}")
    console.print(_metrics_table(RunResult(run=version.run, metrics=version.metrics)))
