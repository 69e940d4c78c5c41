"""The loader reads shards of the splits, and encodes their rows as tensors."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ..errors import InputError
from ..evaluation.newest import first_judged_cutoff
from ..features.schema import FeatureSchema
from ..io.column_types.cells import as_numbers
from ..nn.examples import Examples
from ..nn.preprocess import Preprocess
from ..parallel import in_threads
from ..runs.outputs.split_reader import Shard, Splits
from ..spec import Spec
from ..spec.section import parse_size


class JudgedRows:
    """Hides the validation users' labels at older cut-offs. Without cut-offs it hides nothing."""

    def __init__(self, splits: Splits, spec: Spec) -> None:
        #: A table must have these columns, and those of the targets.
        self.columns: list[str] = []
        self._first_cutoffs: dict[str, float] = {}  # a longer label ends at an earlier cut-off
        if not spec.cutoffs or not spec.data.time:
            return
        self.columns = [time] = [spec.data.time]
        for target in spec.tasks:
            tables = splits.tables("val", [time, target])
            labelled = [pc.unique(table[time].filter(table[target].is_valid())) for table in tables]
            cutoffs = as_numbers(pa.concat_arrays(labelled))
            if len(cutoffs):
                self._first_cutoffs[target] = first_judged_cutoff(cutoffs, spec.cutoffs.newest)

    def hide_older_labels(self, table: pa.Table) -> pa.Table:
        for target, first_cutoff in self._first_cutoffs.items():
            is_older = as_numbers(table[self.columns[0]]) < first_cutoff
            labels = table[target].take(pa.array(np.arange(len(table)), mask=is_older))
            table = table.set_column(table.schema.get_field_index(target), target, labels)
        return table


class ExampleLoader:
    """Loads preprocessed examples onto a device, and knows how much memory a row takes."""

    def __init__(self, splits: Splits, schema: FeatureSchema, spec: Spec) -> None:
        self._splits = splits
        self._schema = schema
        self._memory_limit = parse_size(spec.train.memory)
        self._preprocess = Preprocess(schema.with_leads().numbers)
        self.stride = spec.window.stride if spec.window else 1
        first_row = next(splits.tables("train", schema.columns))[:1]
        self.bytes_per_row = self._encode(first_row).bytes_per_row

    def _encode(self, table: pa.Table) -> Examples:
        return Examples.encode(table, self._schema, self._preprocess, self.stride)

    def load(
        self, shards: list[Shard], device: torch.device, judged: JudgedRows | None = None
    ) -> Examples:
        columns = self._schema.columns
        if judged:
            columns = list(dict.fromkeys([*columns, *judged.columns]))
        tables = in_threads(
            lambda shard: self._splits.read_shard(shard, columns), shards, workers=1
        )
        if judged:
            tables = map(judged.hide_older_labels, tables)
        rows = sum(shard.rows for shard in shards)
        return Examples.join(map(self._encode, tables), rows, device)

    def load_split(self, split: str, device: torch.device) -> Examples:
        """Loads a whole split at once, as federated training needs."""
        size = self._splits.rows(split) * self.bytes_per_row
        if size > self._memory_limit:
            raise InputError(
                f"Federated training holds all rows in memory, and the {split} split takes "
                f"{size / 2**30:.2f} GiB. Raise train.memory, or set data.lookback."
            )
        examples = self.load(self._splits.shards(split), device)
        if not examples.count:
            raise no_labels_error(split)
        return examples


def no_labels_error(split: str) -> InputError:
    return InputError(
        f"No {split} user has a usable label. Add labelled users, or if you forecast, shorten "
        "window.horizon."
    )
