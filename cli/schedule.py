"""`userfold schedule`."""

from typing import Annotated

from typer import Argument, Option, Typer

from ..core.locations import DEFAULT_CLUSTER_STORE
from .cluster import cluster_spec, connect, hint_at_ui_url
from .options import CaFile, Gpus, Host, Image, Namespace, Overrides, SpecFile, StoreUri, UiUrl

app = Typer(help="Retrain at set times.", no_args_is_help=True)

Name = Annotated[str, Argument(help="The schedule's name.")]


@app.command()
def create(
    spec: SpecFile,
    cron: Annotated[str, Option(help='Five fields, as in "0 2 * * 1" for Mondays at 02:00.')],
    name: Annotated[str | None, Option(help="By default, the spec's name.")] = None,
    image: Image = None,
    gpus: Gpus = None,
    store: StoreUri = DEFAULT_CLUSTER_STORE,
    overrides: Overrides = None,
    host: Host = None,
    ui_url: UiUrl = None,
    namespace: Namespace = None,
    ca_file: CaFile = None,
) -> None:
    """Create or replace a schedule. What the run form offers does not change."""
    from ..pipelines.cron import next_times, portable
    from ..pipelines.kubeflow.schedules import is_paused, put_schedule
    from ..pipelines.retrain.definition import compile_spec

    times = next_times(portable(cron))
    job = cluster_spec(spec, overrides, image, gpus, store)
    kubeflow, name = connect(host, namespace, ca_file, ui_url), name or job.name
    compiled = compile_spec(job, store)
    schedule, replaced = put_schedule(kubeflow, compiled, name, cron, job.cluster.service_account)
    link = kubeflow.link(f"recurringrun/details/{schedule.recurring_run_id}")
    print(f"{'Replaced' if replaced else 'Created'} the schedule {name}: {link}")
    hint_at_ui_url(kubeflow)
    if is_paused(schedule):
        print(f"It is still paused. To start it: userfold schedule resume {name}")
    print("Next times, if the cluster's clock is on UTC:")
    for time in times:
        print(f"  {time:%a %Y-%m-%d %H:%M}")


@app.command("list")
def list_schedules(host: Host = None, namespace: Namespace = None, ca_file: CaFile = None) -> None:
    """Show the schedules of the namespace."""
    from ..pipelines.kubeflow.schedules import all_schedules, is_paused

    schedules = all_schedules(connect(host, namespace, ca_file))
    width = max((len(schedule.display_name) for schedule in schedules), default=0)
    for schedule in schedules:
        cron = schedule.trigger and schedule.trigger.cron_schedule
        fields = cron.cron.split() if cron else ["at intervals"]
        when = " ".join(fields[1:] if len(fields) == 6 and fields[0] == "0" else fields)
        state = "paused" if is_paused(schedule) else "active"
        print(f"{schedule.display_name:<{width}}  {state}  {when}")
    if not schedules:
        print("There are no schedules.")


def _add_change(command: str, action: str, summary: str) -> None:
    @app.command(command, help=summary)
    def change(
        name: Name, host: Host = None, namespace: Namespace = None, ca_file: CaFile = None
    ) -> None:
        from ..pipelines.kubeflow.schedules import change_schedule

        change_schedule(connect(host, namespace, ca_file), name, action)
        print(f"{command.capitalize()}d {name}.")


_add_change("pause", "disable", "Start no more runs until it is resumed.")
_add_change("resume", "enable", "Start runs again, without making up for missed ones.")
_add_change("delete", "delete", "Remove a schedule. The models that it made stay.")
