"""All that is decided before a row is copied. Stored, it lets several pods share the copying."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...core.documents import Document, fingerprint
from ...core.errors import InputError
from ...core.features.period import Period
from ...core.features.selection import select_features
from ...core.outputs.splits import FUTURE, SPLITS
from ...core.outputs.step_output import PendingOutput
from ...core.runs.step_context import StepContext
from ...core.tables.source import InferredSchema, Source
from .assignment import assign_splits, require_assignments
from .time_range import find_period
from .users import Users, choose_users

SCRATCH = "_plan"
_TRAIN, _VAL, _TEST = range(len(SPLITS))


class SplitPlan(NamedTuple):
    source: Source  # surveyed
    users: Users
    splits: np.ndarray  # for each user, an index into SPLITS
    period: Period | None


class _Stored(Document):
    infer_schema: InferredSchema
    summary: dict[str, Any]
    warnings: list[str]
    content: str


def make_plan(step: StepContext, source: Source, pending: PendingOutput) -> SplitPlan:
    spec = step.spec
    source.infer_schema(ids=spec.data.user)
    pending.summary["dropped"] = dict(source.skipped())
    select_features(spec, source.columns)  # a bad cell should not wait for the rows to be copied
    period = find_period(source, spec)
    users = choose_users(source, spec, period, pending)

    if step.snapshot.live_version:
        require_assignments(step.store, spec.name)
    splits, warnings = assign_splits(step.store, spec.name, users.keys, spec.split, users.listed_in)
    pending.warnings += warnings
    pending.content = fingerprint(splits[np.argsort(users.keys)].tobytes().hex(), period)
    useful = (splits == _TEST) | (users.early_rows > 0)
    users, splits = users.only(useful, pending, "who are new within split.holdout"), splits[useful]
    if late := int((users.rows - users.early_rows)[splits == _VAL].sum()):
        pending.summary["dropped"]["rows of validation users within split.holdout"] = late
    pending.summary |= {"splits": _sizes(users, splits), "period": period and period.model_dump()}
    return SplitPlan(source, users, splits, period)


def save_plan(plan: SplitPlan, pending: PendingOutput) -> None:
    with pending.store.create(pending.path(f"{SCRATCH}/users.parquet")) as stream:
        pq.write_table(pa.table(plan.users._asdict() | {"split": plan.splits}), stream)
    found = {name: getattr(pending, name) for name in ("summary", "warnings", "content")}
    pending.write(
        f"{SCRATCH}/plan.json",
        _Stored(infer_schema=plan.source.inferred_schema(), **found).to_bytes(),
    )


def load_plan(source: Source, pending: PendingOutput) -> SplitPlan | None:
    if (stored := pending.store.find(pending.path(f"{SCRATCH}/plan.json"), _Stored)) is None:
        return None
    pending.summary, pending.warnings, pending.content = (
        stored.summary,
        stored.warnings,
        stored.content,
    )
    source.adopt(stored.infer_schema)
    with pending.store.open(pending.path(f"{SCRATCH}/users.parquet")) as stream:
        ids, *others, splits = pq.ParquetFile(stream).read().columns
    users = Users(ids.combine_chunks(), *(column.to_numpy() for column in others))
    period = stored.summary["period"]
    return SplitPlan(source, users, splits.to_numpy(), period and Period.model_validate(period))


def _sizes(users: Users, splits: np.ndarray) -> dict[str, dict[str, float]]:
    used = np.where(splits == _TEST, users.rows, users.early_rows)
    rows_of = {split: used[splits == index] for index, split in enumerate(SPLITS)}
    for split in (split for split, rows in rows_of.items() if not len(rows)):
        raise InputError(f"No {split} user has rows before split.holdout. Shorten it.")
    if (late := (users.rows - used)[splits == _TRAIN]).any():
        rows_of[FUTURE] = late[late > 0]
    return {
        split: {
            "users": len(rows),
            "rows": int(rows.sum()),
            "share_of_users": len(rows) / len(users.rows),
            "share_of_rows": float(rows.sum() / users.rows.sum()),
        }
        for split, rows in rows_of.items()
    }
