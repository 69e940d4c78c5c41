"""MLflow loads registered models through this module. They hold its name, so it stays here."""

import pandas as pd

from ..serving.scorer import load_model


class PyfuncModel:
    def __init__(self, bundle_folder: str) -> None:
        self._scorer = load_model(bundle_folder)

    def predict(self, rows: pd.DataFrame, params: dict[str, str] | None = None) -> pd.DataFrame:
        return self._scorer.predict(rows, as_of=(params or {}).get("as_of") or None)


def _load_pyfunc(bundle_folder: str) -> PyfuncModel:
    return PyfuncModel(bundle_folder)
