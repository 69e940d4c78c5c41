"""Commands for a cluster."""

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
    Force,
    Gpus,
    Host,
    Image,
    Namespace,
    Overrides,
    SpecFile,
    StoreUri,
    UiUrl,
)

if TYPE_CHECKING:
    from ..pipelines.kubeflow.connection import Kubeflow


def flag_overrides(image: str | None, gpus: int | None) -> list[str]:
    flags = {"cluster.image": image, "cluster.gpus": gpus}
    return [f"{key}={value}" for key, value in flags.items() if value is not None]


def cluster_spec(
    file: Path, overrides: list[str] | None, image: str | None, gpus: int | None, store: str
) -> Spec:
    spec = load_spec(file, [*(overrides or []), *flag_overrides(image, gpus)])
    for setting, path in (spec.locations() | {"--store": store}).items():
        if not path.startswith(S3):
            warning = f"pods will not see {path}. Set {setting} to an s3:// URI."
            print(f"Warning: {warning}", file=sys.stderr)
    if spec.cluster.image == DEFAULT_IMAGE:
        warning = f"{DEFAULT_IMAGE} is not published. Push your own build, and set cluster.image."
        print(f"Warning: {warning}", file=sys.stderr)
    return spec


def connect(
    host: str | None, namespace: str | None, ca_file: Path | None, ui_url: str | None = None
) -> "Kubeflow":
    from ..pipelines.kubeflow.connection import Kubeflow

    return Kubeflow(host, namespace, ca_file, ui_url)


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def hint_at_ui_url(kubeflow: "Kubeflow") -> None:
    if kubeflow.links_may_lack_a_ui:
        say("That address may have no UI. Give the UI's in --ui-url or KF_PIPELINES_UI_ENDPOINT.")


def compile_command(
    spec: SpecFile,
    output: Annotated[Path, Option("--output", "-o", help="The YAML file to write.")],
    image: Image = None,
    gpus: Gpus = None,
    store: StoreUri = DEFAULT_CLUSTER_STORE,
    target: Annotated[str, Option(metavar="kfp|kubernetes|argo", help="What reads it.")] = "kfp",
    cron: Annotated[str | None, Option(help="Adds a CronWorkflow to --target argo.")] = None,
    overrides: Overrides = None,
) -> None:
    """Compile the pipeline, with the spec baked in."""
    from ..pipelines import compile_pipeline

    if output.resolve() == spec.resolve():
        raise InputError(f"{output} is the spec itself. Write the pipeline elsewhere.")
    job = cluster_spec(spec, overrides, image, gpus, store)
    compile_pipeline(job, output, store=store, target=target, cron=cron)
    print(f"Wrote {output}.")


def upload(
    spec: SpecFile,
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
    from ..pipelines.kubeflow import uploading
    from ..pipelines.retrain.definition import compile_spec

    job = cluster_spec(spec, overrides, image, gpus, store)
    kubeflow = connect(host, namespace, ca_file, ui_url)
    compiled = compile_spec(job, store)
    uploaded = uploading.upload(kubeflow, compiled)
    link = kubeflow.link(f"pipelines/details/{uploaded.pipeline_id}/version/{uploaded.version_id}")
    print(f"{'Uploaded' if uploaded.is_new else 'Already uploaded'} {compiled.name}: {link}")
    hint_at_ui_url(kubeflow)


def submit(
    spec: SpecFile,
    wait: Annotated[bool, Option("--wait", help="Follow the run, and print its result.")] = False,
    as_json: Annotated[
        bool, Option("--json", help="Wait, and print the result as JSON, as `run` does.")
    ] = False,
    timeout: Annotated[
        float, Option(min=0, metavar="MINUTES", help="Stop waiting after this. The run goes on.")
    ] = 30 * 24 * 60,
    force: Force = False,
    image: Image = None,
    gpus: Gpus = None,
    store: StoreUri = DEFAULT_CLUSTER_STORE,
    overrides: Overrides = None,
    host: Host = None,
    ui_url: UiUrl = None,
    namespace: Namespace = None,
    ca_file: CaFile = None,
) -> None:
    """Start one run on Kubeflow. What the run form offers does not change."""
    from ..pipelines.kubeflow.following import RunFollower
    from ..pipelines.kubeflow.runs import start_run
    from ..pipelines.retrain.definition import compile_spec
    from .display import print_result

    job = cluster_spec(spec, overrides, image, gpus, store)
    kubeflow = connect(host, namespace, ca_file, ui_url)
    compiled = compile_spec(job, store)
    run_id = start_run(kubeflow, compiled, job.cluster.service_account, force)
    follower = RunFollower(kubeflow, run_id, compiled.tasks, say)
    print(f"Started {follower.link}", file=sys.stderr if as_json else sys.stdout, flush=True)
    hint_at_ui_url(kubeflow)
    if not wait and not as_json:
        return
    try:
        result = follower.wait(60 * timeout)
    except Failure as error:
        if as_json:
            print(json.dumps({"run": run_id, "error": str(error)}, indent=2))
        raise
    if result:
        print_result(job.name, result, as_json)
        return
    reason = (
        "The run succeeded, but the server gave no log, so its outcome is not known here. See the "
        f"report at {follower.link} or `userfold runs show {run_id} --store {store}`."
    )
    unknown = {"run": run_id, "outcome": None, "reason": reason}
    print(json.dumps(unknown, indent=2) if as_json else reason)


def doctor(
    spec: SpecFile,
    gpus: Gpus = None,
    store: StoreUri = DEFAULT_CLUSTER_STORE,
    overrides: Overrides = None,
    context: Annotated[str | None, Option(help="A context of your kubeconfig.")] = None,
    host: Host = None,
    namespace: Namespace = None,
    ca_file: CaFile = None,
) -> None:
    """Check that the cluster and the store have what a run needs."""
    from ..pipelines.doctor.checks import Doctor

    job = cluster_spec(spec, overrides, None, gpus, store)
    kubeflow = connect(host, namespace, ca_file) if host else None
    problems = 0
    for name, finding in Doctor(job, store, namespace, context, kubeflow).findings():
        print(f"{finding.state:<8} {name:<12} {finding.text}", flush=True)
        problems += finding.state == "problem"
    if problems:
        raise Failure("Found 1 problem." if problems == 1 else f"Found {problems} problems.")
