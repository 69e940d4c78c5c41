"""Defines the `demo` command."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..core.spec import Spec, load_spec
from .local import run_with_progress
from .options import AsJson

if TYPE_CHECKING:
    from ..pipelines import RunResult


def demo(
    folder: Annotated[
        Path | None, Argument(help="The folder for the demo's data, spec and store.")
    ] = None,
    story: Annotated[
        bool, Option("--story", help="Simulate four weeks of retraining, scoring and alerts.")
    ] = False,
    store: Annotated[
        str | None, Option(metavar="URI", help="Use this store instead of one inside the folder.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run the pipeline on generated user events."""
    from ..pipelines.demo import write_demo
    from .display import print_result

    folder = folder or Path("userfold-story" if story else "userfold-demo")
    store = store or str(folder / "store")
    if story:
        _run_story(folder, store, as_json)
        return
    spec, events = write_demo(folder)
    job = load_spec(spec)
    print_result(job.name, run_with_progress(job, store, announces=False), as_json)
    if not as_json:
        command = ["userfold", "predict", "demo", str(events), "-o", "scores.csv", "--store", store]
        print(f"\nNext: {shlex.join(command)}")


def _run_story(folder: Path, store: str, as_json: bool) -> None:
    from ..pipelines.demo import story_weeks
    from .display import print_performance

    results = []
    for week in story_weeks(folder):
        print(f"\n{week.description}", file=sys.stderr if as_json else sys.stdout, flush=True)
        job = load_spec(week.spec)
        results.append(run_with_progress(job, store, announces=False))
        if not as_json:
            _print_week(job, store, results[-1])
    if as_json:
        print(json.dumps([result.model_dump() for result in results], indent=2))
        return
    scoring = results[-1].scoring
    print_performance(scoring.performance if scoring else [])
    print(f"\nNext: {shlex.join(['userfold', 'runs', 'list', '--store', store])}")
    print(f"  or: {shlex.join(['userfold', 'serve', 'shop', '--store', store])}")


def _print_week(job: Spec, store: str, result: "RunResult") -> None:
    """Shows the notification instead of sending it."""
    from ..components.conclude.ending import read_ending
    from ..components.conclude.notifications import add_alerts, compose_message
    from ..core.store import open_store
    from .display import print_verdict, wrap

    print_verdict(job.name, result)
    if result.scoring:
        print_verdict(job.name, result.scoring)
    print(f"Report: {result.artifacts.get('local_report', result.artifacts['report'])}")
    ending = read_ending(open_store(store), job.name, result.run, "retrain")
    add_alerts(job, ending)
    message = compose_message(ending, job.notify)
    if message:
        print(wrap(f'With USERFOLD_NOTIFY_URL set, you would be told: "{message.title}"'))
