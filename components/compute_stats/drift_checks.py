"""Compares this run's training rows with those of the live model."""

from collections.abc import Iterator

import numpy as np

from ...core.errors import first_few
from ...core.evaluation.results import CheckFinding, ColumnChange, DataChecks
from ...core.features.schema import FeatureSchema
from ...core.features.stats import ColumnStats, Stats
from ...core.spec import Spec

_LABELS_COMPARED = 50  # the rest are pooled, or chance alone would look like drift
_LEAST_FRESH = 0.02


def check_for_drift(
    spec: Spec,
    live_version: int,
    old: tuple[FeatureSchema, Stats],
    new: tuple[FeatureSchema, Stats],
    from_new_files: float,
) -> DataChecks:
    (old_schema, before), (schema, after), limits = old, new, spec.checks
    # Time moves on by nature.
    dates = {spec.data.time, *(f.column for f in schema.numeric if f.source == "timestamp")}
    changes = {
        name: ColumnChange(
            drift=None if name in dates else _distance(before.columns[name], stats),
            missing_before=before.columns[name].missing / before.rows,
            missing_now=stats.missing / after.rows,
        )
        for name, stats in after.columns.items()
        if name in before.columns
    }
    faults = [("columns", text) for text in _column_changes(old_schema, schema, limits.ignore)]
    factor = after.rows / before.rows
    if max(factor, 1 / factor) > limits.max_volume and not spec.data.limit:
        faults.append(("volume", f"Training rows went from {before.rows:,} to {after.rows:,}."))
    # One bad week among many moves the whole but little, so a change that chance cannot explain
    # is also scaled to the rows that are new.
    fresh, chance = (
        max(from_new_files, 1 - 1 / factor),
        0.01 + 2.3 / min(before.rows, after.rows) ** 0.5,
    )
    gain = 1 / min(fresh, 1) if fresh >= _LEAST_FRESH else 0
    for name, change in changes.items():
        if name in limits.ignore:
            continue
        rise, drift = change.missing_now - change.missing_before, change.drift or 0
        if max(rise, (rise - chance) * gain) > limits.max_missing:
            shares = f"{change.missing_now:.0%} of the rows, up from {change.missing_before:.0%}"
            among_new = f": about {min(change.missing_before + rise * gain, 1):.0%} of the new ones"
            faults.append(("missing", f"{name!r} is missing in {shares}{among_new * (gain > 1)}."))
        if max(drift, (drift - chance) * gain) > limits.max_drift:
            among_new = f", and in the new rows by about {min(drift * gain, 1):.2f}" * (gain > 1)
            faults.append(("drift", f"{name!r} has drifted by {drift:.2f}{among_new}."))
    findings = [
        CheckFinding.model_validate({"check": kind, "action": action, "text": text})
        for kind, text in faults
        if (action := getattr(limits, kind)) != "off"
    ]
    return DataChecks(
        live_version=live_version,
        rows_before=before.rows,
        rows_now=after.rows,
        changes=changes,
        findings=findings,
    )


def _roles(schema: FeatureSchema) -> dict[str, str]:
    roles = {f.column: "a date" if f.source == "timestamp" else "numeric" for f in schema.numeric}
    roles |= {feature.column: "binary" for feature in schema.binary}
    roles |= {feature.column: "categorical" for feature in schema.categorical}
    return roles | {target.column: f"a {target.task} target" for target in schema.targets}


def _column_changes(old: FeatureSchema, new: FeatureSchema, ignored: list[str]) -> Iterator[str]:
    before, after = (
        {name: role for name, role in _roles(schema).items() if name not in ignored}
        for schema in (old, new)
    )
    if gone := [name for name in before if name not in after]:
        yield f"The live model has {first_few(gone)}, and this one would not."
    if added := [name for name in after if name not in before]:
        yield f"New since the live model: {first_few(added)}."
    for name, role in after.items():
        if before.get(name, role) != role:
            yield f"{name!r} was {before[name]}, and is now {role}."


def _distance(old: ColumnStats, new: ColumnStats) -> float | None:
    """Kolmogorov-Smirnov for numbers, and total variation for labels."""
    if old.quantiles and new.quantiles:
        points = np.array(old.quantiles + new.quantiles)
        below = [np.searchsorted(stats.quantiles, points, "right") for stats in (old, new)]
        return float(np.abs(below[0] - below[1]).max() / len(old.quantiles))
    if old.vocabulary and new.count and not new.quantiles:
        labels = list(old.vocabulary)[:_LABELS_COMPARED]
        gaps = [
            old.vocabulary[x] / old.count - new.vocabulary.get(x, 0) / new.count for x in labels
        ]
        return (sum(map(abs, gaps)) + abs(sum(gaps))) / 2
    return None
