"""Summarises each file of training rows, in this pod or in others, and merges the summaries."""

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
    """Holds a mergeable summary of each feature and target column."""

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
        """Adds the rows of one file, and returns itself."""
        for table in splits.read(file, list(self.columns)):
            for name, summary in self.columns.items():
                if isinstance(summary, NumberSummary):
                    summary.add(as_numbers(table[name]))
                else:
                    summary.add(table[name])
            bar.advance(len(table))
        return self

    def to_bytes(self) -> bytes:
        states = {name: [summary.state()] for name, summary in self.columns.items()}
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table(states), sink)
        return sink.getvalue().to_pybytes()

    def restore(self, content: bytes) -> "Summaries":
        """Loads the state that `to_bytes` wrote, and returns itself."""
        [states] = pq.ParquetFile(pa.BufferReader(content)).read().to_pylist()
        for name, state in states.items():
            self.columns[name].restore(state)
        return self


def summarise(
    spec: Spec, kinds: dict[str, Kind], splits: Splits, shared: PendingOutput | None = None
) -> dict[str, ColumnStats]:
    """Returns each column's statistics, reusing the summaries that other pods left in `shared`.

    Files are merged in the same order whichever pod read them, so the result is the same.
    """
    bar = ProgressBar(splits.rows("train"), "summarising")
    files = splits.files("train")
    stored_paths = {entry.path for entry in shared.store.list(shared.folder)} if shared else set()

    def summarise_file(number: int) -> Summaries:
        summaries = Summaries(spec, kinds)
        if shared:
            path = shared.path(f"{number}.parquet")
            if path in stored_paths:
                return summaries.restore(shared.store.require(path))
        return summaries.read(splits, files[number], bar)

    merged = Summaries(spec, kinds).columns
    for file_summaries in in_threads(summarise_file, range(len(files))):
        for name, summary in file_summaries.columns.items():
            merged[name].merge(summary)  # pyright: ignore[reportArgumentType]
    return {name: summary.result() for name, summary in merged.items()}


def summarise_share(
    spec: Spec, kinds: dict[str, Kind], splits: Splits, shared: PendingOutput, share: Share
) -> None:
    """Summarises this pod's share of the files, and stores the summaries for `summarise`."""
    bar = ProgressBar(splits.rows("train") // share.total, "summarising")
    files = splits.files("train")

    def summarise_and_store(number: int) -> None:
        summaries = Summaries(spec, kinds).read(splits, files[number], bar)
        shared.write(f"{number}.parquet", summaries.to_bytes())

    list(in_threads(summarise_and_store, share.among(len(files))))
