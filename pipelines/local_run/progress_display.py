"""Shows the progress of a run on this machine, on standard error."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from ...core.progress import Listener


@contextmanager
def progress_display(notes: bool = True) -> Iterator[Listener]:
    """Yields a listener that shows the steps' events as a progress bar and lines of text."""
    # No markup, because column names and labels are the user's text.
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    progress = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}"),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[label]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not (console.is_terminal or console.is_jupyter),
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
        elif kind in ("waiting", "alert"):
            console.print(Text(text, "yellow"))
        elif kind in ("done", "error"):
            remove_bars()
            if kind == "done":
                console.print(Text.assemble((f"{event['step']:<14}", "bold"), event["how"]))
            while pending_notes:
                console.print(pending_notes.pop(0))

    with progress:
        yield listen


@contextmanager
def command_progress(notes: bool = True) -> Iterator[Listener]:
    """Also sends what users' classes print to standard error, away from the command's result."""
    sys.stdout.flush()
    standard_output = os.dup(1)
    os.dup2(2, 1)  # for compiled libraries and worker processes
    try:
        with redirect_stdout(sys.stderr), progress_display(notes) as listener:
            yield listener
    finally:
        os.dup2(standard_output, 1)
        os.close(standard_output)
