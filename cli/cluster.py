"""Defines the commands `compile`, `upload`, `submit` and `doctor`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..core.errors import Failure, InputError
from ..core.images import DEFAULT_IMAGE
from ..core.locations import DEFAULT_CLUSTER_STORE, S3
from ..core.spec import Spec, load_spec
from .options import (
    CaFile,
    FailOn,
    Force,
    Gpus,
    Host,
    Image,
    Namespace,
    NoPromote,
    Overrides,
    Pipeline,
    SpecFile,
    StoreUri,
    UiUrl,
    outcome_overrides,
)

if TYPE_CHECKING:
    from ..pipelines.kubeflow.connection import Kubeflow


def flag_overrides(image: str | None, gpus: int | None) -> list[str]:
    """Returns the spec overrides that --image and --gpus stand for."""
    flags = {"cluster.image": image, "cluster.gpus": gpus}
    return [f"{key}={value}" for key, value in flags.items() if value is not None]


def load_cluster_spec(
    file: Path, overrides: list[str] | None, image: str | None, gpus: int | None, store: str
) -> Spec:
    """Loads a spec, and warns about settings that cannot work on a cluster."""
    spec = load_spec(file, [*(overrides or []), *flag_overrides(image, gpus)])
    for setting, path in (spec.locations() | {"--store": store}).items():
        if not path.startswith(S3):
            print_to_stderr(f"Warning: pods will not see {path}. Set {setting} to an s3:// URI.")
    if spec.cluster.image == DEFAULT_IMAGE:
        print_to_stderr(
            f"Warning: the image {DEFAULT_IMAGE} is not published. Build and push your own, and "
            "set cluster.image."
        )
    return spec


def connect(
    host: str | None, namespace: str | None, ca_file: Path | None, ui_url: str | None = None
) -> "Kubeflow":
    from ..pipelines.kubeflow.connection import Kubeflow

    return Kubeflow(host, namespace, ca_file, ui_url)


def print_to_stderr(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def warn_if_links_have_no_ui(kubeflow: "Kubeflow") -> None:
    if kubeflow.links_point_at_api_server:
        print_to_stderr(
            "That link points at the API server, which has no UI. Give the UI's address in "
            "--ui-url or KF_PIPELINES_UI_ENDPOINT."
        )


def compile_command(
    spec: SpecFile,
    output: Annotated[Path, Option("--output", "-o", help="The YAML file to write.")],
    pipeline: Pipeline = "retrain",
    image: Image = None,
    gpus: Gpus = None,
    store: StoreUri = DEFAULT_CLUSTER_STORE,
    target: Annotated[
        str, Option(metavar="kfp|kubernetes|argo", help="The system that will read the file.")
    ] = "kfp",
    cron: Annotated[
        str | None, Option(help="With --target argo, also write a CronWorkflow with this schedule.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Compile the pipeline to a YAML file that includes the spec."""
    from ..pipelines import compile_pipeline

    if output.resolve() == spec.resolve():
        raise InputError(f"{output} is the spec itself. Choose another file with -o.")
    job = load_cluster_spec(spec, overrides, image, gpus, store)
    compile_pipeline(job, output, store=store, target=target, cron=cron, pipeline=pipeline)
    print(f"Wrote {output}.")


def upload(
    spec: SpecFile,
    pipeline: Pipeline = "retrain",
    image: Image = None,
    gpus: Gpus = None,
    store: StoreUri = DEFAULT_CLUSTER_STORE,
    overrides: Overrides = None,
    host: Host = None,
    ui_url: UiUrl = None,
    namespace: Namespace = None,
    ca_file: CaFile = None,
) -> None:
    """Upload the pipeline, so that Kubeflow's run form offers this spec."""
    from ..pipelines.catalog import compile_named
    from ..pipelines.kubeflow import uploading

    job = load_cluster_spec(spec, overrides, image, gpus, store)
    kubeflow = connect(host, namespace, ca_file, ui_url)
    compiled = compile_named(pipeline, job, store)
    uploaded = uploading.upload(kubeflow, compiled)
    link = kubeflow.link(f"pipelines/details/{uploaded.pipeline_id}/version/{uploaded.version_id}")
    action = "Uploaded" if uploaded.is_new else "Already uploaded"
    print(f"{action} {compiled.name}: {link}")
    warn_if_links_have_no_ui(kubeflow)


def submit(
    spec: SpecFile,
    pipeline: Pipeline = "retrain",
    wait: Annotated[bool, Option("--wait", help="Follow the run, and print its result.")] = False,
    as_json: Annotated[
        bool, Option("--json", help="Wait, and print the result as JSON, as `run` does.")
    ] = False,
    timeout: Annotated[
        float,
        Option(min=0, metavar="MINUTES", help="Stop waiting after this long. The run continues."),
    ] = 30 * 24 * 60,
    force: Force = False,
    no_promote: NoPromote = False,
    fail_on: FailOn = None,
    image: Image = None,
    gpus: Gpus = None,
    store: StoreUri = DEFAULT_CLUSTER_STORE,
    overrides: Overrides = None,
    host: Host = None,
    ui_url: UiUrl = None,
    namespace: Namespace = None,
    ca_file: CaFile = None,
) -> None:
    """Start one run on Kubeflow, without changing the uploaded pipeline."""
    from ..core.runs.result import check_outcome
    from ..pipelines.catalog import compile_named
    from ..pipelines.kubeflow.following import RunFollower
    from ..pipelines.kubeflow.runs import start_run
    from .display import print_result

    if pipeline == "score" and (force or no_promote):
        raise InputError("--force and --no-promote are for the retraining pipeline.")
    overrides = [*(overrides or []), *outcome_overrides(fail_on, no_promote)]
    job = load_cluster_spec(spec, overrides, image, gpus, store)
    kubeflow = connect(host, namespace, ca_file, ui_url)
    compiled = compile_named(pipeline, job, store)
    run_id = start_run(kubeflow, compiled, job.cluster.service_account, force)
    follower = RunFollower(kubeflow, run_id, compiled.tasks, print_to_stderr)
    print(f"Started {follower.link}", file=sys.stderr if as_json else sys.stdout, flush=True)
    warn_if_links_have_no_ui(kubeflow)
    if not wait and not as_json:
        return
    try:
        result = follower.wait(60 * timeout)
    except Failure as error:
        error.run = run_id
        raise
    if result:
        print_result(job.name, result, as_json)
        check_outcome(job, result)
        return
    reason = (
        "The run succeeded, but the server gave no log, so its outcome is not known here. See the "
        f"report at {follower.link} or `userfold runs show {run_id} --store {store}`."
    )
    unknown_result = {"run": run_id, "outcome": None, "reason": reason}
    print(json.dumps(unknown_result, indent=2) if as_json else reason)


def doctor(
    spec: SpecFile,
    gpus: Gpus = None,
    store: StoreUri = DEFAULT_CLUSTER_STORE,
    overrides: Overrides = None,
    context: Annotated[str | None, Option(help="The kubeconfig context to use.")] = None,
    host: Host = None,
    namespace: Namespace = None,
    ca_file: CaFile = None,
) -> None:
    """Check that the cluster and the store have what a run needs."""
    from ..pipelines.doctor.checks import Doctor

    job = load_cluster_spec(spec, overrides, None, gpus, store)
    kubeflow = connect(host, namespace, ca_file) if host else None
    problem_count = 0
    for name, finding in Doctor(job, store, namespace, context, kubeflow).findings():
        print(f"{finding.state:<8} {name:<12} {finding.text}", flush=True)
        if finding.state == "problem":
            problem_count += 1
    if problem_count:
        noun = "problem" if problem_count == 1 else "problems"
        raise Failure(f"Found {problem_count} {noun}.")
