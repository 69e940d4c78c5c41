"""Summarises the training rows a file at a time, here or in other pods, and merges the files."""

import pyarrow as pa
import pyarrow.parquet as pq

from ...core.features.stats import ColumnStats
from ...core.outputs.split_reader import Splits
from ...core.outputs.step_output import PendingOutput
from ...core.parallel import Share, in_threads
from ...core.progress import ProgressBar
from ...core.spec import Spec
from ...core.spec.columns import Kind
from ...core.tables.cells import as_numbers
from .column_fitting import MAX_CLASSES
from .label_summary import LabelSummary
from .number_summary import NumberSummary


class Summaries:
    """Mergeable summaries of some rows."""

    def __init__(self, spec: Spec, kinds: dict[str, Kind]) -> None:
        self.columns: dict[str, NumberSummary | LabelSummary] = {}
        for name, kind in (kinds | spec.tasks).items():
            if kind in ("numeric", "regression"):
                self.columns[name] = NumberSummary()
            elif kind == "categorical":
                limits = spec.features
                self.columns[name] = LabelSummary(limits.min_count, limits.max_categories)
            else:
                self.columns[name] = LabelSummary(min_count=1, cap=MAX_CLASSES)

    def read(self, splits: Splits, file: str, bar: ProgressBar) -> "Summaries":
        for table in splits.read(file, list(self.columns)):
            for name, summary in self.columns.items():
                numbers = isinstance(summary, NumberSummary)
                summary.add(as_numbers(table[name]) if numbers else table[name])
            bar.advance(len(table))
        return self

    def to_bytes(self) -> bytes:
        states = {name: [summary.state()] for name, summary in self.columns.items()}
        pq.write_table(pa.table(states), sink := pa.BufferOutputStream())
        return sink.getvalue().to_pybytes()

    def restore(self, content: bytes) -> "Summaries":
        for name, state in pq.ParquetFile(pa.BufferReader(content)).read().to_pylist()[0].items():
            self.columns[name].restore(state)
        return self


def summarise(
    spec: Spec, kinds: dict[str, Kind], splits: Splits, shared: PendingOutput | None = None
) -> dict[str, ColumnStats]:
    """Files are merged in one order, whichever pod read them, so the result is the same."""
    bar, files = ProgressBar(splits.rows("train"), "summarising"), splits.files("train")
    ready = {entry.path for entry in shared.store.list(shared.folder)} if shared else set()

    def of_file(number: int) -> Summaries:
        if shared and (path := shared.path(f"{number}.parquet")) in ready:
            return Summaries(spec, kinds).restore(shared.store.require(path))
        return Summaries(spec, kinds).read(splits, files[number], bar)

    whole = Summaries(spec, kinds).columns
    for part in in_threads(of_file, range(len(files))):
        for name, summary in part.columns.items():
            whole[name].merge(summary)  # pyright: ignore[reportArgumentType]
    return {name: summary.result() for name, summary in whole.items()}


def summarise_share(
    spec: Spec, kinds: dict[str, Kind], splits: Splits, shared: PendingOutput, share: Share
) -> None:
    bar, files = (
        ProgressBar(splits.rows("train") // share.total, "summarising"),
        splits.files("train"),
    )

    def store(number: int) -> None:
        summaries = Summaries(spec, kinds).read(splits, files[number], bar)
        shared.write(f"{number}.parquet", summaries.to_bytes())

    list(in_threads(store, share.among(len(files))))
