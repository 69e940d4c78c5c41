"""Streams the input into train/, val/ and test/, all of a user's rows to the same one."""

from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...core.documents import fingerprint
from ...core.outputs import Draft, Output
from ...core.parallel import in_threads
from ...core.progress import Bar, emit
from ...core.runs import Step
from ...core.selection import select_features
from ...core.splits import SPLITS, SplitColumns
from ...core.tables.files import check_unchanged
from ...core.tables.source import Part, Source
from .assignment import assign, user_keys
from .users import Router, Users, count_users


def split_by_user(step: Step) -> Output:
    spec = step.spec
    source = Source(step.snapshot.files, spec.data, spec.named_columns())
    # All columns are kept, so that another choice of features or targets reuses the split.
    output = step.produce(
        [step.snapshot.files, source.names, spec.data, spec.split],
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
    return output


def _split(step: Step, source: Source, draft: Draft) -> None:
    spec = step.spec
    source.survey(ids=spec.data.user)
    draft.summary["dropped"] = dict(source.skipped())
    users = count_users(source, spec.data, draft)
    select_features(spec, source.columns)  # a bad cell should not wait for the rows to be copied

    keys = user_keys(users.ids)
    splits, warnings = assign(step.store, spec.name, keys, spec.split)
    draft.warnings += warnings
    draft.content = fingerprint(splits[np.argsort(keys)].tobytes().hex())
    draft.summary["splits"] = _sizes(users, splits)

    route = Router(users.ids, splits, source.schema.field(spec.data.user).type)
    bar = Bar(sum(part.rows for part in source.parts), "writing splits")

    def copy(numbered: tuple[int, Part]) -> None:
        number, part = numbered
        with ExitStack() as files:
            writers: dict[str, pq.ParquetWriter] = {}
            for table in source.tables(part):
                destinations = route(table[spec.data.user])
                for index, split in enumerate(SPLITS):
                    rows = table.take(np.flatnonzero(destinations == index))
                    if len(rows) and split not in writers:
                        name = f"{split}/part-{number:06}.parquet"
                        writers[split] = _open_writer(draft, name, table.schema, files)
                    if len(rows):
                        writers[split].write_table(rows)
                bar.advance(len(table))
        check_unchanged(part.file)

    list(in_threads(copy, enumerate(source.parts)))
    draft.write("_columns.json", SplitColumns(columns=source.columns).to_bytes())


def _open_writer(draft: Draft, name: str, schema: pa.Schema, files: ExitStack) -> pq.ParquetWriter:
    stream = files.enter_context(draft.store.create(draft.path(name)))
    return files.enter_context(pq.ParquetWriter(stream, schema))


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
