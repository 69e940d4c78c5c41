"""Recurring runs, known by name."""

from typing import Any

from ...core.errors import Failure, InputError, did_you_mean
from ..compiler.compiled import CompiledPipeline
from ..cron import for_kubeflow
from .connection import Kubeflow, Refused
from .runs import run_settings


def all_schedules(kubeflow: Kubeflow) -> list[Any]:
    """Oldest first."""
    found = kubeflow.every("recurring_runs", namespace=kubeflow.namespace)
    return sorted(found, key=lambda schedule: (schedule.created_at, schedule.recurring_run_id))


def is_paused(schedule: Any) -> bool:
    return schedule.status == "DISABLED"


def _named(kubeflow: Kubeflow, name: str) -> list[Any]:
    return [schedule for schedule in all_schedules(kubeflow) if schedule.display_name == name]


def _apply(kubeflow: Kubeflow, action: str, schedule: Any) -> None:
    with kubeflow.calling(f"{action} the schedule") as client:
        getattr(client, f"{action}_recurring_run")(schedule.recurring_run_id)


def change_schedule(kubeflow: Kubeflow, name: str, action: str) -> None:
    """`action` is enable, disable or delete."""
    if not (schedules := _named(kubeflow, name)):
        hint = did_you_mean(name, (schedule.display_name for schedule in all_schedules(kubeflow)))
        raise InputError(f"There is no schedule {name!r}. {hint or 'There are none here.'}")
    for schedule in schedules:
        _apply(kubeflow, action, schedule)


def put_schedule(
    kubeflow: Kubeflow, compiled: CompiledPipeline, name: str, cron: str, account: str | None
) -> tuple[Any, bool]:
    """The schedule, and whether it replaced one. A paused schedule stays paused.

    Kubeflow cannot update one. The new one is made first, so there is never none, and is taken
    back if the old one will not go, so that two do not stay.
    """
    old = _named(kubeflow, name)
    old_ids = {schedule.recurring_run_id for schedule in old}
    failure = None
    try:
        with (
            run_settings(kubeflow, compiled, account) as settings,
            kubeflow.calling("create the schedule") as client,
        ):
            client.create_recurring_run(
                job_name=name,
                cron_expression=for_kubeflow(cron),
                no_catchup=True,
                max_concurrency=1,
                enabled=not (old and all(map(is_paused, old))),
                **settings,
            )
    except Refused as refusal:
        failure = refusal
    # Look rather than trust a reply: it may be lost, and someone else may be doing the same.
    present = _named(kubeflow, name)
    new = [schedule for schedule in present if schedule.recurring_run_id not in old_ids]
    if not new:
        raise failure or Failure(f"The schedule {name!r} was deleted as it was made. Try again.")
    kept = new[-1]
    try:
        for schedule in present:
            if schedule is not kept:
                _apply(kubeflow, "delete", schedule)
    except Refused as refusal:
        if len(_named(kubeflow, name)) > 1:
            _apply(kubeflow, "delete", kept)
            raise Failure(f"{refusal} The schedule is left as it was.") from None
    return kept, bool(old)
