"""Opens the data for `userfold init`, and writes the sections that every drafted spec has."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from ..core.errors import InputError
from ..core.features.selection import (
    reason_to_exclude,
)
from ..core.io.column_names import find_name, find_quantity_and_price, names_amounts
from ..core.io.column_types.number_dates import NUMBER_DATE_FORMATS, formats_to_try
from ..core.io.column_types.type_inference import Column
from ..core.io.databases.fetching import fetch_for_training
from ..core.io.input_files import find_inputs
from ..core.io.scratch import scratch_folder
from ..core.io.source import Source
from ..core.locations import S3
from ..core.progress import emit
from ..core.spec import Spec, parse_spec
from ..core.spec.expressions import quote_column
from ..core.spec.loading import with_settings
from ..core.spec.overrides import key_of, set_value
from ..core.store import open_store
from .model_names import name_of_data, with_free_name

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


def minimal_spec(
    data: str,
    user: str,
    time: str | None,
    sections: dict[str, Any],
    overrides: list[str],
    folder: Path,
) -> Spec:
    """Builds a spec from the command's arguments, to be saved in `folder`."""
    for override in overrides:
        section = re.split("[.=]", override)[0]
        if section not in ("name", "data", *_OPTIONAL_SECTIONS):
            raise InputError(f"init cannot write {override!r}. Add it to the spec afterwards.")
    if not data and not any(override.startswith(("data.", "data=")) for override in overrides):
        raise InputError("Give the data's path, or a database with --set data.source=….")
    document = {
        "name": name_of_data(data),
        "data": {"path": data, "user": user, "time": time},
    }
    spec = parse_spec(yaml.safe_dump(document | sections), overrides, source="The command")
    return spec if "name" in map(key_of, overrides) else with_free_name(spec, folder)


@contextmanager
def open_source(spec: Spec) -> Iterator[Source]:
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


def usable_columns(spec: Spec, source: Source) -> list[Column]:
    """Returns the columns that a run of the draft would read."""
    unused = {spec.data.users.key if spec.data.users else None}
    return [
        column
        for column in source.columns.values()
        if column.name not in unused and not reason_to_exclude(column)
    ]


def opening_sections(spec: Spec, source: Source, folder: Path) -> list[list[str]]:
    header = [
        "# Every key is described in userfold's docs/spec.md.",
        f"name: {yaml_string(spec.name)}",
    ]
    return [header, _data_section(spec, source, folder)]


def join_sections(sections: list[list[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def yaml_string(text: str) -> str:
    """Returns the text as a YAML scalar, with quotes only if it needs them."""
    if re.fullmatch(r"[A-Za-z_.][\w./-]*", text) and yaml.safe_load(text) == text:
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())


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
        origin = f"path: {yaml_string(settings.pop('path'))}"
    else:
        origin = f"source: {json.dumps(settings.pop('source'), ensure_ascii=False)}"
    lines = [
        "data:",
        f"  {origin}  # {rows_per_id.sum():,} rows",
        f"  user: {yaml_string(spec.data.user)}  # {user_count:,} users, each in one split",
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
            yaml_string(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        )
        lines.append(f"  {key}: {text}{comments.get(key, '')}")
    if ids.null_count and "missing_user" not in settings:
        rows_without_user = rows_per_id[ids.is_null().to_numpy(zero_copy_only=False)].sum()
        lines.append(f"  missing_user: drop  # {rows_without_user:,} rows have no user")
    return lines


def cluster_section(spec: Spec, examples: int) -> list[str]:
    """Proposes to request no GPU, if a CPU trains on so many examples in a few minutes."""
    train = spec.train
    wants_gpu = train.device == "cuda" or train.precision == "fp16" or train.cuda_graph
    is_unknown_work = spec.model.is_custom or spec.data.samples or train.processes
    work = examples * (_WORK_PER_WINDOW if spec.window else 1)
    if wants_gpu or is_unknown_work or work > _MOST_EXAMPLES_FOR_CPU:
        return []
    return ["cluster:", "  gpus: 0  # A CPU trains on this much data in a few minutes at most."]


def optional_sections(spec: Spec, source: Source) -> list[str]:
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
