"""Reads the files of a bundle, and verifies each against the bundle's list of checksums."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..documents import ChecksummedDocument, DamagedFile, checksum
from ..store import Store
from ..store.base import DocumentT
from .signature import SIGNATURE_FILE, Signature

CHECKSUMS_FILE = "checksums.json"
_FILES_OF_FORMAT_1 = (
    *("model.onnx", SIGNATURE_FILE, "weights.safetensors", "spec.yaml"),
    *("stats.json", "features.json", "evaluation.json"),
)


class Checksums(ChecksummedDocument):
    """The content of `checksums.json`."""

    files: dict[str, str]  # the SHA-256 of each other file in the bundle, by name


def write_checksums(store: Store, folder: str) -> None:
    """Completes a bundle whose other files have all been written."""
    names = [entry.path.removeprefix(f"{folder}/") for entry in store.list(folder)]
    files = {
        name: checksum(store.require(f"{folder}/{name}"))
        for name in names
        if name != CHECKSUMS_FILE
    }
    store.write(f"{folder}/{CHECKSUMS_FILE}", Checksums(files=files).to_bytes())


class BundleFiles:
    """Raises DamagedFile for a missing or changed file, with `how_to_fix` in the message."""

    def __init__(self, store: Store, folder: str, how_to_fix: str) -> None:
        self._store = store
        self._folder = folder
        self._how_to_fix = how_to_fix
        with self.explaining_damage():
            stored = store.find(f"{folder}/{CHECKSUMS_FILE}", Checksums)
        #: This is empty for a bundle of format 1, whose files can only be checked by parsing them.
        self.checksums = stored.files if stored else {}

    def uri(self, name: str) -> str:
        return self._store.uri(f"{self._folder}/{name}")

    @contextmanager
    def explaining_damage(self) -> Iterator[None]:
        try:
            yield
        except DamagedFile as error:
            raise DamagedFile(f"{error} {self._how_to_fix}") from None

    def verify(self) -> None:
        """Checks every file, so that a damaged bundle is refused before any of it is used."""
        for name in self.checksums:
            self.read(name)
        if self.checksums:
            return
        is_format_1 = self.load(SIGNATURE_FILE, Signature).format == 1
        for name in _FILES_OF_FORMAT_1 if is_format_1 else [CHECKSUMS_FILE]:
            if not self._store.size(f"{self._folder}/{name}"):
                raise DamagedFile(f"{self.uri(name)} is missing or empty. {self._how_to_fix}")

    def read(self, name: str) -> bytes:
        with self.explaining_damage():
            return self._store.read_verified(f"{self._folder}/{name}", self.checksums.get(name))

    def load(self, name: str, document_type: type[DocumentT]) -> DocumentT:
        content = self.read(name)
        with self.explaining_damage():
            return document_type.from_bytes(content, self.uri(name))
