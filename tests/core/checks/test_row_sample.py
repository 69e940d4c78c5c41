"""The sample of rows takes the same memory, however many rows there are."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from userfold.core.checks import row_sample
from userfold.core.features.split_rows import Shard


def test_workers_that_do_not_learn_the_limit_cost_the_driver_nothing(monkeypatch):
    def sample(count):
        shards = [Shard("train", f"file-{n}", 0, 5000, None) for n in range(count)]
        splits = SimpleNamespace(
            shards=lambda split: shards if split == "train" else [],
            content_keys=dict,
            read_shard=lambda shard, _: pa.table(
                {"x": np.arange(5000) + 5000 * shards.index(shard)}
            ),
        )
        spec = SimpleNamespace(data=SimpleNamespace(user="user", time=None))
        sampler = row_sample._Sampler(splits, spec, ["x"], size=5000)

        def as_on_workers(_, shards):
            return (sampler._hash_shard(shard, row_sample.NO_LIMIT) for shard in shards)

        monkeypatch.setattr(row_sample, "map_parts", as_on_workers)
        tracemalloc.start()
        parts, _ = sampler.hash_parts(row_sample.RowHashes.empty())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert sum(part.rows.shape[1] for part in parts.values()) == 5000
        return peak

    assert sample(100) < 1.5 * sample(10)
