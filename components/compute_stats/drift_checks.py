"""Checks this run's training rows for changed columns, volume, missing values and drift."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...core.errors import first_few
from ...core.evaluation.findings import Problem, apply_actions
from ...core.evaluation.results import ColumnChange, DataChecks
from ...core.features.drift import measure_drift
from ...core.features.schema import FeatureSchema
from ...core.features.stats import Stats
from ...core.history.definitions import Derivation
from ...core.spec import Spec
from ...core.spec.evaluation import Checks

# A change is not attributed to the new rows if they are a smaller share of all rows than this.
_MIN_NEW_ROW_SHARE = 0.02


class _NewRowScaling(NamedTuple):
    """Estimates how large a change is in the new rows, from its size in all rows.

    One bad week among many barely moves the overall statistics. So the part of a change that
    sampling noise cannot explain is also scaled up, as if the new rows had caused all of it.
    """

    factor: float  # 1 / the share of new rows, or 0 if there are too few
    noise: float  # the largest change that sampling noise explains

    @classmethod
    def estimate(cls, old_rows: int, new_rows: int, from_new_files: float) -> "_NewRowScaling":
        growth = new_rows / old_rows
        new_row_share = max(from_new_files, 1 - 1 / growth)
        return cls(
            factor=1 / min(new_row_share, 1) if new_row_share >= _MIN_NEW_ROW_SHARE else 0,
            noise=0.01 + 2.3 / min(old_rows, new_rows) ** 0.5,
        )

    def exceeds(self, change: float, limit: float) -> bool:
        """Returns whether a change is over the limit, in all rows or in the new rows alone."""
        return change > limit or (change - self.noise) * self.factor > limit


def check_for_drift(
    spec: Spec,
    live_version: int,
    old: tuple[FeatureSchema, Stats],
    new: tuple[FeatureSchema, Stats],
    from_new_files: float,
    in_new_rows: Sequence[Problem] = (),
    derivations: Sequence[Derivation | None] = (),
) -> DataChecks:
    """Compares the live model's training data (`old`) with this run's (`new`).

    `from_new_files` is the share of this run's rows that come from files added or changed since.
    `in_new_rows` are problems that were measured in the new rows, and so replace any estimates.
    """
    old_schema, old_stats = old
    new_schema, new_stats = new
    checks = spec.checks

    # History features come and go, and are missing for inactive users. Their logs are checked.
    from_history, growing = set(), set()
    for derivation in filter(None, derivations):
        from_history |= {f.name for f in derivation.features if f.aggregate != "newest"}
        growing |= derivation.growing_features()
    ignored = [*checks.ignore, *from_history]

    problems = list(_schema_problems(old_schema, new_schema, ignored))
    growth = new_stats.rows / old_stats.rows
    if max(growth, 1 / growth) > checks.max_volume and not spec.data.limit:
        text = f"The number of training rows went from {old_stats.rows:,} to {new_stats.rows:,}."
        problems.append(Problem("volume", text))

    # Dates always move on, so they are exempt from the drift check.
    time_columns = {
        feature.column for feature in new_schema.numeric if feature.source == "timestamp"
    }
    if spec.data.time:
        time_columns.add(spec.data.time)
    changes = _measure_changes(old_stats, new_stats, time_columns | growing)
    scaling = _NewRowScaling.estimate(old_stats.rows, new_stats.rows, from_new_files)
    for name, change in changes.items():
        if name not in ignored:
            problems += _column_problems(name, change, scaling, checks)
    drifted = [
        name
        for name, change in changes.items()
        if name in from_history - set(checks.ignore) and (change.drift or 0) > checks.max_drift
    ]
    if drifted:
        text = f"The history features {first_few(drifted)} have drifted by over {checks.max_drift}."
        problems.append(Problem("drift", text))

    measured = {(problem.check, problem.column) for problem in in_new_rows}
    problems = [problem for problem in problems if (problem.check, problem.column) not in measured]
    return DataChecks(
        live_version=live_version,
        rows_before=old_stats.rows,
        rows_now=new_stats.rows,
        changes=changes,
        findings=apply_actions([*problems, *in_new_rows], checks),
    )


def _schema_problems(
    old: FeatureSchema, new: FeatureSchema, ignored: list[str]
) -> Iterator[Problem]:
    """Yields the features and targets that were removed, were added or changed their kind."""
    old_roles = _column_roles(old, ignored)
    new_roles = _column_roles(new, ignored)
    removed = [name for name in old_roles if name not in new_roles]
    if removed:
        text = f"The live model uses {first_few(removed)}, but the candidate would not."
        yield Problem("columns", text)
    added = [name for name in new_roles if name not in old_roles]
    if added:
        text = f"The candidate would use {first_few(added)}, but the live model does not."
        yield Problem("columns", text)
    for name, role in new_roles.items():
        if name in old_roles and old_roles[name] != role:
            yield Problem("columns", f"{name!r} was {old_roles[name]}, and is now {role}.")


def _column_roles(schema: FeatureSchema, ignored: list[str]) -> dict[str, str]:
    """Returns what each column is to the model, in the words that messages use."""
    roles = {}
    for feature in schema.numeric:
        roles[feature.column] = "a date" if feature.source == "timestamp" else "numeric"
    for feature in schema.binary:
        roles[feature.column] = "binary"
    for feature in schema.categorical:
        roles[feature.column] = "categorical"
    for target in schema.targets:
        roles[target.column] = f"a {target.task} target"
    return {name: role for name, role in roles.items() if name not in ignored}


def _measure_changes(old: Stats, new: Stats, time_columns: set[str]) -> dict[str, ColumnChange]:
    """Returns the drift and the missing shares of each column that both sets of rows have."""
    changes = {}
    for name, new_column in new.columns.items():
        if name not in old.columns:
            continue
        old_column = old.columns[name]
        changes[name] = ColumnChange(
            drift=None if name in time_columns else measure_drift(old_column, new_column),
            missing_before=old_column.missing / old.rows,
            missing_now=new_column.missing / new.rows,
        )
    return changes


def _column_problems(
    name: str, change: ColumnChange, scaling: _NewRowScaling, checks: Checks
) -> Iterator[Problem]:
    """Yields a problem if a column's missing share rose too much, and one if it drifted too far."""
    missing_rise = change.missing_now - change.missing_before
    if scaling.exceeds(missing_rise, checks.max_missing):
        text = (
            f"{name!r} is missing in {change.missing_now:.0%} of the rows, up from "
            f"{change.missing_before:.0%}."
        )
        if scaling.factor > 1:
            missing_in_new_rows = min(change.missing_before + missing_rise * scaling.factor, 1)
            text += (
                f" That suggests it is missing in about {missing_in_new_rows:.0%} of the new rows."
            )
        yield Problem("missing", text, name)

    drift = change.drift or 0
    if scaling.exceeds(drift, checks.max_drift):
        text = f"{name!r} has drifted by {drift:.2f}."
        if scaling.factor > 1:
            drift_in_new_rows = min(drift * scaling.factor, 1)
            text += f" That suggests a drift of about {drift_in_new_rows:.2f} in the new rows."
        yield Problem("drift", text, name)
