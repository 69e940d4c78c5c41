"""Numbered versions of a named model, and the pointer to the live one."""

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


class Version(Document):
    """Immutable once written."""

    number: int
    created: str
    bundle: str  # a folder of the store
    run: str
    fingerprint: str
    code: str
    spec: dict[str, Any]
    files: list[SourceFile]
    parent: int | None  # the live version that it was compared with
    warm_started: bool  # from that parent
    metrics: dict[str, dict[str, Estimate]]


class Live(Document):
    version: int
    earlier: list[int] = []  # what was live before, the latest last
    #: The fingerprints of versions that a person replaced, so that no schedule brings them back.
    withdrawn: dict[int, str] = {}


class Registry:
    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.name = name
        self._pointer = f"{name}/live.json"

    @classmethod
    def existing(cls, location: str, name: str) -> "Registry":
        store = open_store(location)
        if not is_safe_name(name) or not store.folders(name):
            hint = did_you_mean(name, model_names(store)) or "Check --store."
            raise InputError(f"There is no model {name!r} in {store.root}. {hint}")
        return cls(store, name)

    def folder(self, number: int) -> str:
        return f"{self.name}/versions/{number}"

    def _record(self, number: int) -> str:
        return f"{self.folder(number)}/{VERSION_FILE}"

    def numbers(self) -> list[int]:
        paths = (PurePosixPath(entry.path) for entry in self.store.list(f"{self.name}/versions"))
        return sorted(int(path.parent.name) for path in paths if path.name == VERSION_FILE)

    def version(self, number: int) -> Version:
        return self.store.load(self._record(number), Version)

    def find(self, wanted: str | None) -> Version:
        """By its number as a user typed it, or else the live one."""
        if wanted is None and (live := self.live()):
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

    def pointer(self) -> Live | None:
        return self.store.find(self._pointer, Live)

    def live(self) -> Version | None:
        pointer = self.pointer()
        return pointer and self.version(pointer.version)

    def bundle(self, number: int) -> Bundle:
        return Bundle(self.store, self.version(number).bundle)

    def _find_by_bundle(self, bundle: str) -> Version | None:
        records = (self._record(number) for number in reversed(self.numbers()[-20:]))
        recent = (self.store.find(record, Version) for record in records)  # a loser's may vanish
        return next((version for version in recent if version and version.bundle == bundle), None)

    def _move(self, choose: Callable[[Live | None], Live | None]) -> Live | None:
        """Compare-and-swap. If someone else moves the pointer first, `choose` is asked again."""
        for _ in self.store.swap_attempts(self._pointer):
            stored = self.store.read(self._pointer)
            now = None if stored is None else Live.from_bytes(stored, self.store.uri(self._pointer))
            chosen = choose(now)
            if chosen in (None, now) or self.store.swap(self._pointer, stored, chosen.to_bytes()):
                return chosen

    def add(self, bundle: BundleOutput, version: Version) -> Version | None:
        """Number a bundle and make it live, unless the live one is no longer its parent."""
        # An earlier attempt of this run may have got part of the way.
        if (numbered := self._find_by_bundle(version.bundle)) is None:
            pointer = self.pointer()
            if (pointer and pointer.version) != version.parent:
                return None
            numbered = self._number(bundle, version)
        ours = numbered.number

        def choose(now: Live | None) -> Live | None:
            if now is None:
                return Live(version=ours)
            if ours in (now.version, *now.earlier, *now.withdrawn):  # it has been live already
                return now
            return _advanced(now, ours) if now.version == version.parent else None

        if self._move(choose):
            return numbered
        self.store.remove([self._record(ours)])
        self.store.delete(numbered.bundle)
        return None

    def _number(self, bundle: BundleOutput, version: Version) -> Version:
        # A copy, so that a step's output can be deleted or remade without touching a version.
        bundle.copy_files(self.store, version.bundle)
        for _ in self.store.swap_attempts(f"{self.name}/versions"):
            version = version.model_copy(update={"number": max(self.numbers(), default=0) + 1})
            if self.store.swap(self._record(version.number), None, version.to_bytes()):
                break
        return version

    def promote(self, number: int) -> None:
        """By a person's choice, without the gate."""
        self.bundle(number).check_loadable()

        def choose(now: Live | None) -> Live:
            if now is None or now.version == number:
                return now or Live(version=number)
            if number > now.version:
                return _advanced(now, number)
            return self._back_to(number, now)

        self._move(choose)

    def rollback(self) -> None:
        def choose(now: Live | None) -> Live:
            kept = set(self.numbers()) - {now.version, *now.withdrawn} if now else set()
            earlier = [number for number in now.earlier if number in kept] if now else []
            if now is None or not earlier:
                raise InputError(
                    f"{self.name} has no earlier live version to go back to. `userfold models "
                    "list` shows what there is to promote."
                )
            self.bundle(earlier[-1]).check_loadable()
            return self._back_to(earlier[-1], now)

        self._move(choose)

    def _back_to(self, number: int, now: Live) -> Live:
        withdrawn = now.withdrawn | {now.version: self.version(now.version).fingerprint}
        withdrawn.pop(number, None)
        earlier = [n for n in now.earlier if n < number]
        return Live(version=number, earlier=earlier, withdrawn=withdrawn)


def _advanced(now: Live, number: int) -> Live:
    withdrawn = {n: job for n, job in now.withdrawn.items() if n != number}
    return Live(version=number, earlier=[*now.earlier, now.version], withdrawn=withdrawn)


def model_names(store: Store) -> list[str]:
    return [name for name in store.folders("") if {"runs", "versions"} & set(store.folders(name))]


def find_version(model: str, store: str) -> tuple[Registry, Version]:
    """As NAME for the live version, or as NAME@VERSION."""
    name, at, wanted = model.partition("@")
    registry = Registry.existing(store, name)
    return registry, registry.find(wanted if at else None)


def find_bundle(model: str, store: str) -> Bundle:
    """By its path, or as for `find_version`."""
    holder, folder = locate(model)
    if holder.size(f"{folder}/signature.json") is not None:
        return Bundle(holder, folder)
    if not is_safe_name(model.partition("@")[0]):
        raise InputError(f"{model} is not a bundle: it has no signature.json. Check the path.")
    registry, version = find_version(model, store)
    return Bundle(registry.store, version.bundle)
