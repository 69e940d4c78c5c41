"""Checks the stored assignments before a run relies on them, and upgrades or restores them."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..documents import DamagedFile
from ..errors import Failure
from ..io.column_types.cells import as_ids, as_labels
from ..io.users.assignments import (
    FORMAT,
    Assignments,
    assignments_path,
    back_up,
    backup_path,
    earliest,
)
from ..io.users.id_forms import Flag, describe_ids
from ..io.users.ids import user_keys
from ..registry.versions import Registry
from ..runs.outputs.split_reader import Splits
from ..runs.outputs.splits import SPLITS, SplitsOutput
from ..runs.run import Run
from ..runs.step_context import StepContext
from .assignment import describe_merged_users


def prepare_assignments(step: StepContext) -> None:
    """Leaves sound assignments of the current format in the store, or fails with the way out."""
    store, name = step.store, step.spec.name
    path = assignments_path(name)
    for _ in store.swap_attempts(path):
        stored = store.read(path)
        repair = None
        try:
            assignments = _parse(step, stored)
            if assignments.format == FORMAT:
                return
            assignments = _upgrade(step, assignments)
        except DamagedFile as damage:
            assignments, origin = _recover(step, str(damage))
            repair = f"{damage} It has been restored from {origin}."
        if store.swap(path, stored, assignments.to_bytes()):
            back_up(store, name)
            if repair:
                step.warn(repair)
            return


def _parse(step: StepContext, stored: bytes | None) -> Assignments:
    uri = step.store.uri(assignments_path(step.spec.name))
    if stored is None and Registry(step.store, step.spec.name).numbers():
        raise DamagedFile(f"{uri} is missing.")
    return Assignments.from_bytes(stored, uri)


def _upgrade(step: StepContext, old: Assignments) -> Assignments:
    """Adds what the splits that are still stored know: the ids behind the keys."""
    upgraded = old
    spellings = []
    for run in _runs_with_splits(step).values():
        for split, ids in _users_by_split(run):
            # These splits stand in for the checksum that format 1 lacks.
            if (old.look_up(user_keys(ids)) != split).any() and _was_promoted(run):
                uri = step.store.uri(assignments_path(step.spec.name))
                raise DamagedFile(f"{uri} is damaged: it contradicts the splits of run {run.id}.")
            spellings.append(ids.filter(old.find(user_keys(ids)) >= 0))
    if spellings:
        ids = pc.unique(pa.concat_arrays(spellings))
        old_splits = old.look_up(user_keys(ids))
        upgraded = _with_users(old, ids, old_splits)
        n_merged = np.count_nonzero(upgraded.look_up(user_keys(as_ids(ids))) != old_splits)
        if n_merged:
            step.warn(describe_merged_users(int(n_merged)))
    return upgraded


def _recover(step: StepContext, damage: str) -> tuple[Assignments, str]:
    """Returns assignments that hold every user whom a version has seen, and where they are from."""
    risk = f"{damage} Without it, the live model may have trained on today's test users."
    origin = step.store.uri(backup_path(step.spec.name))
    assignments = _load_backup(step)
    if assignments is None:
        origin = "the stored splits of every version"
        assignments = _rebuild(step)
    if assignments is None:
        raise DamagedFile(
            f"{risk} Neither its backup nor the splits of every version are left. Put back your "
            "own copy of the file, or train under another model name."
        )
    if not step.snapshot.force:
        raise DamagedFile(f"{risk} To restore it from {origin}, run once with --force.")
    return assignments, origin


def _load_backup(step: StepContext) -> Assignments | None:
    content = step.store.read(backup_path(step.spec.name))
    with suppress(DamagedFile):
        return Assignments.from_bytes(content, "The backup") if content else None
    return None


def _rebuild(step: StepContext) -> Assignments | None:
    """Reads the assignments off the stored splits, unless those of some version are gone."""
    runs = _runs_with_splits(step)
    promoted = [run for run in Run.all_of(step.store, step.spec.name) if _was_promoted(run)]
    if len(promoted) < max(Registry(step.store, step.spec.name).numbers(), default=0):
        return None
    if any(_splits_folder(run) not in runs for run in promoted):
        return None
    assignments = Assignments.empty()
    for run in runs.values():
        for split, ids in _users_by_split(run):
            assignments = _with_users(assignments, ids, np.full(len(ids), split))
    # Release 0.1.0 may have written these splits, under its own spellings.
    return assignments._replace(flags=assignments.flags | Flag.FROM_FORMAT_1)


def _with_users(assignments: Assignments, spellings: pa.Array, splits: np.ndarray) -> Assignments:
    """Adds users under their canonical ids, each in the earliest split that they have had."""
    ids = as_ids(spellings)
    keys = user_keys(ids)
    splits = earliest(splits, assignments.look_up(keys))
    forms, flags = describe_ids(ids, keys)
    order = np.argsort(splits, kind="stable")  # Of two spellings of one user, the first counts.
    return assignments.updated(keys[order], splits[order], forms[order], flags[order])


def _runs_with_splits(step: StepContext) -> dict[str, Run]:
    """Returns a run for each folder of splits that is still whole, preferring a promoted run."""
    runs: dict[str, Run] = {}
    for run in Run.all_of(step.store, step.spec.name):
        folder = _splits_folder(run)
        if folder and (folder not in runs or _was_promoted(run)):
            runs[folder] = run
    return runs


def _splits_folder(run: Run) -> str | None:
    with suppress(DamagedFile):
        output = run.last_output(SplitsOutput) if run.has_snapshot() else None
        # The splits of respelled ids were never stored as assignments.
        if output and not output.summary.respelling and output.is_complete(run.store):
            return output.folder
    return None


def _was_promoted(run: Run) -> bool:
    outcome = run.outcome()
    return outcome is not None and outcome.kind == "promoted"


def _users_by_split(run: Run) -> Iterator[tuple[int, pa.Array]]:
    output = run.last_output(SplitsOutput)
    assert output
    user = run.snapshot.spec.data.user
    for index, split in enumerate(SPLITS):
        try:
            tables = Splits(run.store, output).tables(split, [user])
            ids = [as_labels(pc.unique(table[user])) for table in tables]
        except DamagedFile:  # It must not be taken for damage to the assignments.
            folder = run.store.uri(output.folder)
            raise Failure(f"The splits in {folder} are damaged. Delete that folder.") from None
        yield index, pc.unique(pa.chunked_array(ids, pa.string()))
