"""Drafts a commented spec for a table that has its labels."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ..core.features.lineage import why_it_may_leak
from ..core.features.selection import (
    check_no_parse_problems,
    default_kind,
    reason_to_exclude,
)
from ..core.io.column_names import names_codes
from ..core.io.column_types.cells import as_labels
from ..core.io.column_types.type_inference import Column
from ..core.io.source import Source
from ..core.spec import Spec
from ..core.spec.columns import Kind
from ..core.tasks import TASKS
from .spec_draft import (
    cluster_section,
    join_sections,
    minimal_spec,
    open_source,
    opening_sections,
    optional_sections,
    usable_columns,
    yaml_string,
)

_SAMPLE_ROWS = 200_000


def draft_table_spec(
    data: str,
    user: str,
    targets: list[str],
    time: str | None,
    folder: Path,
    overrides: list[str],
    observed: str | None = None,
) -> str:
    """Returns the text of a spec for the table at `data`, to be saved in `folder`."""
    placeholders = [{"column": column, "task": "regression"} for column in targets]
    if observed:
        placeholders[0] |= {"task": "time_to_event", "observed": observed}
    spec = minimal_spec(data, user, time, {"targets": placeholders}, overrides, folder)
    with open_source(spec) as source:
        check_no_parse_problems(usable_columns(spec, source))
        sample = _read_sample(source)
    return join_sections(
        [
            *opening_sections(spec, source, folder),
            _targets_section(spec, source, sample),
            _features_section(spec, source, sample),
            cluster_section(spec, examples=int(source.ids.counts.sum())),
            optional_sections(spec, source),
        ]
    )


def _read_sample(source: Source) -> pa.Table:
    """Returns the first rows of the table."""
    sample = source.schema.empty_table()
    for part in source.parts:
        for table in source.tables(part):
            sample = pa.concat_tables([sample, table])
            if len(sample) >= _SAMPLE_ROWS:
                return sample
    return sample


def _distinct_labels(sample: pa.Table, name: str) -> list[str]:
    return as_labels(pc.unique(sample[name])).drop_null().to_pylist()


def _targets_section(spec: Spec, source: Source, sample: pa.Table) -> list[str]:
    lines = ["targets:  # The task is regression, binary, multiclass or time_to_event."]
    for target in spec.targets:
        column = source.columns[target.column]
        task, comment = _guess_task(column, sample)
        if target.observed:
            task = f"{target.task}, observed: {yaml_string(target.observed)}"
            comment = "`times: [30, 90]` would give the probability of the event by those times"
        lines.append(f"  - {{column: {yaml_string(column.name)}, task: {task}}}  # {comment}")
    return lines


def _guess_task(column: Column, sample: pa.Table) -> tuple[str, str]:
    """Returns the task that suits a column best, and the comment that explains it."""
    labels = [] if column.type == "nested" else _distinct_labels(sample, column.name)
    guesses = {name: task.guess(column, labels) for name, task in TASKS.items()}
    best = max(guesses, key=guesses.__getitem__)
    return best, f"{len(labels):,} distinct values{guesses[best].remark}"


def _features_section(spec: Spec, source: Source, sample: pa.Table) -> list[str]:
    entries_by_kind: dict[Kind, list[str]] = {"numeric": [], "binary": [], "categorical": []}
    exclusions = []
    reserved = spec.reserved_columns()
    for name, column in source.columns.items():
        if name in reserved:
            continue
        scalar = yaml_string(name)
        reason = reason_to_exclude(column) or why_it_may_leak(spec, column, source.columns)
        if reason:
            exclusions.append(f"  # Left out {scalar}: {reason}.")
            continue
        kind = default_kind(column)
        labels = _distinct_labels(sample, name)
        if kind == "numeric" and set(labels) == {"0", "1"}:
            entries_by_kind["binary"].append(f"    - {scalar}")
        elif kind != "categorical" and not (column.type == "integer" and names_codes(name)):
            entries_by_kind[kind].append(f"    - {scalar}")
        elif len(labels) > max(0.9 * len(sample), 50):
            exclusions.append(f"  # Left out {scalar}: it differs in nearly every row.")
        else:
            entries_by_kind["categorical"].append(f"    - {scalar}  # {len(labels):,} categories")

    lines = [
        "# Only these columns are used. Remove any that will not be known at prediction time.",
        "features:",
    ]
    for kind, entries in entries_by_kind.items():
        lines.append(f"  {kind}:" if entries else f"  {kind}: []")
        lines += entries
    return lines + exclusions
