"""Records, by hashed id, the users whom each version has learned from."""

import numpy as np

from ..io.users.user_hashes import keys_from_bytes, keys_to_bytes
from ..store import Store
from .records import Version


def training_users_path(version: Version) -> str:
    """The file lies outside the bundle, because bundles are handed to others."""
    return version.bundle.replace("/bundles/", "/training-users/") + ".parquet"


def write_training_users(store: Store, version: Version, hashed_ids: np.ndarray) -> None:
    store.write(training_users_path(version), keys_to_bytes(hashed_ids))


def load_training_users(store: Store, version: Version) -> np.ndarray | None:
    """Returns None if they are not known, as for a version of release 0.1.0."""
    return keys_from_bytes(store.read(training_users_path(version)))
