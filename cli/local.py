"""Defines the commands that work on this machine, from `init` and `run` to `serve` and `demo`."""

import json
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ..core.errors import InputError
from ..core.formatting import format_number
from ..core.locations import DEFAULT_STORE, S3
from ..core.plugins import add_import_path
from ..core.progress import listening
from ..core.spec import Spec, load_spec
from ..core.spec.loading import with_rows_to_score
from .listing import print_rows
from .options import (
    AsJson,
    AsOf,
    FailOn,
    Force,
    Name,
    NoPromote,
    Overrides,
    RayAddress,
    SpecFile,
    StoreUri,
    outcome_overrides,
)

if TYPE_CHECKING:
    from ..core.evaluation.results import BacktestResult
    from ..pipelines import RunResult

Data = Annotated[str, Argument(metavar="DATA", help="A file, folder, glob or s3:// URI.")]


def run(
    spec: SpecFile,
    store: StoreUri = DEFAULT_STORE,
    overrides: Overrides = None,
    until: Annotated[str | None, Option(metavar="STEP", help="Stop after this step.")] = None,
    force: Force = False,
    no_promote: NoPromote = False,
    fail_on: FailOn = None,
    ray: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Run the pipeline: split, compute statistics, train, evaluate and export."""
    job = load_spec(spec, [*(overrides or []), *outcome_overrides(fail_on, no_promote)])
    from ..core.runs.ray_cluster import using_ray
    from ..core.runs.result import check_outcome
    from .display import print_result

    with using_ray(ray):
        result = _run_with_progress(job, store, until, force)
    print_result(job.name, result, as_json)
    if until is None:
        check_outcome(job, result)


def _run_with_progress(
    job: Spec, store: str, until: str | None = None, force: bool = False, announces: bool = True
) -> "RunResult":
    from ..pipelines.local_run.pipelines import run_with_listener
    from ..pipelines.local_run.progress_display import command_progress

    with command_progress() as listen:
        result = run_with_listener(job, store, until, force, listen, announces=announces)
    if result.artifacts.get("report", "").startswith(S3):
        _download_report(job.name, result)
    return result


def _download_report(name: str, result: "RunResult") -> None:
    """Adds a local copy of the report to the result, because browsers cannot open s3:// URIs."""
    from ..core.store import locate, open_store

    bucket, remote_path = locate(result.artifacts["report"])
    local_store = open_store(DEFAULT_STORE)
    local_path = f"reports/{name}-{result.run}.html"
    with suppress(OSError):  # the working directory may be read-only
        local_store.write(local_path, bucket.require(remote_path))
        result.artifacts["local_report"] = local_store.uri(local_path)


def predict(
    model: Annotated[str, Argument(metavar="MODEL", help="A bundle's path, NAME or NAME@VERSION.")],
    data: Data,
    output: Annotated[
        str, Option("--output", "-o", help="The .csv, .tsv or .parquet file to write.")
    ],
    store: StoreUri = DEFAULT_STORE,
    overrides: Overrides = None,
    as_of: AsOf = None,
    explain: Annotated[
        int, Option(metavar="K", min=0, help="Add the K features that move each prediction most.")
    ] = 0,
    embedding: Annotated[
        bool, Option("--embedding", help="Add the vector that each prediction is computed from.")
    ] = False,
) -> None:
    """Score rows with a trained model or, if it has cut-offs, each user of a log."""
    from ..core.inference.scoring import score_files, spec_for_scoring
    from ..core.registry.versions import find_bundle

    bundle = find_bundle(model, store)
    spec = spec_for_scoring(bundle, overrides or [])
    add_import_path(spec.code)
    summary = score_files(bundle, spec, data, output, as_of, explain, embedding)
    print(f"Wrote {summary.rows:,} predictions to {output}.")
    for sentence in summary.describe_skipped():
        print(sentence)
    for warning in summary.warnings:
        print(f"Warning: {warning}", file=sys.stderr)


def init(
    user: Annotated[str, Option(metavar="COLUMN", help="The column of user ids.")],
    data: Annotated[
        str,
        Argument(
            metavar="[DATA]",
            help="A file, folder, glob or s3:// URI. For a database, use --set data.source=….",
        ),
    ] = "",
    target: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A column to predict. Repeat this for several."),
    ] = None,
    observed: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Take the first --target as the time to an event, which is censored where this "
            "column is false.",
        ),
    ] = None,
    time: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The column that orders each user's rows in time."),
    ] = None,
    churn: Annotated[
        str | None,
        Option(
            metavar="SPAN", help="From a log, predict who has no row in this span, such as 90d."
        ),
    ] = None,
    comeback: Annotated[
        str | None,
        Option(
            metavar="SPAN",
            help="From a log, predict when each user comes back, up to this span, such as 180d.",
        ),
    ] = None,
    sums: Annotated[
        list[str] | None,
        Option(
            "--sum", metavar="COLUMN", help="From a log, predict each user's sum of this column."
        ),
    ] = None,
    items: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="From a log, predict which values of this column come --within a span, or next.",
        ),
    ] = None,
    within: Annotated[
        str | None,
        Option(metavar="SPAN", help="The span of --sum and --items. By default, that of --churn."),
    ] = None,
    output: Annotated[Path, Option("--output", "-o", help="The spec to write.")] = Path(
        "spec.yaml"
    ),
    overrides: Overrides = None,
) -> None:
    """Write a commented spec for your data, with inferred types."""
    from ..pipelines.log_draft import LabelFlags, draft_log_spec
    from ..pipelines.table_draft import draft_table_spec

    if output.exists():
        raise InputError(f"{output} exists already. Remove it, or choose another file with -o.")
    if bool(target) == bool(churn or comeback or sums or items or within):
        raise InputError(
            "Say what to predict in one way: --target COLUMN for a table that has its labels, or "
            "--churn 90d, --comeback 180d, --items COLUMN or --sum COLUMN --within 90d for a log."
        )
    if observed and not target:
        raise InputError("--observed goes with --target. For a log, --comeback 180d is enough.")
    with listening(_print_event):
        if target:
            text = draft_table_spec(
                data, user, target, time, output.parent, overrides or [], observed
            )
        else:
            flags = LabelFlags(churn, sums or [], within, comeback, items)
            text = draft_log_spec(data, user, time, flags, output.parent, overrides or [])
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(text, encoding="utf-8")
    print(f"Wrote {output}. Review it, then run: userfold run {shlex.quote(str(output))}")


def _print_event(event: dict[str, Any]) -> None:
    if event["kind"] != "progress":
        print(f"{event['kind'].capitalize()}: {event['text']}", file=sys.stderr)


def score(
    spec: SpecFile,
    store: StoreUri = DEFAULT_STORE,
    overrides: Overrides = None,
    data: Annotated[
        str | None,
        Option(metavar="PATH", help="Score these rows or this log, and skip scoring.write."),
    ] = None,
    as_of: AsOf = None,
    fail_on: FailOn = None,
    ray: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Run the scoring pipeline: score with the live model, check the scores, and store them."""
    job = load_spec(spec, [*(overrides or []), *outcome_overrides(fail_on)])
    if data:
        with listening(_print_event):
            job = with_rows_to_score(job, data)
    from ..core.runs.ray_cluster import using_ray
    from ..core.runs.result import check_outcome
    from ..pipelines.local_run.pipelines import run_scoring
    from ..pipelines.local_run.progress_display import command_progress
    from .display import print_result

    with using_ray(ray), command_progress() as listen:
        result = run_scoring(job, store, as_of, listen)
    print_result(job.name, result, as_json)
    check_outcome(job, result)


def serve(
    name: Name,
    store: StoreUri = DEFAULT_STORE,
    host: Annotated[
        str, Option(help="The address to listen on. There is no sign-in, so open it with care.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65_535, help="With 0, any free port.")] = 8080,
    max_request_mb: Annotated[
        float, Option(min=0.001, help="Refuse requests of more megabytes than this.")
    ] = 8,
    poll_seconds: Annotated[
        float, Option(min=0.05, help="How often to look for a promotion or a rollback.")
    ] = 2,
) -> None:
    """Serve the live model over HTTP, with the Open Inference Protocol (KServe v2)."""
    from ..core.serving.server.app import serve_model

    serve_model(name, store, host, port, int(max_request_mb * 1e6), poll_seconds)


def backtest(
    spec: SpecFile,
    store: StoreUri = DEFAULT_STORE,
    overrides: Overrides = None,
    dates: Annotated[int, Option(min=1, help="The number of newest cut-offs to try.")] = 4,
    as_json: AsJson = False,
) -> None:
    """Train as of past cut-offs, and score each model on what came next. Nothing is promoted."""
    job = load_spec(spec, overrides or [])
    from ..pipelines.backtest import run_backtest
    from ..pipelines.local_run.progress_display import command_progress

    with command_progress(notes=False) as listen:
        result = run_backtest(job, store, dates, listen)
    if as_json:
        print(json.dumps(result.model_dump(), indent=2))
    else:
        _print_backtest(job, result)


def _print_backtest(spec: Spec, result: "BacktestResult") -> None:
    for target in spec.targets:
        column, metric = target.column, target.task_class.HEADLINE_METRICS[0]
        rows = []
        for date in result.dates:
            estimate = date.metrics.get(column, {}).get(metric)
            if estimate:
                low, high = format_number(estimate.low), format_number(estimate.high)
                row = {
                    "as of": date.as_of,
                    "users": f"{date.users:,}",
                    "model": format_number(estimate.value),
                    "95% interval": f"{low} to {high}",
                }
                for name, metrics in date.baselines[column].items():
                    row[name] = format_number(metrics.get(metric))
                rows.append(row)
        print(f"\n{column}: {metric}")
        print_rows(rows, as_json=False, empty_message="It is undefined at every date.")
    for as_of, reason in result.skipped.items():
        print(f"\nSkipped {as_of}: {reason}")
    print(f"\nNothing was promoted. Report: {result.artifacts['report']}")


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
    print_result(job.name, _run_with_progress(job, store, announces=False), as_json)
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
        results.append(_run_with_progress(job, store, announces=False))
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
    from ..pipelines.local_run.announcing import notification_title
    from .display import print_verdict, wrap

    print_verdict(job.name, result)
    if result.scoring:
        print_verdict(job.name, result.scoring)
    print(f"Report: {result.artifacts.get('local_report', result.artifacts['report'])}")
    if title := notification_title(job, store, result.run):
        print(wrap(f'With USERFOLD_NOTIFY_URL set, you would be told: "{title}"'))
