"""Commands for a cluster."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..core.errors import Failure, InputError
from ..core.images import DEFAULT_IMAGE
from ..core.locations import DEFAULT_CLUSTER_STORE, S3
from ..core.spec import Spec, load_spec
from .options import CaFile, Force, Gpus, Host, Image, Namespace, Overrides, SpecFile, StoreUri

if TYPE_CHECKING:
    from ..pipelines.kubeflow.connection import Kubeflow
    from ..pipelines.kubeflow.uploading import Uploaded


def cluster_spec(
    file: Path, overrides: list[str] | None, image: str | None, gpus: int | None, store: str
) -> Spec:
    flags = {"cluster.image": image, "cluster.gpus": gpus}
    given = [f"{key}={value}" for key, value in flags.items() if value is not None]
    spec = load_spec(file, [*(overrides or []), *given])
    for setting, path in (spec.locations() | {"--store": store}).items():
        if not path.startswith(S3):
            warning = f"pods will not see {path}. Set {setting} to an s3:// URI."
            print(f"Warning: {warning}", file=sys.stderr)
    if spec.cluster.image == DEFAULT_IMAGE:
        warning = f"{DEFAULT_IMAGE} is not published. Push your own build, and set cluster.image."
        print(f"Warning: {warning}", file=sys.stderr)
    return spec


def connect(host: str | None, namespace: str | None, ca_file: Path | None) -> "Kubeflow":
    from ..pipelines.kubeflow.connection import Kubeflow

    return Kubeflow(host, namespace, ca_file)


def upload_spec(kubeflow: "Kubeflow", spec: Spec, store: str) -> "Uploaded":
    from ..pipelines.compiling import compile_spec
    from ..pipelines.kubeflow import uploading

    uploaded = uploading.upload(kubeflow, compile_spec(spec, store))
    link = kubeflow.link(f"pipelines/details/{uploaded.pipeline_id}/version/{uploaded.version_id}")
    print(f"{'Uploaded' if uploaded.is_new else 'Already uploaded'} {uploaded.name}: {link}")
    if not uploaded.is_newest:
        print("That is an earlier version. The run form offers the newest first.")
    return uploaded


def compile_spec(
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
    namespace: Namespace = None,
    ca_file: CaFile = None,
) -> None:
    """Compile the pipeline and upload it, unless Kubeflow has it already."""
    job = cluster_spec(spec, overrides, image, gpus, store)
    upload_spec(connect(host, namespace, ca_file), job, store)


def submit(
    spec: SpecFile,
    wait: Annotated[bool, Option("--wait", help="Exit as the run does.")] = False,
    force: Force = False,
    image: Image = None,
    gpus: Gpus = None,
    store: StoreUri = DEFAULT_CLUSTER_STORE,
    overrides: Overrides = None,
    host: Host = None,
    namespace: Namespace = None,
    ca_file: CaFile = None,
) -> None:
    """Upload the pipeline if need be, and start a run."""
    from ..pipelines.kubeflow.runs import follow_run, start_run

    job = cluster_spec(spec, overrides, image, gpus, store)
    kubeflow = connect(host, namespace, ca_file)
    uploaded = upload_spec(kubeflow, job, store)
    run_id = start_run(kubeflow, uploaded, job.cluster.service_account, force)
    link = kubeflow.link(f"runs/details/{run_id}")
    print(f"Started {link}", flush=True)
    for state in follow_run(kubeflow, run_id) if wait else ():
        print(state.capitalize(), flush=True)
        if state in ("FAILED", "CANCELED"):
            raise Failure(f"The run ended as {state.lower()}. Its logs are at {link}")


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
    from ..pipelines.doctor.examination import Examination

    job = cluster_spec(spec, overrides, None, gpus, store)
    kubeflow = connect(host, namespace, ca_file) if host else None
    problems = 0
    for name, finding in Examination(job, store, namespace, context, kubeflow).findings():
        print(f"{finding.state:<8} {name:<12} {finding.text}", flush=True)
        problems += finding.state == "problem"
    if problems:
        raise Failure(f"A run would not finish: {problems} to mend.")
