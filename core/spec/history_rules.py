"""Checks that history, cut-offs and attributes fit the rest of the spec."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .schema import Spec


def check_history_settings(spec: "Spec") -> None:
    _check_labels(spec)
    _check_spellings(spec)
    if not spec.derives_examples:
        return
    section = "cutoffs" if spec.cutoffs else "history" if spec.history else "attributes"
    _check_combinations(spec, section)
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


def _check_combinations(spec: "Spec", section: str) -> None:
    data = spec.data
    reasons = {
        "window": (spec.window, "a window model reads the earlier rows themselves"),
        "data.samples": (data.samples, "samples are loaded only for plain rows"),
        "train.federated": (
            spec.train.federated,
            "the features are chosen from rows of all the training users together",
        ),
        "data.weight": (spec.cutoffs and data.weight, "an example is not one row of the log"),
        "data.veto": (spec.cutoffs and data.veto, "the label's `where` chooses the rows instead"),
    }
    for key, (is_set, reason) in reasons.items():
        if is_set:
            raise ValueError(f"{section} cannot be used with {key}, because {reason}. Remove one.")
