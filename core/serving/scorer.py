"""Scoring from Python."""

import os
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ..bundles.bundle import Bundle
from ..bundles.scoring import score_files
from ..errors import InputError
from ..locations import DEFAULT_STORE
from ..plugins import add_import_path
from ..registry.versions import find_bundle


class Scorer:
    """A trained model, as `load_model` returns it."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, spec = bundle, bundle.spec()
        self._data = spec.data
        add_import_path(spec.code)
        bundle.check_whole()  # all is read now, so the store may go away

    def predict(self, rows: pd.DataFrame) -> pd.DataFrame:
        """What `userfold predict` would write, with the index of `rows`."""
        data = self._data
        keys = [data.user, data.time, data.users and data.users.key]
        wanted = {name.casefold() for name in (*self._bundle.schema.input_columns, *keys) if name}
        used = rows.loc[:, [str(name).strip().casefold() in wanted for name in rows.columns]]
        # By way of a file, so that cells are read by the very rules of training.
        with tempfile.TemporaryDirectory(prefix="userfold-") as folder:
            source, scores = Path(folder, "frame.parquet"), Path(folder, "scores.parquet")
            try:
                (used if used.shape[1] else rows).rename(columns=str).to_parquet(
                    source, index=False
                )
                score_files(self._bundle, data, str(source), str(scores))
            except (pa.ArrowException, ValueError) as error:
                raise InputError(
                    f"Cannot read the DataFrame: {error}. Give each column one name and one type."
                ) from None
            except InputError as error:
                raise InputError(str(error).replace(str(source), "the DataFrame")) from None
            return pd.read_parquet(scores).set_axis(rows.index)


def load_model(model: str | Path, store: str | Path | None = None) -> Scorer:
    """`model` is NAME for the live version, NAME@VERSION, or a bundle's path."""
    store = store or os.environ.get("USERFOLD_STORE") or DEFAULT_STORE
    return Scorer(find_bundle(str(model), str(store)))
