"""Checks that the spec's sections fit each other, and lists those that cannot be combined."""

from collections import Counter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .schema import Spec

_NOT_A_ROW = "an example at a cut-off is not one row of the log"
_POOLED_ROWS = "the features are chosen from rows of all the training users together"
#: Each pair of settings that cannot work together, with the reason.
_CONFLICTS = [
    ("cutoffs", "window", f"a window is a run of rows, and {_NOT_A_ROW}"),
    ("cutoffs", "data.samples", _NOT_A_ROW),
    ("cutoffs", "data.weight", _NOT_A_ROW),
    ("cutoffs", "data.veto", "the label's `where` chooses the rows instead"),
    ("window", "data.samples", "a model takes one sample for each example, not one for each step"),
    ("window", "history.events", "a window is a sequence of rows already"),
    ("cutoffs", "train.federated", _POOLED_ROWS),
    ("history", "train.federated", _POOLED_ROWS),
    ("attributes", "train.federated", _POOLED_ROWS),
    (
        "a list in window.horizon",
        "train.federated",
        "sites do not pool the time between their rows",
    ),
    (
        "a target's `interval`",
        "train.federated",
        "it is calibrated on all validation users at once",
    ),
    (
        "a target's `observed`",
        "window.horizon",
        "an earlier row's time to the event would give the label away",
    ),
    ("split.folds", "split.holdout", "the folds test every period"),
    ("split.folds", "split.users", "the folds test every user"),
    ("split.folds", "train.resume", "a checkpoint belongs to one model"),
]


def check_combinations(spec: "Spec") -> None:
    _check_labels(spec)
    _check_spellings(spec)
    _check_conflicts(spec)
    for column in spec.window.known if spec.window else []:
        if column in spec.target_columns:
            raise ValueError(
                f"window.known lists the target {column!r}, which would leak the label. Remove it."
            )
    spec.other_tables()  # refuses two tables of one name
    logs = spec.history.logs if spec.history else []
    if spec.history and not spec.data.time and not logs:
        raise ValueError(
            "history needs data.time, to know which rows are earlier, or other logs in "
            "history.logs."
        )
    for index, log in enumerate(logs):
        if spec.data.time and not log.time:
            raise ValueError(
                f"history.logs.{index} needs `time`, or else rows from after an example would be "
                "taken as its past."
            )
    _check_events(spec)


def _check_events(spec: "Spec") -> None:
    history = spec.history
    readers = Counter(target.task_class.event_column(target) for target in spec.targets)
    for column in spec.event_columns():
        if readers[column] > 1:
            raise ValueError(
                f"two targets rank {column!r}, but each has its own catalogue, and the events are "
                "encoded by only one. Put them in two specs."
            )
        needs = f"a target needs each earlier row's {column!r} as an event"
        if not spec.data.time or not spec.history_settings:
            raise ValueError(f"{needs}. Set data.time, and add history: {{}} or cutoffs.")
        if spec.window:
            raise ValueError(f"{needs}, and a window is a sequence already. Remove window.")
        if column in (spec.data.user, spec.data.time):
            raise ValueError(f"{needs}, but that is its user or its time. Name another column.")
    if not history:
        return
    if columns := spec.event_columns():
        if history.events == 0 or history.bucket:
            setting = "history.bucket" if history.bucket else "history.events: 0"
            raise ValueError(
                f"a target needs each earlier row's {columns[0]!r} as an event. Remove {setting}."
            )
    elif history.events in ("auto", 0):
        if history.bucket:
            raise ValueError(
                "history.bucket needs the number of buckets, as in history.events: 32."
            )
    elif not spec.data.time and not any(log.time for log in history.logs):
        raise ValueError(
            "history.events needs events that have an order. Give a log in history.logs its `time`."
        )


def _check_spellings(spec: "Spec") -> None:
    """Two labels that tell `a` from `A` would silently be the same."""
    spellings: dict[tuple[str, str], set[str]] = {}
    for label in [target.label for target in spec.targets if target.label]:
        for column, values in {} if label.match_case else label.where.items():
            for folded in {value.casefold() for value in values}:
                own = {value for value in values if value.casefold() == folded}
                if spellings.setdefault((column, folded), own).isdisjoint(own):
                    raise ValueError(
                        f"two labels' values of {column!r} differ only in case, and are taken as "
                        "one value. If they differ, set label.match_case: true in both."
                    )


def _check_labels(spec: "Spec") -> None:
    for target in spec.targets:
        if target.label and not spec.cutoffs:
            raise ValueError(
                f"the label of {target.column!r} needs times to start from. Add a section such as "
                "cutoffs: {every: 30d}."
            )
        if spec.cutoffs and not target.label:
            raise ValueError(
                f"with cutoffs, the label of {target.column!r} is computed from the log. Say how, "
                "as in label: {aggregate: none, within: 90d}."
            )
        if target.label and target.column == spec.data.time:
            raise ValueError(f"the label {target.column!r} has the name of data.time. Rename it.")


def _check_conflicts(spec: "Spec") -> None:
    settings = {
        "cutoffs": spec.cutoffs,
        "history": spec.history,
        "history.events": spec.history and spec.history.events not in ("auto", 0),
        "attributes": spec.attributes,
        "window": spec.window,
        "a list in window.horizon": spec.window and spec.window.listed_horizons,
        "a target's `interval`": any(target.interval for target in spec.targets),
        "a target's `observed`": any(target.observed for target in spec.targets),
        "window.horizon": spec.forecasts,
        "data.samples": spec.data.samples,
        "data.weight": spec.data.weight,
        "data.veto": spec.data.veto,
        "split.folds": spec.split.folds,
        "split.holdout": spec.split.holdout,
        "split.users": len(spec.split.open_shares()) < 3,
        "train.resume": spec.train.resume,
        "train.federated": spec.train.federated,
    }
    for first, second, reason in _CONFLICTS:
        if settings[first] and settings[second]:
            raise ValueError(f"{first} cannot be used with {second}, because {reason}. Remove one.")
