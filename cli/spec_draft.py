"""A first spec for a table, with comments, for `userfold init`."""

import json
import os
import re
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc
import yaml

from ..core.errors import InputError
from ..core.features.selection import check_plausible, default_kind, unfit_by_default
from ..core.locations import S3
from ..core.spec import Spec, parse_spec
from ..core.spec.columns import Kind
from ..core.spec.evaluation import Task
from ..core.tables.cells import FLAGS, as_labels
from ..core.tables.source import Source, open_source
from ..core.tables.type_inference import Column

_ROWS_SAMPLED = 200_000
_MOST_INTEGER_CLASSES = 10
_SECTIONS = ("window", "split", "model", "train")
_SHOWN = {"train", "val", "test", "seed", "epochs", "learning_rate", "device"}


def draft_spec(
    data: str, user: str, targets: list[str], time: str | None, folder: Path, overrides: list[str]
) -> str:
    """The text of a spec that is to be saved in `folder`."""
    for override in overrides:
        if re.split("[.=]", override)[0] not in ("name", "data", *_SECTIONS):
            raise InputError(f"init cannot write {override!r}. Add it to the spec afterwards.")
    bare = {
        "name": _name_for(data),
        "data": {"path": data, "user": user, "time": time},
        "targets": [{"column": column, "task": "regression"} for column in targets],
    }
    spec = parse_spec(yaml.safe_dump(bare), overrides, source="The command")
    source = open_source(spec.data, spec.named_columns())
    for column, key in spec.named_columns().items():
        source.require(column, {"data.user": "--user", "targets": "--target"}.get(key, key))
    source.infer_schema(ids=spec.data.user)
    sample = _sample(source)
    lines = [
        "# Every key is described in userfold's docs/spec.md.",
        f"name: {_quoted(spec.name)}",
        *_data_section(spec, source, folder),
        "\ntargets:  # task: regression, binary or multiclass",
    ]
    for target in spec.targets:
        check_plausible(column := source.columns[target.column])
        task, why = _task(column, sample)
        lines.append(f"  - {{column: {_quoted(column.name)}, task: {task}}}  # {why}")
    lines += _features_section(spec, source, sample)
    lines.append("\n# The defaults, in case you want others:")
    for section in _SECTIONS:
        if (given := getattr(spec, section)) is None:
            lines.append("# window: {length: 30}  # for time series; off by default")
            continue
        flow = yaml.safe_dump(
            given.model_dump(exclude_none=True, include=given.model_fields_set or _SHOWN),
            default_flow_style=True,
            sort_keys=False,
            width=1000,
        )
        if flow.strip() != "{}":
            lines.append(f"{'' if given.model_fields_set else '# '}{section}: {flow.strip()}")
    return "\n".join(lines) + "\n"


def _name_for(data: str) -> str:
    plain = [part for part in PurePosixPath(data).parts if not re.search(r"[*?]", part)]
    stem = (plain or [""])[-1].partition(".")[0]
    return re.sub(r"[^a-z0-9]+", "-", stem.lower())[:50].strip("-") or "model"


def _quoted(text: str) -> str:
    plain = re.fullmatch(r"[A-Za-z_.][\w./-]*", text) and yaml.safe_load(text) == text
    return text if plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _sample(source: Source) -> pa.Table:
    sample = source.schema.empty_table()
    for table in (table for part in source.parts for table in source.tables(part)):
        sample = pa.concat_tables([sample, table])
        if len(sample) >= _ROWS_SAMPLED:
            break
    return sample


def _data_section(spec: Spec, source: Source, folder: Path) -> list[str]:
    data = spec.data
    path = data.path if data.path.startswith(S3) else os.path.relpath(data.path, folder.resolve())
    path = data.path if path.startswith("../../") else path
    ids, rows = source.ids.values, source.ids.counts
    lines = [
        "\ndata:",
        f"  path: {_quoted(path)}  # {rows.sum():,} rows",
        f"  user: {_quoted(data.user)}  # {len(ids) - ids.null_count:,} users, each in one split",
    ]
    others = data.model_dump(exclude={"path", "user"}, exclude_defaults=True)
    lines += [f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in others.items()]
    if ids.null_count and "missing_user" not in others:
        nameless = rows[ids.is_null().to_numpy(zero_copy_only=False)].sum()
        lines.append(f"  missing_user: drop  # {nameless:,} rows have no user")
    return lines


def _distinct(sample: pa.Table, name: str) -> list[str]:
    return as_labels(pc.unique(sample[name])).drop_null().to_pylist()


def _task(column: Column, sample: pa.Table) -> tuple[Task, str]:
    labels = _distinct(sample, column.name) if column.type != "nested" else []
    why = f"{len(labels):,} distinct values"
    if len(labels) == 2 or {label.lower() for label in labels} <= FLAGS.keys():
        return "binary", why
    if column.type == "text":
        return "multiclass", why
    if column.type == "integer" and len(labels) <= _MOST_INTEGER_CLASSES:
        return "multiclass", f"{why}; if they are amounts, use regression"
    return "regression", why


def _features_section(spec: Spec, source: Source, sample: pa.Table) -> list[str]:
    lists: dict[Kind | str, list[str]] = {k: [] for k in ("numeric", "binary", "categorical")}
    left_out = []
    for name, column in source.columns.items():
        if name in spec.reserved_columns():
            continue
        if reason := unfit_by_default(column):
            left_out.append(f"  # Left out {_quoted(name)}: {reason}.")
            continue
        check_plausible(column)
        kind, labels = default_kind(column), _distinct(sample, name)
        if kind == "numeric" and set(labels) == {"0", "1"}:
            kind = "binary"
        if kind == "categorical" and len(labels) > max(0.9 * len(sample), 50):
            left_out.append(f"  # Left out {_quoted(name)}: it differs in nearly every row.")
        else:
            remark = f"  # {len(labels):,} categories" if kind == "categorical" else ""
            lists[kind].append(f"    - {_quoted(name)}{remark}")
    lines = ["\n# Only these are used. Remove any that will not be known at prediction time."]
    lines.append("features:")
    for kind, entries in lists.items():
        lines += [f"  {kind}:", *entries] if entries else [f"  {kind}: []"]
    return lines + left_out
