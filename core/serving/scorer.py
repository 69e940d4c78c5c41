"""`load_model` and `Scorer` are the public way to score a DataFrame from Python."""

import os
import warnings
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import InputError
from ..examples.kinds import example_kind
from ..features.parse_options import ParseOptions
from ..inference.bundle import Bundle
from ..inference.scoring import score_table, spec_for_scoring
from ..inference.scoring_files import columns_read
from ..io.files import TableInMemory
from ..locations import DEFAULT_STORE
from ..plugins import add_import_path
from ..registry.versions import find_bundle

#: Arrow stores an object column faithfully if pandas infers one of these types for it.
_UNIFORM_TYPES = {
    *("empty", "string", "bytes", "boolean", "integer", "floating", "mixed-integer-float"),
    *("decimal", "datetime", "timedelta", "time"),
}


class Scorer:
    """A trained model, as `load_model` returns it."""

    def __init__(self, bundle: Bundle, overrides: Sequence[str] = ()) -> None:
        self._bundle = bundle
        self._spec = spec_for_scoring(bundle, list(overrides))
        self._needed_columns = columns_read(bundle, self._spec.data)
        add_import_path(self._spec.code)
        # After these, scoring no longer needs the store.
        _ = bundle.stats
        bundle.check_loadable()

    def predict(
        self,
        rows: pd.DataFrame,
        as_of: str | float | date | None = None,
        explain: int = 0,
        embedding: bool = False,
    ) -> pd.DataFrame:
        """Returns what `userfold predict` would write for these rows, with the same index.

        Rows that `data.filter` leaves out are not in the result.
        For a model with cut-offs, the rows are a log, and the result has a row for each user.
        `explain` adds that many main reasons to each row, as `--explain` does, and `embedding` adds
        each row's vector, as `--embedding` does.
        What the command would warn of, such as many unknown labels, is issued as a `UserWarning`.
        """
        try:
            table = frame_to_table(self._select_columns(rows), self._bundle.parse_options)
            frame = TableInMemory(uri="the DataFrame", table=table)
            predictions, summary = score_table(
                self._bundle, self._spec, frame, as_of, explain, embedding=embedding
            )
        except (pa.ArrowException, ValueError) as error:
            raise InputError(
                f"Cannot read the DataFrame: {error}. Give each column a unique name and values of "
                "one type."
            ) from None
        for message in summary.warnings:
            warnings.warn(message, stacklevel=2)
        scores = predictions.to_pandas()
        if not example_kind(self._spec).one_per_row:
            return scores
        if summary.kept_rows is not None and len(summary.kept_rows) < len(rows):
            warnings.warn(" ".join(summary.describe_skipped()), stacklevel=2)
            rows = rows.iloc[summary.kept_rows]
        user = self._bundle.parse_options.user
        if user in scores and list(rows.columns).count(user) == 1:
            scores[user] = rows[user].array  # Arrow has no type for ids such as UUID objects
        return scores.set_axis(rows.index)

    def _select_columns(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Drops the columns that scoring does not read, since Arrow may be unable to store them.

        If no column is needed, all are kept, so that the error message can name them.
        """
        needed = {name.casefold() for name in self._needed_columns}
        is_needed = [str(name).strip().casefold() in needed for name in rows.columns]
        return rows.loc[:, is_needed] if any(is_needed) else rows


def load_model(
    model: str | Path, store: str | Path | None = None, overrides: Sequence[str] = ()
) -> Scorer:
    """Loads a model, given as NAME for the live version, NAME@VERSION, or a bundle's path.

    `overrides` are those that `userfold predict` takes in `--set`.
    """
    store = store or os.environ.get("USERFOLD_STORE") or DEFAULT_STORE
    return Scorer(find_bundle(str(model), str(store)), overrides)


def frame_to_table(frame: pd.DataFrame, parse_options: ParseOptions) -> pa.Table:
    """Returns the frame's columns. One that mixes types becomes text, as it would be in a file."""
    arrays = []
    names = [str(name) for name in frame.columns]
    for position, name in enumerate(names):
        arrays.append(_to_arrow(frame.iloc[:, position], parse_options.decimal_mark(name)))
    return pa.Table.from_arrays(arrays, names)


def _to_arrow(column: Any, decimal_mark: str) -> pa.Array:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        categories = _to_arrow(column.cat.categories.to_series(), decimal_mark)
        return categories.take(pa.array(codes, mask=codes < 0))
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if not _needs_text(column):
        try:
            return pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            pass  # An integer may be too long for Arrow, for example.
    cells = zip(column, column.isna(), strict=True)
    text = [None if is_missing else _to_text(cell, decimal_mark) for cell, is_missing in cells]
    return pa.array(text, pa.string())


def _needs_text(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.PeriodDtype | pd.IntervalDtype):
        return True
    if column.dtype != object or pd.api.types.infer_dtype(column.dropna()) in _UNIFORM_TYPES:
        return False
    # Lists and records stay as they are, so that the reader can refuse them by name.
    return not all(isinstance(cell, list | dict | np.ndarray) for cell in column.dropna())


def _to_text(cell: object, decimal_mark: str) -> str:
    if isinstance(cell, float | np.floating):
        return str(cell).removesuffix(".0").replace(".", decimal_mark)
    if isinstance(cell, date):
        return cell.isoformat()
    return str(cell)
