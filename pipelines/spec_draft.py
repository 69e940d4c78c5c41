"""Drafts a commented spec from a table or an event log, for `userfold init`."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import yaml

from ..core.errors import InputError, Problems
from ..core.examples.definitions import TableColumns
from ..core.examples.kinds import example_kind
from ..core.examples.tables import InputTable, scan_times
from ..core.features.lineage import why_it_may_leak
from ..core.features.selection import (
    check_no_parse_problems,
    default_kind,
    reason_to_exclude,
    unless_plain_numbers,
)
from ..core.formatting import format_time
from ..core.io.column_names import find_name, find_quantity_and_price, names_amounts, names_codes
from ..core.io.column_types.cells import as_labels
from ..core.io.column_types.number_dates import NUMBER_DATE_FORMATS, formats_to_try
from ..core.io.column_types.type_inference import Column
from ..core.io.databases.fetching import fetch_for_training
from ..core.io.scratch import scratch_folder
from ..core.io.source import Source, find_inputs
from ..core.locations import S3
from ..core.progress import emit
from ..core.spec import Spec, parse_spec
from ..core.spec.columns import Kind
from ..core.spec.durations import parse_duration
from ..core.spec.expressions import quote_column
from ..core.spec.history import Cutoffs
from ..core.spec.loading import with_settings
from ..core.spec.overrides import set_value
from ..core.splitting.history_plan import check_main_table
from ..core.store import open_store
from ..core.tasks import TASKS

_SAMPLE_ROWS = 200_000
#: From 1,000 users, one split lets the gate see a gain of 5%. Below 10, folds would be empty.
_USERS_FOR_FOLDS = range(10, 1000)
_MOST_EXAMPLES_FOR_CPU = 500_000
_WORK_PER_WINDOW = 5  # a step on windows takes about so many times as long as one on rows
_OPTIONAL_SECTIONS = ("window", "split", "model", "train")
#: The draft shows the defaults of these keys, as comments.
_DEFAULTS_TO_SHOW = {"train", "val", "test", "seed", "epochs", "learning_rate", "device"}
_FLAG_BY_SPEC_KEY = {
    "data.user": "--user",
    "data.time": "--time",
    "targets": "--target",
    "targets.label": "--sum",
}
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


def draft_spec(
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
    spec = _minimal_spec(data, user, time, {"targets": placeholders}, overrides)
    with _open_source(spec) as source:
        check_no_parse_problems(_usable_columns(spec, source))
        sample = _read_sample(source)
    return _join_sections(
        [
            *_opening_sections(spec, source, folder),
            _targets_section(spec, source, sample),
            _features_section(spec, source, sample),
            _cluster_section(spec, examples=int(source.ids.counts.sum())),
            _optional_sections(spec, source),
        ]
    )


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
    spec = _minimal_spec(data, user, time, {"targets": targets, "cutoffs": placeholder}, overrides)
    with _open_source(spec) as source:
        problems = Problems()
        with problems.collect():
            _check_span_units(flags, source.columns[time])
            check_main_table(spec, source)
        with problems.collect():
            check_no_parse_problems(_usable_columns(spec, source))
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
    return _join_sections(
        [
            *_opening_sections(spec, source, folder),
            example_lines,
            _label_targets_section(spec),
            feature_lines,
            _cluster_section(spec, examples=len(source.ids.values) * len(cutoffs)),
            _optional_sections(spec, source),
        ]
    )


def _draft_next_item_spec(
    data: str, user: str, time: str, column: str, folder: Path, overrides: list[str]
) -> str:
    sections = {"targets": [{"column": column, "task": "items"}], "history": {}}
    spec = _minimal_spec(data, user, time, sections, overrides)
    with _open_source(spec) as source:
        check_no_parse_problems(_usable_columns(spec, source))
        check_main_table(spec, source)
    lines = [
        "history: {}  # Each row's item is predicted from the user's earlier rows.",
        "targets:",
        f"  - {{column: {_yaml_string(column)}, task: items, k: 10}}",
    ]
    return _join_sections(
        [*_opening_sections(spec, source, folder), lines, _optional_sections(spec, source)]
    )


def _minimal_spec(
    data: str, user: str, time: str | None, sections: dict[str, Any], overrides: list[str]
) -> Spec:
    """Builds a spec from the command's arguments."""
    for override in overrides:
        section = re.split("[.=]", override)[0]
        if section not in ("name", "data", *_OPTIONAL_SECTIONS):
            raise InputError(f"init cannot write {override!r}. Add it to the spec afterwards.")
    if not data and not any(override.startswith(("data.", "data=")) for override in overrides):
        raise InputError("Give the data's path, or a database with --set data.source=….")
    document = {
        "name": _default_model_name(data),
        "data": {"path": data, "user": user, "time": time},
    }
    return parse_spec(yaml.safe_dump(document | sections), overrides, source="The command")


@contextmanager
def _open_source(spec: Spec) -> Iterator[Source]:
    """A database's rows are fetched into a temporary folder."""
    with scratch_folder() as scratch:
        yield _open_files(_with_amount(fetch_for_training(spec, open_store(scratch))))


def _with_amount(spec: Spec) -> Spec:
    """Derives a quantity times a price, if the command names such an amount or the log has none."""
    inputs = find_inputs(spec.data)
    source = Source(inputs.files, spec.data, [spec.data.user], inputs.lookup_files)
    factors = find_quantity_and_price(source.names)
    absent = [name for name in spec.input_columns() if not find_name(name, source.names)]
    amounts = [name for name in absent if names_amounts(name)]
    is_wanted = amounts or (spec.cutoffs and not any(map(names_amounts, source.names)))
    if not factors or not is_wanted:
        return spec
    source.infer_schema(factors, number_dates={})
    if not amounts and any(source.columns[n].type not in ("integer", "number") for n in factors):
        return spec
    product = {[*amounts, "amount"][0]: " * ".join(map(quote_column, factors))}
    return with_settings(spec, {"data.derive": spec.data.derive | product})


def _open_files(spec: Spec) -> Source:
    inputs = find_inputs(spec.data)
    for warning in inputs.warnings:
        emit("warning", warning)
    source = Source(inputs.files, spec.data, spec.named_columns(), inputs.lookup_files)
    flags = {name: _FLAG_BY_SPEC_KEY.get(key, key) for name, key in spec.input_columns().items()}
    flags |= {target.observed: "--observed" for target in spec.targets if target.observed}
    flags |= dict.fromkeys(spec.event_columns(), "--items")
    source.require_all(flags)
    time = spec.data.time
    number_dates = formats_to_try(spec, source.names, time)
    if time and not spec.spans():  # The draft will name the format, so a run reads it alike.
        number_dates[time] = NUMBER_DATE_FORMATS
    source.infer_schema(ids=spec.data.user, number_dates=number_dates)
    source.require_rows()
    return source


def _usable_columns(spec: Spec, source: Source) -> list[Column]:
    """Returns the columns that a run of the draft would read."""
    unused = {spec.data.users.key if spec.data.users else None}
    return [
        column
        for column in source.columns.values()
        if column.name not in unused and not reason_to_exclude(column)
    ]


def _opening_sections(spec: Spec, source: Source, folder: Path) -> list[list[str]]:
    header = [
        "# Every key is described in userfold's docs/spec.md.",
        f"name: {_yaml_string(spec.name)}",
    ]
    return [header, _data_section(spec, source, folder)]


def _join_sections(sections: list[list[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _default_model_name(data: str) -> str:
    """Derives a name from the last part of the path that has no wildcard."""
    parts = [part for part in PurePosixPath(data).parts if not re.search(r"[*?]", part)]
    stem = parts[-1].partition(".")[0] if parts else ""
    name = re.sub(r"[^a-z0-9]+", "-", stem.lower())[:50].strip("-")
    return name or "model"


def _yaml_string(text: str) -> str:
    """Returns the text as a YAML scalar, with quotes only if it needs them."""
    if re.fullmatch(r"[A-Za-z_.][\w./-]*", text) and yaml.safe_load(text) == text:
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())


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


def path_from_spec(data_path: str, folder: Path) -> str:
    """Returns the path relative to the spec's folder if the data is nearby, or else unchanged."""
    if data_path.startswith(S3):
        return data_path
    relative_path = os.path.relpath(data_path, folder.resolve())
    return data_path if relative_path.startswith("../../") else relative_path


def _data_section(spec: Spec, source: Source, folder: Path) -> list[str]:
    ids = source.ids.values
    rows_per_id = source.ids.counts
    user_count = len(ids) - ids.null_count
    document = {"data": spec.data.model_dump(exclude={"user"}, exclude_defaults=True)}
    for key, path in spec.locations().items():
        set_value(document, key, path_from_spec(path, folder))
    settings = document["data"]
    if spec.data.path:
        origin = f"path: {_yaml_string(settings.pop('path'))}"
    else:
        origin = f"source: {json.dumps(settings.pop('source'), ensure_ascii=False)}"
    lines = [
        "data:",
        f"  {origin}  # {rows_per_id.sum():,} rows",
        f"  user: {_yaml_string(spec.data.user)}  # {user_count:,} users, each in one split",
    ]
    comments = {}
    time_format = source.columns[spec.data.time].cell_format if spec.data.time else None
    if time_format in NUMBER_DATE_FORMATS:
        settings = {"time": spec.data.time, "time_format": time_format} | settings
        comments["time_format"] = "  # The times are dates, written as numbers."
    codes = [name for name, column in source.columns.items() if column.lettered_codes]
    if codes:
        settings["text"] = list(dict.fromkeys([*spec.data.text, *codes]))
        comments["text"] = "  # codes, of which some have letters"
    if source.data.derive:
        settings["derive"] = source.data.derive
        comments["derive"] = "  # SQL on one row. A `filter` would choose rows in the same way."
    for key, value in settings.items():
        text = (
            _yaml_string(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        )
        lines.append(f"  {key}: {text}{comments.get(key, '')}")
    if ids.null_count and "missing_user" not in settings:
        rows_without_user = rows_per_id[ids.is_null().to_numpy(zero_copy_only=False)].sum()
        lines.append(f"  missing_user: drop  # {rows_without_user:,} rows have no user")
    return lines


def _targets_section(spec: Spec, source: Source, sample: pa.Table) -> list[str]:
    lines = ["targets:  # The task is regression, binary, multiclass or time_to_event."]
    for target in spec.targets:
        column = source.columns[target.column]
        task, comment = _guess_task(column, sample)
        if target.observed:
            task = f"{target.task}, observed: {_yaml_string(target.observed)}"
            comment = "`times: [30, 90]` would give the probability of the event by those times"
        lines.append(f"  - {{column: {_yaml_string(column.name)}, task: {task}}}  # {comment}")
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
        scalar = _yaml_string(name)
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


def _cluster_section(spec: Spec, examples: int) -> list[str]:
    """Proposes to request no GPU, if a CPU trains on so many examples in a few minutes."""
    train = spec.train
    wants_gpu = train.device == "cuda" or train.precision == "fp16" or train.cuda_graph
    is_unknown_work = spec.model.is_custom or spec.data.samples or train.processes
    work = examples * (_WORK_PER_WINDOW if spec.window else 1)
    if wants_gpu or is_unknown_work or work > _MOST_EXAMPLES_FOR_CPU:
        return []
    return ["cluster:", "  gpus: 0  # A CPU trains on this much data in a few minutes at most."]


def _optional_sections(spec: Spec, source: Source) -> list[str]:
    """Writes the settings that the command overrode, and the main defaults as comments."""
    lines = ["# The commented lines show defaults. Uncomment a line to change them."]
    for name in _OPTIONAL_SECTIONS:
        section = getattr(spec, name)
        if section is None:
            if not spec.history_settings:
                lines.append("# window: {length: 30}  # for time series; off by default")
            continue
        overridden_keys = section.model_fields_set
        if name == "split" and not overridden_keys and _has_few_users(spec, source):
            lines.append("split: {folds: 5}  # With so few users, test every one of them once.")
            continue
        values = section.model_dump(exclude_none=True, include=overridden_keys or _DEFAULTS_TO_SHOW)
        if not values:
            continue
        text = yaml.safe_dump(values, default_flow_style=True, sort_keys=False, width=1000).strip()
        lines.append(f"{name}: {text}" if overridden_keys else f"# {name}: {text}")
    return lines


def _has_few_users(spec: Spec, source: Source) -> bool:
    ids = source.ids.values
    is_central = not spec.train.federated and not spec.train.resume
    return is_central and len(ids) - ids.null_count in _USERS_FOR_FOLDS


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
        of = f"of: {_yaml_string(label.of)}, " if label.of else ""
        lines += [
            f"  - column: {_yaml_string(target.column)}",
            f"    task: {target.task}",
            f"    label: {{aggregate: {label.aggregate}, {of}within: {_span_text(label.within)}}}",
        ]
    return lines
