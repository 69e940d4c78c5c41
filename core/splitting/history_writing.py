"""Derives each user's examples, and writes them to the user's split."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..errors import InputError
from ..examples.definitions import MAIN
from ..examples.events import Events, keep
from ..examples.features import with_features
from ..examples.kinds import example_kind
from ..examples.tables import cells_per_user, shuffle_by_user
from ..io.repeated_rows import hash_cells
from ..io.users.user_column import restore_canonical_ids
from ..parallel import Share, in_threads
from ..progress import ProgressBar
from ..runs.outputs.splits import FUTURE, SPLITS, SplitSize, split_sizes
from ..runs.outputs.step_output import PendingOutput
from ..runs.records import Snapshot
from ..spec import Spec
from ..spec.history import Log
from .history_plan import HistoryPlan
from .plan import SplitPlan
from .writing import PartWriter, assign_buckets

#: Among the counts of what was left out, this key has the sum of the hashes of the rows in use.
ROW_HASHES = " row hashes"


def write_examples(
    snapshot: Snapshot, plan: SplitPlan, pending: PendingOutput, share: Share
) -> Counter[str]:
    """Returns what was left out, by reason. Each pod writes a share of the users."""
    spec, history = snapshot.spec, plan.history
    assert history
    tables = history.open_tables(snapshot, plan.source)
    cells = cells_per_user(tables.values(), plan.users.ids)
    user_order, bucket_of_user, split_of_bucket = assign_buckets(plan, cells)
    own_buckets = share.among(len(split_of_bucket))
    is_own_user = np.isin(bucket_of_user, own_buckets)
    if not is_own_user.any():
        return Counter()
    own_users = user_order[is_own_user]
    rows_to_read = sum(part.rows for table in tables.values() for part in table.source.parts)
    bar = ProgressBar(rows_to_read + int(plan.users.rows[own_users].sum()), "deriving examples")
    ids, buckets = plan.users.ids.take(own_users), bucket_of_user[is_own_user]
    folder = pending.path(f"_unordered-{share.number}")
    groups = shuffle_by_user(tables, ids, buckets, pending.store, folder, bar.advance)
    is_sequence = example_kind(spec).view.is_sequence

    def write_bucket(bucket: int) -> Counter[str]:
        split = split_of_bucket[bucket]
        dropped: Counter[str] = Counter()
        period = history.times.period
        with PartWriter(pending, bucket, spec.data.user, period, windowed=is_sequence) as writer:
            for events in groups.read(bucket):
                for table in _derive(spec, history, events, split, dropped):
                    writer.write(split, table)
                bar.advance(len(events[MAIN]))
        return dropped

    dropped = sum(in_threads(write_bucket, own_buckets), Counter())
    groups.discard()
    return dropped


def _derive(
    spec: Spec, history: HistoryPlan, events: dict[str, Events], split: str, dropped: Counter[str]
) -> Iterator[pa.Table]:
    kind, times = example_kind(spec), history.times
    examples = kind.for_training(events[MAIN], times)
    if kind.one_per_row:
        reason = (
            "rows outside data.lookback or within data.label_delay, which count only as history"
        )
        dropped[reason] += len(events[MAIN]) - len(examples)
    if split != "test":
        overlaps = times.overlaps_holdout(examples.timeline.times)
        dropped["examples whose labels reach into split.holdout"] += int(overlaps.sum())
        examples = keep(examples, ~overlaps)
    if split == "val" and times.period:
        is_late = times.period.held_out(examples.table)
        dropped["examples of validation users within split.holdout"] += int(is_late.sum())
        examples = keep(examples, ~is_late)

    if times.cutoffs:
        dropped[ROW_HASHES] += _hash_logs(spec, history, events, examples, split)
    derivation = history.derivation
    # An attribute's row may change without any example seeing it, as when `valid_to` is filled in.
    attributes = sorted(derivation.feature_names - derivation.history_features())
    for piece in with_features(derivation, examples, events, kind.view):
        if times.cutoffs and attributes:
            keys = [spec.data.user, spec.data.time or ""]
            dropped[ROW_HASHES] += int(_hash_rows(piece.table, [*keys, *attributes], split).sum())
        yield kind.add_labels(piece, events[MAIN], times)


def _hash_logs(
    spec: Spec, history: HistoryPlan, events: dict[str, Events], examples: Events, split: str
) -> int:
    """Sums a hash of each row that the examples depend on, however the rows are ordered or cut."""
    others = [name for name, (_, table) in spec.other_tables().items() if isinstance(table, Log)]
    total = 0
    for name in [MAIN, *others]:
        rows = events[name]
        end = history.times.end_of_labels() if name == MAIN else history.times.cutoffs[-1]
        is_used = np.isin(rows.timeline.groups, examples.timeline.groups, kind="table")
        is_used &= rows.timeline.times < end
        total += int(_hash_rows(rows.table, history.columns_read(spec, name), split)[is_used].sum())
    return total


def _hash_rows(table: pa.Table, columns: list[str], split: str) -> np.ndarray:
    hashes = np.full(len(table), SPLITS.index(split), np.uint64)
    for column in columns:
        hashes = pd.util.hash_array(hashes + hash_cells(table[column], is_exact=True))
    return hashes


def count_examples(spec: Spec, pending: PendingOutput) -> dict[str, SplitSize]:
    """Counts the users and examples that were written, and fails if a split has none."""
    counts = {}
    for split in (*SPLITS, FUTURE):
        users = rows = 0
        for entry in pending.store.list(pending.path(split)):  # no user is in two files
            with pending.store.open(entry.path) as stream:
                table = restore_canonical_ids(pq.ParquetFile(stream).read([spec.data.user]))
            users += pc.count_distinct(table[spec.data.user]).as_py()
            rows += len(table)
        if rows:
            counts[split] = (users, rows)
        elif split != FUTURE:
            settings = [*spec.spans()] if spec.spans() else ["data.time"]
            raise InputError(f"No {split} user gives an example. Check {', '.join(settings)}.")
    all_users = sum(counts[split][0] for split in SPLITS)
    return split_sizes(counts, all_users, sum(rows for _, rows in counts.values()))
