"""Drafts a commented spec for an event log, whose labels come from later rows."""

from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import InputError, Problems
from ..core.examples.definitions import TableColumns
from ..core.examples.kinds import example_kind
from ..core.examples.tables import InputTable, scan_times
from ..core.features.selection import (
    check_no_parse_problems,
    unless_plain_numbers,
)
from ..core.formatting import format_time
from ..core.io.column_types.type_inference import Column
from ..core.spec import Spec
from ..core.spec.durations import parse_duration
from ..core.spec.history import Cutoffs
from ..core.splitting.history_plan import check_main_table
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

_DATE_STEPS = ["1min", "10min", "1h", "6h", "1d", "7d", "14d", "30d", "90d", "365d"]
_NUMBER_STEPS = [float(f"{digit}e{power}") for power in range(-3, 16) for digit in (1, 2, 5)]
_CUTOFFS_WANTED = 12


class LabelFlags(NamedTuple):
    churn: str | None
    sums: list[str]
    within: str | None
    comeback: str | None = None
    item_column: str | None = None

    def spans(self) -> dict[str, str | None]:
        return {"--churn": self.churn, "--within": self.within, "--comeback": self.comeback}


def draft_log_spec(
    data: str, user: str, time: str | None, flags: LabelFlags, folder: Path, overrides: list[str]
) -> str:
    """Returns the text of a spec for the log at `data`, to be saved in `folder`."""
    if not time:
        raise InputError(
            "--churn, --comeback, --sum and --items need --time, the column that says when a row "
            "happened."
        )
    if flags.item_column and not any(flags.spans().values()) and not flags.sums:
        return _draft_next_item_spec(data, user, time, flags.item_column, folder, overrides)
    targets = _label_targets(flags)
    labels = [target["label"]["within"] for target in targets]
    placeholder = {"every": labels[0]}
    spec = minimal_spec(
        data, user, time, {"targets": targets, "cutoffs": placeholder}, overrides, folder
    )
    with open_source(spec) as source:
        problems = Problems()
        with problems.collect():
            _check_span_units(flags, source.columns[time])
            check_main_table(spec, source)
        with problems.collect():
            check_no_parse_problems(usable_columns(spec, source))
        problems.raise_if_any()
        table = InputTable(source, TableColumns(user=spec.data.user, time=spec.data.time), [])
        log = scan_times(table, spec.checks).coverage

    every = _choose_step(
        labels, log.end - log.start, isinstance(spec.spans()["cutoffs.every"], str)
    )
    spec = spec.model_copy(update={"cutoffs": Cutoffs.model_validate({"every": every})})
    cutoffs = example_kind(spec).place(log).cutoffs
    first, last = (format_time(cutoffs[index], table.has_dates) for index in (0, -1))
    example_lines = [
        "cutoffs:  # Each user gives an example at each cut-off, from their rows before it.",
        f"  every: {_span_text(every)}  # {len(cutoffs):,} cut-offs, from {first} to {last}",
        f"  # active: {_span_text(labels[0])}  # only users who have a row this recently",
    ]
    feature_lines = [
        "# Features are computed from every other column. List under `exclude` any column that is",
        "# filled in or changed after its row is logged, because it would give the future away.",
        "features: {exclude: []}",
        "# attributes: {path: customers.csv}  # a table with a row for each user",
    ]
    return join_sections(
        [
            *opening_sections(spec, source, folder),
            example_lines,
            _label_targets_section(spec),
            feature_lines,
            cluster_section(spec, examples=len(source.ids.values) * len(cutoffs)),
            optional_sections(spec, source),
        ]
    )


def _draft_next_item_spec(
    data: str, user: str, time: str, column: str, folder: Path, overrides: list[str]
) -> str:
    sections = {"targets": [{"column": column, "task": "items"}], "history": {}}
    spec = minimal_spec(data, user, time, sections, overrides, folder)
    with open_source(spec) as source:
        check_no_parse_problems(usable_columns(spec, source))
        check_main_table(spec, source)
    lines = [
        "history: {}  # Each row's item is predicted from the user's earlier rows.",
        "targets:",
        f"  - {{column: {yaml_string(column)}, task: items, k: 10}}",
    ]
    return join_sections(
        [*opening_sections(spec, source, folder), lines, optional_sections(spec, source)]
    )


def _label_targets(flags: LabelFlags) -> list[dict[str, Any]]:
    for flag, span in flags.spans().items():
        try:
            if span is not None and not parse_duration(span) > 0:
                raise ValueError(f"{span!r} should be greater than 0.")
        except ValueError as error:
            raise InputError(f"{flag}: {error}") from None
    if flags.within and not flags.sums and not flags.item_column:
        raise InputError(
            "--within is the span of --sum or --items. For churn alone, write --churn 90d."
        )
    targets = []
    if flags.churn:
        label = {"aggregate": "none", "within": flags.churn}
        targets.append({"column": "churned", "task": "binary", "label": label})
    if flags.comeback:
        label = {"aggregate": "first", "within": flags.comeback}
        targets.append({"column": "comeback", "task": "time_to_event", "label": label})
    for column in flags.sums:
        within = flags.within or flags.churn
        if not within:
            raise InputError("--sum needs the length of time to sum over, as in --within 90d.")
        label = {"aggregate": "sum", "of": column, "within": within}
        targets.append({"column": f"{column}_next_{within}", "task": "regression", "label": label})
    if flags.item_column:
        within = flags.within or flags.churn
        if not within:
            raise InputError("Beside other questions, --items needs a span, as in --within 28d.")
        label = {"aggregate": "items", "of": flags.item_column, "within": within}
        targets.append({"column": "next", "task": "items", "label": label})
    return targets


def _check_span_units(flags: LabelFlags, time: Column) -> None:
    for flag, span in flags.spans().items():
        if span and time.type == "timestamp" and not span[-1].isalpha():
            raise InputError(
                f"{flag} needs a unit, because the times are dates. Write {span}d."
                f"{unless_plain_numbers(time)}"
            )


def _choose_step(label_spans: list[str], log_length: float, has_unit: bool) -> float | str:
    """Returns the longest round step that is no longer than a label, and gives enough cut-offs."""
    lengths = [parse_duration(span) for span in label_spans]
    longest_step = min(*lengths, (log_length - max(lengths)) / _CUTOFFS_WANTED)
    longest_step = max(longest_step, min(lengths) / _CUTOFFS_WANTED)  # closer ones only repeat
    steps = _DATE_STEPS if has_unit else _NUMBER_STEPS
    fitting_steps = [step for step in steps if parse_duration(step) <= longest_step]
    return fitting_steps[-1] if fitting_steps else steps[0]


def _span_text(span: float | str) -> str:
    return span if isinstance(span, str) else f"{span:.15g}"


def _label_targets_section(spec: Spec) -> list[str]:
    lines = ["targets:  # To count only some rows, add such as `where: {kind: [sale]}` to a label."]
    for target in spec.targets:
        label = target.label
        assert label
        of = f"of: {yaml_string(label.of)}, " if label.of else ""
        lines += [
            f"  - column: {yaml_string(target.column)}",
            f"    task: {target.task}",
            f"    label: {{aggregate: {label.aggregate}, {of}within: {_span_text(label.within)}}}",
        ]
    return lines
