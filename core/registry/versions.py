"""Stores the numbered versions of a named model, and the pointer to the live one."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from ..bundles.bundle import Bundle
from ..documents import Document
from ..errors import InputError, did_you_mean, first_few
from ..evaluation.results import Estimate
from ..outputs.bundle import BundleOutput
from ..spec.schema import is_safe_name
from ..store import Store, locate, open_store
from ..tables.files import SourceFile

VERSION_FILE = "version.json"
_RECENT_VERSIONS = 20  # how far back a retried run looks for the version that it added


class Version(Document):
    """Records a promoted model and its lineage. It never changes once it is written."""

    number: int
    created: str
    bundle: str  # a folder of the store
    run: str
    fingerprint: str
    code: str
    spec: dict[str, Any]
    files: list[SourceFile]
    parent: int | None  # the live version that it was compared with
    warm_started: bool  # whether training started from the parent's weights
    metrics: dict[str, dict[str, Estimate]]


class LivePointer(Document):
    """Says which version is live, and is stored as `live.json`."""

    version: int
    earlier: list[int] = []  # the versions that were live before, the latest last
    #: The fingerprints of versions that a person replaced, so that no schedule brings them back.
    withdrawn: dict[int, str] = {}

    def has_been_live(self, number: int) -> bool:
        return number == self.version or number in self.earlier or number in self.withdrawn

    def advanced_to(self, number: int) -> "LivePointer":
        """Returns a pointer to a newer version, which remembers this one for a rollback."""
        withdrawn = dict(self.withdrawn)
        withdrawn.pop(number, None)
        return LivePointer(
            version=number, earlier=[*self.earlier, self.version], withdrawn=withdrawn
        )


class Registry:
    """Reads and changes the versions of one model in a store."""

    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.name = name
        self._pointer_path = f"{name}/live.json"

    @classmethod
    def existing(cls, location: str, name: str) -> "Registry":
        """Opens a model's registry, and raises InputError if the store has no such model."""
        store = open_store(location)
        if not is_safe_name(name) or not store.folders(name):
            hint = did_you_mean(name, model_names(store)) or "Check --store."
            raise InputError(f"There is no model {name!r} in {store.root}. {hint}")
        return cls(store, name)

    def folder(self, number: int) -> str:
        return f"{self.name}/versions/{number}"

    def _version_path(self, number: int) -> str:
        return f"{self.folder(number)}/{VERSION_FILE}"

    def numbers(self) -> list[int]:
        """Returns the numbers of all stored versions, in ascending order."""
        paths = (PurePosixPath(entry.path) for entry in self.store.list(f"{self.name}/versions"))
        return sorted(int(path.parent.name) for path in paths if path.name == VERSION_FILE)

    def version(self, number: int) -> Version:
        return self.store.load(self._version_path(number), Version)

    def find(self, wanted: str | None) -> Version:
        """Returns the version whose number a user typed, or the live version for None."""
        if wanted is None:
            live = self.live()
            if live:
                return live
        numbers = self.numbers()
        if wanted is None or not numbers:
            raise InputError(
                f"No version of {self.name} has been promoted. To use a rejected model, give the "
                "bundle path that its run printed."
            )
        if wanted not in map(str, numbers):
            raise InputError(
                f"{self.name}@{wanted} is not in the registry. {self.name} has versions "
                f"{first_few(numbers, 20)}."
            )
        return self.version(int(wanted))

    def pointer(self) -> LivePointer | None:
        return self.store.find(self._pointer_path, LivePointer)

    def live(self) -> Version | None:
        pointer = self.pointer()
        return self.version(pointer.version) if pointer else None

    def bundle(self, number: int) -> Bundle:
        return Bundle(self.store, self.version(number).bundle)

    def add(self, bundle: BundleOutput, version: Version) -> Version | None:
        """Registers a bundle as the next version, makes it live, and returns that version.

        It adds nothing and returns None if the version's parent is no longer the live one.
        """
        # An earlier attempt of this run may have registered the bundle already.
        registered = self._find_by_bundle(version.bundle)
        if registered is None:
            pointer = self.pointer()
            live_number = pointer.version if pointer else None
            if live_number != version.parent:
                return None
            registered = self._register(bundle, version)
        number = registered.number

        def replace_parent(current: LivePointer | None) -> LivePointer | None:
            if current is None:
                return LivePointer(version=number)
            if current.has_been_live(number):
                return current
            if current.version == version.parent:
                return current.advanced_to(number)
            return None

        if self._update_pointer(replace_parent):
            return registered
        self.store.remove([self._version_path(number)])
        self.store.delete(registered.bundle)
        return None

    def promote(self, number: int) -> None:
        """Makes a version live because a person chose it, without asking the gate."""
        self.bundle(number).check_loadable()

        def point_to_number(current: LivePointer | None) -> LivePointer:
            if current is None:
                return LivePointer(version=number)
            if number == current.version:
                return current
            if number > current.version:
                return current.advanced_to(number)
            return self._rolled_back_to(number, current)

        self._update_pointer(point_to_number)

    def rollback(self) -> None:
        """Withdraws the live version, and restores the one that was live before it."""

        def point_to_previous(current: LivePointer | None) -> LivePointer:
            previous = self._previous_live_number(current) if current else None
            if current is None or previous is None:
                raise InputError(
                    f"{self.name} has no earlier live version to go back to. Run `userfold models "
                    "list` to see the versions that you can promote."
                )
            self.bundle(previous).check_loadable()
            return self._rolled_back_to(previous, current)

        self._update_pointer(point_to_previous)

    def _find_by_bundle(self, bundle: str) -> Version | None:
        for number in reversed(self.numbers()[-_RECENT_VERSIONS:]):
            # A run that loses the race to go live removes its version, so this may be gone.
            version = self.store.find(self._version_path(number), Version)
            if version and version.bundle == bundle:
                return version
        return None

    def _register(self, bundle: BundleOutput, version: Version) -> Version:
        """Stores the version under the next free number, and returns it with that number."""
        # The bundle is copied, so that a step's output can be deleted or remade safely.
        bundle.copy_files(self.store, version.bundle)
        for _ in self.store.swap_attempts(f"{self.name}/versions"):
            version = version.model_copy(update={"number": max(self.numbers(), default=0) + 1})
            if self.store.swap(self._version_path(version.number), None, version.to_bytes()):
                break
        return version

    def _update_pointer(
        self, update: Callable[[LivePointer | None], LivePointer | None]
    ) -> LivePointer | None:
        """Replaces the pointer with `update(pointer)` by compare-and-swap, and returns the result.

        `update` returns None to give up. It is called again if another writer gets in first.
        """
        path = self._pointer_path
        for _ in self.store.swap_attempts(path):
            stored = self.store.read(path)
            current = (
                None if stored is None else LivePointer.from_bytes(stored, self.store.uri(path))
            )
            updated = update(current)
            if updated is None or updated == current:
                return updated
            if self.store.swap(path, stored, updated.to_bytes()):
                return updated

    def _previous_live_number(self, current: LivePointer) -> int | None:
        """Returns the most recently live version that still exists and was not withdrawn."""
        eligible = set(self.numbers()) - {current.version, *current.withdrawn}
        for number in reversed(current.earlier):
            if number in eligible:
                return number
        return None

    def _rolled_back_to(self, number: int, current: LivePointer) -> LivePointer:
        """Returns a pointer to an older version, in which the current one is withdrawn."""
        withdrawn = dict(current.withdrawn)
        withdrawn[current.version] = self.version(current.version).fingerprint
        withdrawn.pop(number, None)
        earlier = [previous for previous in current.earlier if previous < number]
        return LivePointer(version=number, earlier=earlier, withdrawn=withdrawn)


def model_names(store: Store) -> list[str]:
    """Returns the names of the models that have runs or versions in the store."""
    return [name for name in store.folders("") if {"runs", "versions"} & set(store.folders(name))]


def find_version(model: str, store: str) -> tuple[Registry, Version]:
    """Looks up `NAME@VERSION`, or the live version of a plain `NAME`."""
    name, separator, number = model.partition("@")
    registry = Registry.existing(store, name)
    return registry, registry.find(number if separator else None)


def find_bundle(model: str, store: str) -> Bundle:
    """Opens a bundle by its path, by `NAME@VERSION`, or by `NAME` for the live version."""
    root, folder = locate(model)
    if root.size(f"{folder}/signature.json") is not None:
        return Bundle(root, folder)
    if not is_safe_name(model.partition("@")[0]):
        raise InputError(f"{model} is not a bundle: it has no signature.json. Check the path.")
    registry, version = find_version(model, store)
    return Bundle(registry.store, version.bundle)
