"""Streams the input into train/, val/ and test/, all of a user's rows to the same one."""

import numpy as np

from ...core.documents import fingerprint
from ...core.outputs import Draft, Output
from ...core.progress import emit
from ...core.runs import Step
from ...core.selection import select_features
from ...core.series import Windows
from ...core.splits import SPLITS, SplitColumns
from ...core.tables.files import check_unchanged
from ...core.tables.source import Source
from .assignment import assign
from .users import Users, choose_users
from .writing import write_as_read, write_in_order


def split_by_user(step: Step) -> Output:
    spec, files, lookup_files = step.spec, step.snapshot.files, step.snapshot.lookup_files
    source = Source(files, spec.data, spec.named_columns(), lookup_files)
    # All columns are kept, so that other features, targets or window lengths reuse the split.
    reading = spec.data.model_dump(exclude={"samples", "weight", "veto"})
    order = spec.window and {"max_gap": spec.window.max_gap}
    output = step.produce(
        [files, lookup_files, source.names, reading, spec.split, order],
        lambda draft: _split(step, source, draft),
    )
    for split, size in output.summary["splits"].items():
        emit(
            "note",
            f"{split}: {size['users']:,} users ({size['share_of_users']:.0%}), "
            f"{size['rows']:,} rows ({size['share_of_rows']:.0%})",
        )
    for reason, count in output.summary["dropped"].items():
        emit("note", f"left out: {count:,} {reason}")
    for what, count in output.summary.get("times", {}).items():
        emit("note", f"kept: {count:,} {what}")
    return output


def _split(step: Step, source: Source, draft: Draft) -> None:
    spec = step.spec
    source.survey(ids=spec.data.user)
    draft.summary["dropped"] = dict(source.skipped())
    users = choose_users(source, spec, draft)
    select_features(spec, source.columns)  # a bad cell should not wait for the rows to be copied

    splits, warnings = assign(step.store, spec.name, users.keys, spec.split, users.listed_in)
    draft.warnings += warnings
    draft.content = fingerprint(splits[np.argsort(users.keys)].tobytes().hex())
    draft.summary["splits"] = _sizes(users, splits)
    if windows := Windows.of(spec):
        write_in_order(source, windows, users, splits, draft)
    else:
        write_as_read(source, spec.data.user, users, splits, draft)
    for file in (*step.snapshot.files, *step.snapshot.lookup_files):
        check_unchanged(file)
    draft.write("_columns.json", SplitColumns(columns=source.columns).to_bytes())


def _sizes(users: Users, splits: np.ndarray) -> dict[str, dict[str, float]]:
    sizes = {}
    for index, split in enumerate(SPLITS):
        rows = users.rows[splits == index]
        sizes[split] = {
            "users": len(rows),
            "rows": int(rows.sum()),
            "share_of_users": len(rows) / len(users.rows),
            "share_of_rows": float(rows.sum() / users.rows.sum()),
        }
    return sizes
