"""Manages schedules by name. Kubeflow calls them recurring runs."""

from typing import Any, Literal

from ...core.errors import Failure, InputError, did_you_mean
from ..compiler.kubeflow import CompiledPipeline
from ..cron import to_kubeflow_cron
from .client import Kubeflow, KubeflowError
from .submitting import run_settings

ScheduleAction = Literal["enable", "disable", "delete"]


def fetch_schedules(kubeflow: Kubeflow) -> list[Any]:
    """Returns the namespace's schedules, oldest first."""
    schedules = kubeflow.list_all("recurring_runs", namespace=kubeflow.namespace)
    return sorted(schedules, key=lambda schedule: (schedule.created_at, schedule.recurring_run_id))


def is_paused(schedule: Any) -> bool:
    return schedule.status == "DISABLED"


def _schedules_named(kubeflow: Kubeflow, name: str) -> list[Any]:
    return [schedule for schedule in fetch_schedules(kubeflow) if schedule.display_name == name]


def _apply(kubeflow: Kubeflow, action: ScheduleAction, schedule: Any) -> None:
    with kubeflow.request(f"{action} the schedule") as client:
        getattr(client, f"{action}_recurring_run")(schedule.recurring_run_id)


def change_schedule(kubeflow: Kubeflow, name: str, action: ScheduleAction) -> None:
    """Enables, disables or deletes every schedule with this name."""
    schedules = _schedules_named(kubeflow, name)
    if not schedules:
        names = [schedule.display_name for schedule in fetch_schedules(kubeflow)]
        hint = did_you_mean(name, names) or "The namespace has no schedules."
        raise InputError(f"There is no schedule {name!r}. {hint}")
    for schedule in schedules:
        _apply(kubeflow, action, schedule)


def create_or_replace_schedule(
    kubeflow: Kubeflow,
    compiled: CompiledPipeline,
    name: str,
    cron: str,
    service_account: str | None,
) -> tuple[Any, bool]:
    """Returns the new schedule, and whether it replaced one of that name, whose pause it keeps.

    Kubeflow cannot update a schedule. The new one is created first, so that there always is one.
    If the old one cannot be deleted, the new one is deleted instead, so that two do not remain.
    """
    old = _schedules_named(kubeflow, name)
    old_ids = {schedule.recurring_run_id for schedule in old}
    was_paused = bool(old) and all(is_paused(schedule) for schedule in old)
    creation_error = None
    try:
        with (
            run_settings(kubeflow, compiled, service_account) as settings,
            kubeflow.request("create the schedule") as client,
        ):
            client.create_recurring_run(
                job_name=name,
                cron_expression=to_kubeflow_cron(cron),
                no_catchup=True,
                max_concurrency=1,
                enabled=not was_paused,
                **settings,
            )
    except KubeflowError as error:
        creation_error = error
    # List them again, because the reply may have been lost, or someone else may be doing the same.
    current = _schedules_named(kubeflow, name)
    new = [schedule for schedule in current if schedule.recurring_run_id not in old_ids]
    if not new:
        raise creation_error or Failure(
            f"The schedule {name!r} was deleted right after its creation. Try again."
        )
    newest = new[-1]
    try:
        for schedule in current:
            if schedule is not newest:
                _apply(kubeflow, "delete", schedule)
    except KubeflowError as error:
        if len(_schedules_named(kubeflow, name)) > 1:
            _apply(kubeflow, "delete", newest)
            raise Failure(f"{error} The schedule is left as it was.") from None
    return newest, bool(old)
