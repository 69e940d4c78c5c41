"""Defines the commands `score` and `serve`, which use the live model."""

from typing import Annotated

from typer import Option

from ..core.locations import DEFAULT_STORE, absolute
from ..core.spec import load_spec
from .options import AsJson, AsOf, FailOn, Name, Overrides, SpecFile, StoreUri, outcome_overrides


def score(
    spec: SpecFile,
    store: StoreUri = DEFAULT_STORE,
    overrides: Overrides = None,
    data: Annotated[
        str | None, Option(metavar="PATH", help="The rows or the log to score. Sets scoring.path.")
    ] = None,
    as_of: AsOf = None,
    fail_on: FailOn = None,
    as_json: AsJson = False,
) -> None:
    """Run the scoring pipeline: score with the live model, check the scores, and store them."""
    job = load_spec(spec, [*(overrides or []), *outcome_overrides(fail_on)])
    if data:
        scoring = job.scoring.model_copy(update={"path": absolute(data)})
        job = job.model_copy(update={"scoring": scoring})
    from ..core.runs.result import check_outcome
    from ..pipelines.local_run.progress_display import command_progress
    from ..pipelines.score.local import run_scoring
    from .display import print_result

    with command_progress() as listen:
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
    from ..core.serving.server.hosting import serve_model

    serve_model(name, store, host, port, int(max_request_mb * 1e6), poll_seconds)
