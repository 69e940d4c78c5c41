"""With cut-offs, early stopping and calibration judge the same ones as the gate: the newest."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.evaluation.newest import first_judged_cutoff
from ...core.io.column_types.cells import as_numbers
from ...core.runs.outputs.split_reader import Splits
from ...core.spec import Spec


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
