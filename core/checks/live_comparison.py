"""Compares this run's training rows, as a whole, with those that the live model was trained on."""

from collections.abc import Collection, Iterator

from ..errors import first_few
from ..evaluation.results import ColumnChange
from ..examples.kinds import example_kind
from ..features.schema import FeatureSchema
from ..io.stats import Stats
from ..spec import Spec
from .compare import Sample, compare, compare_volume, measure_drift
from .findings import Problem

# A change is not attributed to the new rows if they are a smaller share of all rows than this.
_MIN_NEW_ROW_SHARE = 0.02


def compare_with_live(
    spec: Spec,
    old: tuple[FeatureSchema, Stats],
    new: tuple[FeatureSchema, Stats],
    from_new_files: float = 0,
    moving: Collection[str] = (),
    skipped: Collection[str] = (),
) -> list[Problem]:
    """Finds changed columns, volume and values. `from_new_files` is a share of this run's rows."""
    (old_schema, old_stats), (new_schema, new_stats) = old, new
    problems = list(_schema_problems(old_schema, new_schema, [*spec.checks.ignore, *skipped]))
    if not spec.data.limit:
        problems += compare_volume(old_stats.rows, new_stats.rows, "training rows", spec.checks)
    new_share = min(max(from_new_files, 1 - old_stats.rows / new_stats.rows), 1)
    if new_share < _MIN_NEW_ROW_SHARE or not example_kind(spec).one_per_row:
        new_share = 1
    columns = {name: stats for name, stats in new_stats.columns.items() if name not in skipped}
    sample = Sample(columns, new_share=new_share)
    return problems + compare(Sample(old_stats.columns), sample, spec.checks, moving)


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


def measure_changes(old: Stats, new: Stats, moving: Collection[str]) -> dict[str, ColumnChange]:
    """Returns the drift and the missing shares of each column that both sets of rows have."""
    changes = {}
    for name, new_column in new.columns.items():
        if name not in old.columns:
            continue
        old_column = old.columns[name]
        changes[name] = ColumnChange(
            drift=None if name in moving else measure_drift(old_column, new_column),
            missing_before=old_column.missing / old.rows,
            missing_now=new_column.missing / new.rows,
        )
    return changes
