"""MLflow loads registered models through this module. They hold its name, so it stays here."""

from ..serving.scorer import Scorer, load_model


def _load_pyfunc(bundle_folder: str) -> Scorer:
    return load_model(bundle_folder)
