"""Defines `userfold schedule`, which manages recurring runs on Kubeflow."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

from ..core.locations import DEFAULT_CLUSTER_STORE
from .cluster import connect, load_cluster_spec, warn_if_links_have_no_ui
from .options import (
    CaFile,
    Gpus,
    Host,
    Image,
    Namespace,
    Overrides,
    Pipeline,
    SpecFile,
    StoreUri,
    UiUrl,
)

app = Typer(help="Retrain or score at set times.", no_args_is_help=True)

ScheduleName = Annotated[str, Argument(help="The schedule's name.")]


@app.command()
def create(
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
    from ..pipelines.catalog import compile_named
    from ..pipelines.cron import next_times, normalise_cron
    from ..pipelines.kubeflow.schedules import create_or_replace_schedule, is_paused

    times = next_times(normalise_cron(cron))
    job = load_cluster_spec(spec, overrides, image, gpus, store)
    name = name or (f"{job.name}-score" if pipeline == "score" else job.name)
    kubeflow = connect(host, namespace, ca_file, ui_url)
    compiled = compile_named(pipeline, job, store)
    schedule, replaced = create_or_replace_schedule(
        kubeflow, compiled, name, cron, job.cluster.service_account
    )
    link = kubeflow.link(f"recurringrun/details/{schedule.recurring_run_id}")
    print(f"{'Replaced' if replaced else 'Created'} the schedule {name}: {link}")
    warn_if_links_have_no_ui(kubeflow)
    if is_paused(schedule):
        print(f"It is still paused. To start it: userfold schedule resume {name}")
    print("The next runs start at these times, if the cluster's clock is on UTC:")
    for time in times:
        print(f"  {time:%a %Y-%m-%d %H:%M}")


@app.command("list")
def list_schedules(host: Host = None, namespace: Namespace = None, ca_file: CaFile = None) -> None:
    """List the schedules in the namespace."""
    from ..pipelines.kubeflow.schedules import fetch_schedules, is_paused

    schedules = fetch_schedules(connect(host, namespace, ca_file))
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


@app.command()
def pause(
    name: ScheduleName, host: Host = None, namespace: Namespace = None, ca_file: CaFile = None
) -> None:
    """Pause a schedule, so that it starts no runs until it is resumed."""
    from ..pipelines.kubeflow.schedules import change_schedule

    change_schedule(connect(host, namespace, ca_file), name, "disable")
    print(f"Paused {name}.")


@app.command()
def resume(
    name: ScheduleName, host: Host = None, namespace: Namespace = None, ca_file: CaFile = None
) -> None:
    """Resume a paused schedule. Runs that it missed are not made up."""
    from ..pipelines.kubeflow.schedules import change_schedule

    change_schedule(connect(host, namespace, ca_file), name, "enable")
    print(f"Resumed {name}.")


@app.command()
def delete(
    name: ScheduleName, host: Host = None, namespace: Namespace = None, ca_file: CaFile = None
) -> None:
    """Delete a schedule. The models that it trained are kept."""
    from ..pipelines.kubeflow.schedules import change_schedule

    change_schedule(connect(host, namespace, ca_file), name, "delete")
    print(f"Deleted {name}.")
