"""Adds, promotes, rolls back and repairs the numbered versions of a named model."""

import shlex
from collections.abc import Callable

from ..documents import DamagedFile, checksum, explaining_damage
from ..errors import InputError, did_you_mean, first_few
from ..inference.bundle import CHECKSUMS_FILE, Bundle, Checksums
from ..io.users.forgotten_users import ForgottenUsers
from ..runs.outputs.model import BundleOutput
from ..spec.schema import is_safe_name
from ..store import Store, locate, open_store
from .records import LivePointer, Version, recover_checksums

VERSION_FILE = "version.json"
_RECENT_VERSIONS = 20  # how far back a retried run looks for the version that it added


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

    def version_path(self, number: int) -> str:
        return f"{self.folder(number)}/{VERSION_FILE}"

    def backup_path(self, number: int) -> str:
        return f"{self.folder(number)}/version.backup.json"

    def command(self, action: str, number: int | str | None = None) -> str:
        """Returns a `userfold models` command for this model, to quote in a message."""
        model = f"{self.name}@{number}" if number else self.name
        return shlex.join(["userfold", "models", action, model, "--store", self.store.root])

    @property
    def how_to_repair(self) -> str:
        return f"To restore it from an intact copy, run `{self.command('repair')}`."

    def _version_files(self) -> list[tuple[int, str]]:
        """Returns each file of the versions' folders, as a number and a name, without locks."""
        files = []
        for entry in self.store.list(f"{self.name}/versions"):
            number, _, name = entry.path.removeprefix(f"{self.name}/versions/").partition("/")
            if number.isdecimal() and not name.startswith("."):
                files.append((int(number), name))
        return files

    def numbers(self) -> list[int]:
        """Returns the numbers of all stored versions, damaged ones too, in ascending order."""
        return sorted({number for number, _ in self._version_files()})

    def versions_to_replace(self) -> set[int]:
        """Returns the versions that have learned from forgotten users, even if they are removed."""
        return ForgottenUsers.load(self.store, self.name).versions

    def erasure_alert(self) -> str | None:
        """Returns a warning if the live version has learned from a forgotten user."""
        number = self.live_number()
        if number not in self.versions_to_replace():
            return None
        return (
            f"Version {number} is still live, and has learned from a forgotten user. The erasure "
            "is complete only once a new model has passed the gate and `userfold gc` has run. If "
            "the gate keeps rejecting, run once with the gate.tolerance that its verdict names."
        )

    def fallback_version(self) -> int | None:
        """Returns the version to go back to if no intact one is live, and otherwise None."""
        pointer = self.pointer()
        if pointer is None or (pointer.version and not self.find_damage(pointer.version)):
            return None
        latest_first = [*reversed(self._earlier_numbers(pointer)), *reversed(self.numbers())]
        return next((number for number in latest_first if not self.find_damage(number)), None)

    def version(self, number: int) -> Version:
        path = self.version_path(number)
        with explaining_damage(self.how_to_repair):
            return Version.from_bytes(self.store.read_verified(path, None), self.store.uri(path))

    def readable_version(self, number: int) -> Version | None:
        """Returns a version's record or else its backup, and None if neither can be read."""
        version = self.store.find_intact(self.version_path(number), Version)
        return version or self.store.find_intact(self.backup_path(number), Version)

    def find(self, wanted: str | None) -> Version:
        """Returns the version whose number a user typed, or the live version for None."""
        if wanted is None:
            live = self.live()
            if live:
                return live
        numbers = self.numbers()
        if wanted is None and numbers:
            raise InputError(f"No version of {self.name} is live. Run the pipeline to make one.")
        if wanted is None or not numbers:
            raise InputError(
                f"No version of {self.name} has been promoted. To use a rejected model, give the "
                f"bundle path that its run printed, or run `{self.command('promote', 'RUN')}`."
            )
        if wanted not in map(str, numbers):
            raise InputError(
                f"{self.name}@{wanted} is not in the registry. {self.name} has versions "
                f"{first_few(numbers, 20)}."
            )
        return self.version(int(wanted))

    def pointer(self) -> LivePointer | None:
        return self._read_pointer()[1]

    def _read_pointer(self) -> tuple[bytes | None, LivePointer | None]:
        path = self._pointer_path
        stored = self.store.read(path)
        with explaining_damage(self.how_to_repair):
            if stored is None:
                # If a lost pointer meant that nothing is live, any model could go live next.
                if not any(name.startswith("triton/") for _, name in self._version_files()):
                    return None, None
                stored = self.store.read_verified(path, None)  # it may be brand new
            return stored, LivePointer.from_bytes(stored, self.store.uri(path))

    def live_number(self) -> int | None:
        pointer = self.pointer()
        return pointer.version if pointer else None

    def live(self) -> Version | None:
        number = self.live_number()
        return self.version(number) if number else None

    def bundle(self, number: int) -> Bundle:
        """Opens a version's bundle, and raises DamagedFile unless all of it is intact."""
        version = self.version(number)
        bundle = Bundle(self.store, version.bundle, self.how_to_repair)
        with explaining_damage(self.how_to_repair):
            for name, expected in self.expected_checksums(version).items():
                # The bundle has verified itself, but it may be another version's or of format 1.
                if name == CHECKSUMS_FILE or not version.checksums:
                    self.store.read_verified(f"{version.bundle}/{name}", expected)
        return bundle

    def expected_checksums(self, version: Version) -> dict[str, str]:
        return version.checksums or recover_checksums(self.store, self.name, version)

    def find_damage(self, number: int) -> str | None:
        """Returns why a version cannot be used, or None if it is intact."""
        try:
            bundle = self.bundle(number)
            bundle.check_loadable()
            if not bundle.checksums:  # then only parsing shows damage
                bundle.spec()
                bundle.load_stats()
                bundle.load_evaluation()
        except DamagedFile as error:
            return str(error)
        return None

    def add(self, bundle: BundleOutput, version: Version) -> Version | None:
        """Registers a bundle as the next version, makes it live, and returns that version.

        It adds nothing and returns None if the version's parent is no longer the live one.
        """
        # An earlier attempt of this run may have registered the bundle already.
        registered = self.find_by_bundle(version.bundle)
        if registered is None:
            if self.live_number() != version.parent:
                return None
            registered = self.register(bundle, version)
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
            self.store.write(self.backup_path(number), registered.to_bytes())
            return registered
        self.store.remove([self.version_path(number)])
        self.store.delete(registered.bundle)
        return None

    def promote(self, number: int) -> None:
        """Makes a version live because a person chose it, without asking the gate."""
        self._require_intact(number)
        try:
            self.pointer()
        except DamagedFile:
            self.rebuild_pointer(number)

        def point_to_number(current: LivePointer | None) -> LivePointer:
            if current is None:
                return LivePointer(version=number)
            if number == current.version:
                return current
            if current.version is None or number > current.version:
                return current.advanced_to(number)
            return current.rolled_back_to(number, self._job_of(current.version))

        self._update_pointer(point_to_number)

    def rollback(self) -> None:
        """Withdraws the live version, and restores the one that was live before it.

        A damaged live version can always be left: for the latest intact one, or else for none.
        """

        def point_to_previous(current: LivePointer | None) -> LivePointer:
            if current and current.version:
                earlier = self._earlier_numbers(current)
                if self.find_damage(current.version):
                    earlier = [number for number in earlier if not self.find_damage(number)]
                    if not earlier:  # it is not withdrawn, so that the same job can replace it
                        return LivePointer(version=None, withdrawn=current.withdrawn)
                if earlier:
                    self._require_intact(earlier[-1])
                    return current.rolled_back_to(earlier[-1], self._job_of(current.version))
            raise InputError(
                f"{self.name} has no earlier live version to go back to. Run `userfold models "
                "list` to see the versions that you can promote."
            )

        self._update_pointer(point_to_previous)

    def rebuild_pointer(self, number: int) -> None:
        """Replaces a damaged pointer. Versions outside this one's lineage count as withdrawn."""
        lineage = [number]
        while (version := self.readable_version(lineage[0])) and version.parent:
            if version.parent in lineage:  # format 1 has no checksum to rule this out
                break
            lineage.insert(0, version.parent)
        withdrawn = {
            other: self._job_of(other)
            for other in self.numbers()
            if other > lineage[0] and other not in lineage
        }
        pointer = LivePointer(version=number, earlier=lineage[:-1], withdrawn=withdrawn)
        self.store.write(self._pointer_path, pointer.to_bytes())

    def _require_intact(self, number: int) -> None:
        damage = self.find_damage(number)
        if damage:
            raise DamagedFile(damage)

    def _job_of(self, number: int) -> str:
        version = self.readable_version(number)
        return version.job if version else ""

    def find_by_bundle(self, bundle: str) -> Version | None:
        for number in reversed(self.numbers()[-_RECENT_VERSIONS:]):
            # A run that loses the race to go live removes its version, so this may be gone.
            version = self.readable_version(number)
            if version and version.bundle == bundle:
                return version
        return None

    def register(self, bundle: BundleOutput, version: Version) -> Version:
        """Stores the version under the next free number, and returns it with that number."""
        # The bundle is copied, so that a step's output can be deleted or remade safely.
        bundle.copy_files(self.store, version.bundle)
        for _ in self.store.swap_attempts(f"{self.name}/versions"):
            used_numbers = [0, *self.numbers(), *self.versions_to_replace()]
            version = version.model_copy(update={"number": max(used_numbers) + 1})
            if self.store.swap(self.version_path(version.number), None, version.to_bytes()):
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
            stored, current = self._read_pointer()
            updated = update(current)
            if updated is None or updated == current:
                return updated
            if self.store.swap(path, stored, updated.to_bytes()):
                return updated

    def _earlier_numbers(self, current: LivePointer) -> list[int]:
        """Returns the versions that were live before, still exist and were not withdrawn."""
        eligible = set(self.numbers()) - {current.version, *current.withdrawn}
        return [number for number in current.earlier if number in eligible]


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
    return registry.bundle(version.number)


def restore_version(registry: Registry, number: int) -> list[str]:
    """Restores damaged files from intact copies in the store, and returns their paths."""
    version = registry.readable_version(number)
    if version is None:
        return []
    restored = _restore_record(registry, version)
    try:
        checksums = registry.expected_checksums(version)
    except DamagedFile:  # in a bundle of format 1, it may be unknown which copy is right
        return restored
    store = registry.store
    for name, expected in checksums.items():
        path = f"{version.bundle}/{name}"
        if checksum(store.read(path) or b"") == expected:
            continue
        content = _find_copy(registry, version, name, expected)
        if content is not None:
            store.write(path, content)
            restored.append(path)
    return restored


def _restore_record(registry: Registry, version: Version) -> list[str]:
    paths = [registry.version_path(version.number)]
    if version.checksums:  # release 0.1.0 wrote no backup
        paths.append(registry.backup_path(version.number))
    damaged = [path for path in paths if registry.store.find_intact(path, Version) is None]
    for path in damaged:
        registry.store.write(path, version.to_bytes())
    return damaged


def _find_copy(registry: Registry, version: Version, name: str, expected: str) -> bytes | None:
    """Looks among what servers read, and among the steps' outputs that `gc` has left."""
    if name == CHECKSUMS_FILE:
        files = {other: value for other, value in version.checksums.items() if other != name}
        return Checksums(files=files).to_bytes()
    for folder in (f"versions/{version.number}", "serving", "steps", "bundles"):
        for entry in registry.store.list(f"{registry.name}/{folder}"):
            if entry.path.endswith(f"/{name}"):
                content = registry.store.read(entry.path) or b""
                if checksum(content) == expected:
                    return content
    return None
