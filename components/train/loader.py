"""Reads row groups of the splits into examples."""

import pyarrow as pa
import torch

from ...core.errors import InputError
from ...core.features.schema import FeatureSchema
from ...core.models.examples import Examples
from ...core.models.preprocess import Preprocess
from ...core.outputs.split_reader import Shard, Splits
from ...core.parallel import in_threads
from ...core.spec import Spec
from ...core.spec.section import parse_size


class ExampleLoader:
    def __init__(self, splits: Splits, schema: FeatureSchema, spec: Spec) -> None:
        self._splits, self._layout, self._memory = splits, schema, spec.train.memory
        self.stride = spec.window.stride if spec.window else 1
        self._preprocess = Preprocess(schema.numbers)
        first = next(splits.tables("train", schema.columns))[:1]
        self.bytes_per_row = self._encode(first).bytes_per_row

    def _encode(self, table: pa.Table) -> Examples:
        return Examples.encode(table, self._layout, self._preprocess, self.stride)

    def load(self, shards: list[Shard], device: torch.device) -> Examples:
        columns = self._layout.columns
        tables = in_threads(
            lambda shard: self._splits.read_shard(shard, columns), shards, workers=1
        )
        return Examples.join(map(self._encode, tables), sum(s.rows for s in shards), device)

    def whole(self, split: str, device: torch.device) -> Examples:
        if (size := self._splits.rows(split) * self.bytes_per_row) > parse_size(self._memory):
            raise InputError(
                f"Federated training holds its rows in memory, and the {split} split takes "
                f"{size / 2**30:.2f} GiB. Raise train.memory, or set data.lookback."
            )
        if not (examples := self.load(self._splits.shards(split), device)).count:
            raise no_labels_error(split)
        return examples


def no_labels_error(split: str) -> InputError:
    return InputError(
        f"No {split} user has a usable label. Add labelled users, or if you forecast, shorten "
        "window.horizon."
    )
