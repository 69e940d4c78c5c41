"""Defines the commands `compile`, `upload`, `submit`, `doctor`, `verify` and `schedule`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

from typer import Argument, Option, Typer

from ..core.errors import Failure, InputError
from ..core.images import DEFAULT_IMAGE
from ..core.locations import DEFAULT_CLUSTER_STORE, S3, absolute
from ..core.signals import on_stop_signals
from ..core.spec import Spec, load_spec, parse_spec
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
    from ..pipelines.kubeflow.client import Kubeflow

schedule_app = Typer(help="Retrain or score at set times.", no_args_is_help=True)
ScheduleName = Annotated[str, Argument(help="The schedule's name.")]


def _flag_overrides(image: str | None, gpus: int | None) -> list[str]:
    """Returns the spec overrides that --image and --gpus stand for."""
    flags = {"cluster.image": image, "cluster.gpus": gpus}
    return [f"{key}={value}" for key, value in flags.items() if value is not None]


def _load_cluster_spec(
    file: Path, overrides: list[str] | None, image: str | None, gpus: int | None, store: str
) -> Spec:
    """Loads a spec, and warns about settings that cannot work on a cluster."""
    spec = load_spec(file, [*(overrides or []), *_flag_overrides(image, gpus)])
    for setting, path in (spec.locations() | {"--store": store}).items():
        if not path.startswith(S3):
            _print_to_stderr(f"Warning: pods will not see {path}. Set {setting} to an s3:// URI.")
    if spec.scoring.write and spec.scoring.write.path:
        _print_to_stderr(
            f"Warning: pods can write to {spec.scoring.write.path} only if they mount it. For "
            "PostgreSQL, set scoring.write.url_variable."
        )
    _warn_of_default_image(spec)
    return spec


def _warn_of_default_image(spec: Spec) -> None:
    if spec.cluster.image == DEFAULT_IMAGE:
        _print_to_stderr(
            f"Warning: the image {DEFAULT_IMAGE} is not published. Build and push your own, and "
            "set cluster.image."
        )


def _connect(
    host: str | None, namespace: str | None, ca_file: Path | None, ui_url: str | None = None
) -> "Kubeflow":
    from ..pipelines.kubeflow.client import Kubeflow

    return Kubeflow(host, namespace, ca_file, ui_url)


def _print_to_stderr(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _say_how_to_get_links(kubeflow: "Kubeflow") -> None:
    from ..pipelines.kubeflow.client import NO_LINKS_HINT

    if not kubeflow.ui_url:
        _print_to_stderr(NO_LINKS_HINT)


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
    job = _load_cluster_spec(spec, overrides, image, gpus, store)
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
    from ..pipelines.compiler.targets import compile_for_kubeflow
    from ..pipelines.kubeflow import submitting

    job = _load_cluster_spec(spec, overrides, image, gpus, store)
    kubeflow = _connect(host, namespace, ca_file, ui_url)
    compiled = compile_for_kubeflow(pipeline, job, store)
    uploaded = submitting.upload(kubeflow, compiled)
    link = kubeflow.link(f"pipelines/details/{uploaded.pipeline_id}/version/{uploaded.version_id}")
    action = "Uploaded" if uploaded.is_new else "Already uploaded"
    print(f"{action} {compiled.name}: {link or f'version {uploaded.version_id}'}")
    _say_how_to_get_links(kubeflow)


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
    from ..pipelines.compiler.targets import compile_for_kubeflow
    from ..pipelines.kubeflow.following import RunFollower
    from ..pipelines.kubeflow.submitting import start_run
    from .display import print_result

    if pipeline == "score" and (force or no_promote):
        raise InputError("--force and --no-promote are for the retraining pipeline.")
    overrides = [*(overrides or []), *outcome_overrides(fail_on, no_promote)]
    job = _load_cluster_spec(spec, overrides, image, gpus, store)
    kubeflow = _connect(host, namespace, ca_file, ui_url)
    compiled = compile_for_kubeflow(pipeline, job, store)
    run_id = start_run(kubeflow, compiled, job.cluster.service_account, force)
    follower = RunFollower(kubeflow, run_id, compiled, _print_to_stderr)
    print(f"Started {follower.reference}", file=sys.stderr if as_json else sys.stdout, flush=True)
    _say_how_to_get_links(kubeflow)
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
        "The run succeeded, but the server gave no log, so its outcome is not known here. See "
        f"{follower.reference} or `userfold runs show {run_id} --store {store}`."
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

    job = _load_cluster_spec(spec, overrides, None, gpus, store)
    kubeflow = _connect(host, namespace, ca_file) if host else None
    problem_count = 0
    for name, finding in Doctor(job, store, namespace, context, kubeflow).findings():
        print(f"{finding.state:<8} {name:<12} {finding.text}", flush=True)
        if finding.state == "problem":
            problem_count += 1
    if problem_count:
        noun = "problem" if problem_count == 1 else "problems"
        raise Failure(f"Found {problem_count} {noun}.")


def verify(
    spec: Annotated[
        Path | None,
        Argument(
            metavar="[SPEC]", help="A spec whose `cluster` section to use. The rest is ignored."
        ),
    ] = None,
    image: Image = None,
    gpus: Gpus = None,
    store: StoreUri = DEFAULT_CLUSTER_STORE,
    overrides: Overrides = None,
    timeout: Annotated[
        float,
        Option(min=0, metavar="MINUTES", help="Terminate the run if it takes longer than this."),
    ] = 45,
    keep: Annotated[
        bool, Option("--keep", help="Skip the clean-up, so that you can inspect a failure.")
    ] = False,
    host: Host = None,
    ui_url: UiUrl = None,
    namespace: Namespace = None,
    ca_file: CaFile = None,
) -> None:
    """Test the installation: run the demo on Kubeflow, check its model, and clean up."""
    from ..pipelines.demo import DEMO_SPEC
    from ..pipelines.kubeflow.verification import MIN_ROC_AUC, Verification, throwaway_spec

    overrides = [*(overrides or []), *_flag_overrides(image, gpus)]
    unsupported = [text for text in overrides if not text.strip().startswith("cluster")]
    if unsupported:
        raise InputError(f"`verify` takes only cluster.* keys in --set, not {unsupported[0]!r}.")
    base_spec = load_spec(spec, overrides) if spec else parse_spec(DEMO_SPEC, overrides)
    store = absolute(store)
    job = throwaway_spec(base_spec.cluster, store)
    _warn_of_default_image(job)
    kubeflow = _connect(host, namespace, ca_file, ui_url)
    verification = Verification(kubeflow, job, store, _print_to_stderr)
    verification.check_name_is_free()
    try:
        with on_stop_signals(_interrupt):
            verification.run(60 * timeout)
            roc_auc = verification.score_promoted_model()
    finally:
        leftovers = [] if keep else verification.clean_up()
        for message in leftovers:
            _print_to_stderr(message)
        if keep:
            _print_to_stderr(
                f"Kept the run, experiment, pipeline and store folder named {job.name}."
            )
        elif not leftovers:
            _print_to_stderr(
                f"Removed the run, experiment, pipeline and store folder named {job.name}."
            )
    if roc_auc < MIN_ROC_AUC:
        raise Failure(
            f"The promoted model has a ROC AUC of {roc_auc:.3f} on fresh rows, and should have at "
            f"least {MIN_ROC_AUC}. Check that the image is built from this version of userfold."
        )
    print(f"The installation works. The promoted model has a ROC AUC of {roc_auc:.3f}.")
    if leftovers:
        raise Failure("Not everything could be removed. The lines above say what is left.")


def _interrupt() -> NoReturn:
    raise Failure("The command was interrupted before the run ended.")


@schedule_app.command("create")
def create_schedule(
    spec: SpecFile,
    cron: Annotated[
        str, Option(help='A five-field cron expression, such as "0 2 * * 1" for Mondays at 02:00.')
    ],
    name: Annotated[
        str | None, Option(help="The schedule's name. By default, NAME, or NAME-score.")
    ] = None,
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
    """Create or replace a schedule, without changing the uploaded pipeline."""
    from ..pipelines.compiler.targets import compile_for_kubeflow
    from ..pipelines.cron import next_times, normalise_cron
    from ..pipelines.kubeflow.schedules import create_or_replace_schedule, is_paused

    times = next_times(normalise_cron(cron))
    job = _load_cluster_spec(spec, overrides, image, gpus, store)
    name = name or (f"{job.name}-score" if pipeline == "score" else job.name)
    kubeflow = _connect(host, namespace, ca_file, ui_url)
    compiled = compile_for_kubeflow(pipeline, job, store)
    schedule, replaced = create_or_replace_schedule(
        kubeflow, compiled, name, cron, job.cluster.service_account
    )
    link = kubeflow.link(f"recurringrun/details/{schedule.recurring_run_id}")
    action = "Replaced" if replaced else "Created"
    print(f"{action} the schedule {name}: {link or f'id {schedule.recurring_run_id}'}")
    _say_how_to_get_links(kubeflow)
    if is_paused(schedule):
        print(f"It is still paused. To start it: userfold schedule resume {name}")
    print("The next runs start at these times, if the cluster's clock is on UTC:")
    for time in times:
        print(f"  {time:%a %Y-%m-%d %H:%M}")


@schedule_app.command("list")
def list_schedules(host: Host = None, namespace: Namespace = None, ca_file: CaFile = None) -> None:
    """List the schedules in the namespace."""
    from ..pipelines.kubeflow.schedules import fetch_schedules, is_paused

    schedules = fetch_schedules(_connect(host, namespace, ca_file))
    width = max((len(schedule.display_name) for schedule in schedules), default=0)
    for schedule in schedules:
        state = "paused" if is_paused(schedule) else "active"
        print(f"{schedule.display_name:<{width}}  {state}  {_describe_trigger(schedule.trigger)}")
    if not schedules:
        print("There are no schedules.")


def _describe_trigger(trigger: Any) -> str:
    """Returns the trigger's cron expression, without its seconds field if that is 0."""
    if not trigger or not trigger.cron_schedule:
        return "at intervals"
    fields = trigger.cron_schedule.cron.split()
    if len(fields) == 6 and fields[0] == "0":
        fields = fields[1:]
    return " ".join(fields)


@schedule_app.command()
def pause(
    name: ScheduleName, host: Host = None, namespace: Namespace = None, ca_file: CaFile = None
) -> None:
    """Pause a schedule, so that it starts no runs until it is resumed."""
    from ..pipelines.kubeflow.schedules import change_schedule

    change_schedule(_connect(host, namespace, ca_file), name, "disable")
    print(f"Paused {name}.")


@schedule_app.command()
def resume(
    name: ScheduleName, host: Host = None, namespace: Namespace = None, ca_file: CaFile = None
) -> None:
    """Resume a paused schedule. Runs that it missed are not made up."""
    from ..pipelines.kubeflow.schedules import change_schedule

    change_schedule(_connect(host, namespace, ca_file), name, "enable")
    print(f"Resumed {name}.")


@schedule_app.command()
def delete(
    name: ScheduleName, host: Host = None, namespace: Namespace = None, ca_file: CaFile = None
) -> None:
    """Delete a schedule. The models that it trained are kept."""
    from ..pipelines.kubeflow.schedules import change_schedule

    change_schedule(_connect(host, namespace, ca_file), name, "delete")
    print(f"Deleted {name}.")
