"""Names a drafted model after its data, unless another question has that name already.

Specs with one name share one live model in a store.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count
from pathlib import Path, PurePosixPath

from ..core.errors import Failure
from ..core.locations import DEFAULT_STORE, S3
from ..core.progress import emit
from ..core.registry.versions import Registry
from ..core.spec import Spec, load_spec
from ..core.spec.columns import Target
from ..core.store import open_store

_MAX_SPEC_BYTES = 50_000  # Larger files are others, such as compiled pipelines.


def name_of_data(data: str) -> str:
    """Derives a name from the last part of the path that has no wildcard."""
    parts = [part for part in PurePosixPath(data).parts if not re.search(r"[*?]", part)]
    return _as_name(parts[-1].partition(".")[0] if parts else "") or "model"


def with_free_name(spec: Spec, folder: Path) -> Spec:
    """Looks at the specs in `folder` and in the working directory, and at the default store."""
    taken = {other.name for other in _specs_in({folder, Path()}) if not _asks_the_same(other, spec)}
    question = _as_name(f"{spec.name[:25]}-{'-'.join(map(_describe, spec.targets))}")
    names = chain([spec.name, question], (f"{question}-{number}" for number in count(2)))
    name = next(each for each in names if each not in taken and not _is_taken_in_store(each, spec))
    if name != spec.name:
        emit("note", f"{spec.name!r} predicts something else, so this model is named {name!r}.")
    return spec.model_copy(update={"name": name})


def _as_name(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:50].strip("-")


def _describe(target: Target) -> str:
    span = str(target.label.within).removesuffix(".0") if target.label else ""
    return target.column if span in target.column else f"{target.column}-{span}"


def _specs_in(folders: set[Path]) -> Iterator[Spec]:
    for path in chain.from_iterable(folder.glob("*.y*ml") for folder in folders):
        with suppress(Failure, OSError):
            if path.stat().st_size <= _MAX_SPEC_BYTES:
                yield load_spec(path)


def _covers(spec: Spec, other: Spec) -> bool:
    has_targets = all(target.is_among(spec.targets) for target in other.targets)
    return has_targets and spec.data.user.casefold() == other.data.user.casefold()


def _asks_the_same(one: Spec, other: Spec) -> bool:
    return _covers(one, other) and _covers(other, one)


def _is_taken_in_store(name: str, spec: Spec) -> bool:
    """A live model may gain targets. A bucket is not asked, as drafting must work without it."""
    location = os.environ.get("USERFOLD_STORE") or DEFAULT_STORE
    if location.startswith(S3) or not Path(location, name).is_dir():
        return False
    registry = Registry(open_store(location), name)
    number = registry.live_number()
    return bool(number) and not _covers(spec, registry.bundle(number).spec())
