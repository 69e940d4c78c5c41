"""Tests the joined features of a plain table for leaks. `Leaks` does so where there is history."""

import numpy as np
import pandas as pd
import pyarrow as pa

from ..examples.coverage import TimeCounts, find_coverage
from ..examples.events import sort_events
from ..features.schema import FeatureSchema
from ..features.split_rows import SplitRows
from ..io.column_types.cells import as_numbers
from ..io.hashing import hash_cells
from ..spec import Spec
from .findings import Problem
from .log_leakage import find_joined_leaks

_ROWS_SAMPLED = 500_000


def check_joined_features(spec: Spec, schema: FeatureSchema, splits: SplitRows) -> list[Problem]:
    """It takes a time column, to tell which rows came later."""
    user, time = spec.data.user, spec.data.time
    if not spec.data.join or not time or spec.derives_examples:
        return []
    columns = splits.columns()
    joined = [name for name in schema.input_columns if name in columns and columns[name].joined_on]
    if not joined or columns[time].type not in ("integer", "number", "timestamp"):
        return []

    keys = [key for name in joined for key in columns[name].joined_on if key in columns]
    names = list(dict.fromkeys([user, time, *schema.label_columns, *keys, *schema.input_columns]))
    one_in = np.uint64(1 + splits.rows("train") // _ROWS_SAMPLED)
    tables = []
    for table in splits.tables("train", [name for name in names if name in columns]):
        is_sampled = hash_cells(table[user], is_exact=True) % one_in == 0
        tables.append(table.filter(is_sampled & np.isfinite(as_numbers(table[time]))))
    sample = pa.concat_tables(tables).combine_chunks()
    if not len(sample):
        return []
    times = as_numbers(sample[time]).astype(np.float64)
    rows = sort_events(sample, pd.factorize(hash_cells(sample[user], is_exact=True))[0], times)
    coverage = find_coverage(TimeCounts.of(times), columns[time].type == "timestamp", spec.checks)
    return [
        each for each in find_joined_leaks(spec, rows, columns, coverage) if each.column in joined
    ]
