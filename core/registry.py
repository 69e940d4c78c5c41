"""Numbered versions of a named model, and the pointer to the live one."""

from pathlib import Path

from .bundle import Bundle
from .documents import Document
from .errors import InputError, nearest, some
from .evaluation import Estimate
from .locations import absolute
from .outputs import Output
from .spec.schema import is_safe_name
from .store import Store, locate, open_store
from .tables.files import SourceFile


class Version(Document):
    """Immutable once written."""

    number: int
    bundle: str  # a folder of the store
    run: str
    fingerprint: str
    code: str
    files: list[SourceFile]
    parent: int | None  # the live version that it was compared with
    metrics: dict[str, dict[str, Estimate]]


class Live(Document):
    version: int


class Registry:
    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.name = name
        self._pointer = f"{name}/live.json"

    def _record(self, number: int) -> str:
        return f"{self.name}/versions/{number}/version.json"

    def numbers(self) -> list[int]:
        paths = (Path(entry.path) for entry in self.store.list(f"{self.name}/versions"))
        return sorted(int(path.parent.name) for path in paths if path.name == "version.json")

    def version(self, number: int) -> Version:
        return self.store.load(self._record(number), Version)

    def live(self) -> Version | None:
        number = self._live_number(self.store.read(self._pointer))
        return None if number is None else self.version(number)

    def _live_number(self, pointer: bytes | None) -> int | None:
        if pointer is None:
            return None
        return Live.from_bytes(pointer, self.store.uri(self._pointer)).version

    def bundle(self, number: int) -> Bundle:
        return Bundle(self.store, self.version(number).bundle)

    def promote(self, bundle: Output, version: Version) -> Version | None:
        """Number a bundle and make it live, unless the live one is no longer its parent."""
        pointer = self.store.read(self._pointer)
        if self._live_number(pointer) != version.parent:
            return None
        # A copy, so that a step's output can be deleted or remade without touching a version.
        for name in bundle.files:
            self.store.write(f"{version.bundle}/{name}", self.store.require(bundle.path(name)))
        while True:
            version = version.model_copy(update={"number": max(self.numbers(), default=0) + 1})
            if self.store.swap(self._record(version.number), None, version.to_bytes()):
                break
        if self.store.swap(self._pointer, pointer, Live(version=version.number).to_bytes()):
            return version
        for folder in (f"{self.name}/versions/{version.number}", version.bundle):
            self.store.delete(folder)
        return None


def find_bundle(model: str, store: str) -> Bundle:
    """By its path, as NAME for the live version, or as NAME@VERSION."""
    holder, folder = locate(model)
    if holder.size(f"{folder}/signature.json") is not None:
        return Bundle(holder, folder)
    name, at, wanted = model.partition("@")
    if not is_safe_name(name):
        raise InputError(f"{model} is not a bundle: it has no signature.json. Check the path.")
    registry = Registry(open_store(store), name)
    if not at and (live := registry.live()):
        return Bundle(registry.store, live.bundle)
    numbers = registry.numbers()
    if wanted.isdecimal() and int(wanted) in numbers:
        return registry.bundle(int(wanted))
    if numbers:
        raise InputError(
            f"{model} is not in the registry. {name} has versions {some(numbers, 20)}."
        )
    names = {entry.path.partition("/")[0] for entry in registry.store.list("")}
    if name in names:
        raise InputError(
            f"No version of {name} has been promoted. To use a rejected model, give the bundle "
            "path that its run printed."
        )
    hint = nearest(name, names) or "Check --store."
    raise InputError(f"There is no model {name!r} in {absolute(store)}. {hint}")
