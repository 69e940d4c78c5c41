"""Remembers the `data` settings with which a site's files were read for each model.

A bundle has only the server's settings, but each site has its own, and may change them later.
"""

from ...core.documents import checksum
from ...core.features.reading import Reading
from ...core.spec import Spec
from ...core.store import Store


class SiteReadings:
    """Keeps the settings in the site's own store, under the checksum of the model's weights."""

    def __init__(self, store: Store, spec: Spec) -> None:
        self._store = store
        self._spec = spec

    def remember(self, weights: bytes) -> None:
        """Stores the present settings for a model that was just trained, unless it has some."""
        path = self._path(weights)
        if self._store.size(path) is None:
            self._store.write(path, Reading.model_validate(self._spec.data.model_dump()).to_bytes())

    def recall(self, weights: bytes, reading: Reading) -> Reading:
        """Returns a model's reading at this site. One that is new here gets today's settings."""
        data = self._spec.data
        remembered = self._store.find(self._path(weights), Reading)
        return reading.with_settings(remembered.data_settings(data.path) if remembered else data)

    def _path(self, weights: bytes) -> str:
        return f"{self._spec.name}/site-readings/{checksum(weights)}.json"
