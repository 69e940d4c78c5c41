"""`load_model` and `Scorer` are the public way to score a DataFrame from Python."""

import os
import warnings
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError
from ..inference.bundle import Bundle
from ..inference.scoring import columns_read, score_files, spec_for_scoring
from ..io.scratch import scratch_folder
from ..locations import DEFAULT_STORE
from ..plugins import add_import_path
from ..registry.versions import find_bundle
from .frames import frame_to_table


class Scorer:
    """A trained model, as `load_model` returns it."""

    def __init__(self, bundle: Bundle, overrides: Sequence[str] = ()) -> None:
        self._bundle = bundle
        self._needed_columns = columns_read(bundle)
        self._spec = spec_for_scoring(bundle, list(overrides))
        add_import_path(self._spec.code)
        # After these, scoring no longer needs the store.
        _ = bundle.stats
        bundle.check_loadable()

    def predict(
        self, rows: pd.DataFrame, as_of: str | float | date | None = None, explain: int = 0
    ) -> pd.DataFrame:
        """Returns what `userfold predict` would write for these rows, with the same index.

        For a model with cut-offs, the rows are a log, and the result has a row for each user.
        `explain` adds that many main reasons to each row, as `--explain` does.
        What the command would warn of, such as many unknown labels, is issued as a `UserWarning`.
        """
        inputs = self._select_columns(rows)
        # The rows go through a file, so that their cells are parsed exactly as in training.
        with scratch_folder() as folder:
            input_file = Path(folder, "frame.parquet")
            output_file = Path(folder, "scores.parquet")
            try:
                pq.write_table(frame_to_table(inputs, self._bundle.reading), input_file)
                summary = score_files(
                    self._bundle,
                    self._spec,
                    str(input_file),
                    str(output_file),
                    None if as_of is None else str(as_of),
                    explain,
                )
            except (pa.ArrowException, ValueError) as error:
                raise InputError(
                    f"Cannot read the DataFrame: {error}. Give each column a unique name and "
                    "values of one type."
                ) from None
            except InputError as error:
                message = str(error).replace(str(input_file), "the DataFrame")
                raise InputError(message.replace("--as-of", "as_of")) from None
            for message in summary.warnings:
                warnings.warn(message, stacklevel=2)
            scores = pd.read_parquet(output_file)
        if self._spec.cutoffs:
            return scores
        user = self._bundle.reading.user
        if user in scores and list(rows.columns).count(user) == 1:
            scores[user] = rows[user].array  # Parquet has no type for ids such as UUID objects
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
