"""A dataset is the one copy of the rows that all members read, and encode as tensors."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ..documents import fingerprint
from ..errors import InputError
from ..evaluation.newest import first_judged_cutoff
from ..examples.kinds import example_kind
from ..features.folds import Fold
from ..features.schema import FeatureSchema, PassSchema
from ..features.split_rows import Shard, SplitRows
from ..io.column_types.cells import as_numbers
from ..nn.examples import Examples
from ..nn.preprocess import Preprocess
from ..parallel import in_threads
from ..spec import Spec
from ..spec.section import parse_size


class JudgedRows:
    """Hides the validation users' labels at older cut-offs. Without cut-offs it hides nothing."""

    def __init__(self, splits: SplitRows, spec: Spec) -> None:
        #: A table must have these columns, and those of the targets.
        self.columns: list[str] = []
        self._first_cutoffs: dict[str, float] = {}  # a longer label ends at an earlier cut-off
        kind = example_kind(spec)
        if kind.one_per_row or not spec.data.time:
            return
        self.columns = [time] = [spec.data.time]
        for target in spec.tasks:
            tables = splits.tables("val", [time, target])
            labelled = [pc.unique(table[time].filter(table[target].is_valid())) for table in tables]
            cutoffs = as_numbers(pa.concat_arrays(labelled))
            if len(cutoffs):
                self._first_cutoffs[target] = first_judged_cutoff(
                    cutoffs, kind.judged_times, kind.unfinished_span(target)
                )

    def hide_older_labels(self, table: pa.Table) -> pa.Table:
        for target, first_cutoff in self._first_cutoffs.items():
            is_older = as_numbers(table[self.columns[0]]) < first_cutoff
            labels = table[target].take(pa.array(np.arange(len(table)), mask=is_older))
            table = table.set_column(table.schema.get_field_index(target), target, labels)
        return table


class ExampleLoader:
    """Loads preprocessed examples onto a device, and knows how much memory a row takes."""

    def __init__(self, splits: SplitRows, schema: FeatureSchema, spec: Spec) -> None:
        self.splits = splits
        self.schema = schema
        self._spec = spec
        self._kept: dict[object, Examples] = {}
        self._memory_limit = parse_size(spec.train.memory)
        self._preprocess = Preprocess(schema.with_leads().numbers)
        self.stride = example_kind(spec).stride
        self._passes = _passes_to_train_on(schema, spec)
        first_row = next(splits.tables("train", self._columns(in_passes=True)))[:1]
        self.bytes_per_row = self._encode(first_row, bool(self._passes)).bytes_per_row

    def _columns(self, in_passes: bool) -> list[str]:
        of_passes = self._passes.columns if self._passes and in_passes else []
        return list(dict.fromkeys([*self.schema.columns, *of_passes]))

    def _encode(self, table: pa.Table, in_passes: bool) -> Examples:
        schema, preprocess = self.schema, self._preprocess
        return Examples.encode(table, schema, preprocess, self.stride, in_passes=in_passes)

    def load(
        self, shards: list[Shard], device: torch.device, judged: JudgedRows | None = None
    ) -> Examples:
        """Federated clients validate without `judged`, and read each example's own events."""
        in_passes = bool(self._passes) and (shards[0].split == "train" or judged is not None)
        columns = self._columns(in_passes)
        if judged:
            columns = list(dict.fromkeys([*columns, *judged.columns]))
        tables = in_threads(lambda shard: self.splits.read_shard(shard, columns), shards, workers=1)
        if judged:
            tables = map(judged.hide_older_labels, tables)
        rows = sum(shard.rows for shard in shards)
        return Examples.join((self._encode(table, in_passes) for table in tables), rows, device)

    def load_and_keep(self, shards: list[Shard], device: torch.device) -> Examples:
        """Loads shards of one split once. Validation users have only the labels that are judged."""
        key = (device, *((shard.split, shard.file, shard.group) for shard in shards))
        if key not in self._kept:
            judged = JudgedRows(self.splits, self._spec) if shards[0].split == "val" else None
            self._kept[key] = self.load(shards, device, judged)
        return replace(self._kept[key])

    @property
    def training_bytes(self) -> int:
        return self.bytes_per_row * self.splits.rows("train")

    @property
    def kept_bytes(self) -> int:
        return self.bytes_per_row * sum(len(examples.labels) for examples in self._kept.values())

    def load_split(self, split: str, device: torch.device) -> Examples:
        """Loads a whole split at once, as federated training needs."""
        size = self.splits.rows(split) * self.bytes_per_row
        if size > self._memory_limit:
            raise InputError(
                f"Federated training holds all rows in memory, and the {split} split takes "
                f"{size / 2**30:.2f} GiB. Raise train.memory, or set data.lookback."
            )
        examples = self.load(self.splits.shards(split), device)
        if not examples.count:
            raise no_labels_error(split)
        return examples


class Dataset:
    """Members with the same users and preprocessing share their tensors, while memory allows."""

    def __init__(self, splits: SplitRows) -> None:
        self._splits = splits
        self._loaders: dict[str, ExampleLoader] = {}

    def splits(self, fold: Fold | None) -> SplitRows:
        return self._splits.for_fold(fold) if fold else self._splits

    def loader(self, fold: Fold | None, schema: FeatureSchema, spec: Spec) -> ExampleLoader:
        passes = _passes_to_train_on(schema, spec)
        key = fingerprint(fold, schema, passes, spec.window, spec.cutoffs, spec.train.memory)
        if key not in self._loaders:
            loader = ExampleLoader(self.splits(fold), schema, spec)
            kept_bytes = sum(other.kept_bytes for other in self._loaders.values())
            if kept_bytes + loader.training_bytes > parse_size(spec.train.memory):
                self.release()
            self._loaders[key] = loader
        return self._loaders[key]

    def release(self) -> None:
        """Frees the tensors that were kept for later members."""
        self._loaders.clear()


def _passes_to_train_on(schema: FeatureSchema, spec: Spec) -> PassSchema | None:
    """A user's own class gets each example's own events."""
    return schema.events.passes if schema.events and not spec.model.is_custom else None


def no_labels_error(split: str) -> InputError:
    return InputError(
        f"No {split} user has a usable label. Add labelled users, or if you forecast, shorten "
        "window.horizon."
    )
