"""Erases users from a model's store, and records that they must stay out of later runs."""

import csv
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..core.cleanup.erasure import Eraser
from ..core.cleanup.lookup_keys import find_lookup_keys
from ..core.errors import Failure, InputError
from ..core.io.column_types.cells import as_ids
from ..core.io.users.assignments import TEST, UNASSIGNED, Assignments, load_assignments
from ..core.io.users.forgotten_users import Erasure, ForgottenUsers
from ..core.io.users.ids import user_keys
from ..core.registry.records import load_training_users
from ..core.registry.versions import Registry
from ..core.runs.records import now
from ..core.runs.run import Run, ScoringRun, run_state
from ..core.scoring.delivery import erase_from_tables


class ForgettingResult(NamedTuple):
    users: int
    unknown_users: int  # who have never been in a split
    removed: list[str]
    versions: list[int]  # the stored ones that have learned from any forgotten user
    live_version: int | None
    unfinished_runs: list[str]
    unreached_tables: list[str]  # a message for each table of scores that may still hold them
    warnings: list[str]


def read_ids(file: Path) -> list[str]:
    """Reads a file that has one id on each line."""
    content = file.read_bytes()
    try:
        # `cat` keeps every byte-order mark.
        text = content.decode(json.detect_encoding(content)).replace("\ufeff", "")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not valid UTF-8 text. Save it as UTF-8.") from None
    ids = []
    for number, cells in enumerate(csv.reader(text.splitlines()), 1):
        filled = [cell for cell in cells if cell.strip()]
        if len(filled) > 1 or any("\t" in cell.strip() or ";" in cell for cell in filled):
            raise InputError(
                f"{file}, line {number} seems to have several columns. Keep only the ids, one on "
                "each line. Give an id that has such a delimiter as an argument."
            )
        ids += filled
    return ids


def forget_users(registry: Registry, ids: list[str], dry_run: bool) -> ForgettingResult:
    keys = np.unique(user_keys(as_ids(pa.array(ids, pa.string())).drop_null()))
    if not len(keys):
        raise InputError("Give the ids of the users to forget, or a file of them in --users.")
    store, name = registry.store, registry.name
    assignments = load_assignments(store, name)
    # The record comes first, so that no run takes these users in again while they are removed.
    forgotten = _record(registry, keys, assignments, dry_run)
    warnings = _record_lookup_keys(registry, forgotten, dry_run)
    removed = list(Eraser(registry, forgotten, dry_run).erase())
    # If another `forget` has run meanwhile, this one may have written its users' rows back.
    while not dry_run and (newest := ForgottenUsers.load(store, name)).keys != forgotten.keys:
        forgotten = newest
        removed += Eraser(registry, forgotten, dry_run).erase()
    from_tables, unreached_tables = erase_from_tables(store, name, forgotten, dry_run)
    runs = [*Run.all_of(store, name), *ScoringRun.all_of(store, name)]
    return ForgettingResult(
        users=len(keys),
        unknown_users=int(np.count_nonzero(assignments.look_up(keys) == UNASSIGNED)),
        removed=removed + from_tables,
        versions=sorted(forgotten.versions.intersection(registry.numbers())),
        live_version=registry.live_number(),
        unfinished_runs=[run.id for run in runs if run_state(run).outcome == "unfinished"],
        unreached_tables=unreached_tables,
        warnings=warnings,
    )


def _record_lookup_keys(registry: Registry, forgotten: ForgottenUsers, dry_run: bool) -> list[str]:
    """Returns a warning if the last run's rows cannot be read from here."""
    store, name = registry.store, registry.name
    runs = [run for run in Run.all_of(store, name) if run.has_snapshot()]
    if not runs:
        return []
    try:
        keys = find_lookup_keys(runs[-1].snapshot.spec, forgotten, store.root)
    except (Failure, OSError) as error:  # which must not keep the rest from being erased
        return [
            f"a joined database table may know them by another key, which was not found. {error} "
            "Delete their rows in that table, or run this command again where the data can be read."
        ]
    if not dry_run:
        keys.save(store, name)
    return []


def _record(
    registry: Registry, keys: np.ndarray, assignments: Assignments, dry_run: bool
) -> ForgottenUsers:
    store, path = registry.store, ForgottenUsers.path(registry.name)
    versions = [
        number for number in registry.numbers() if _has_learned(registry, number, keys, assignments)
    ]
    forgotten = ForgottenUsers()
    for _ in store.swap_attempts(path):
        stored, forgotten = store.read(path), ForgottenUsers.load(store, registry.name)
        new_keys = np.setdiff1d(keys, forgotten.hashed_ids)
        if not len(new_keys) and forgotten.versions.issuperset(versions):
            break
        forgotten.keys = np.union1d(forgotten.hashed_ids, new_keys).tolist()
        forgotten.erasures.append(Erasure(at=now(), users=len(new_keys), versions=versions))
        if dry_run or store.swap(path, stored, forgotten.to_bytes()):
            break
    return forgotten


def _has_learned(
    registry: Registry, number: int, keys: np.ndarray, assignments: Assignments
) -> bool:
    """Without a record of its own, a version may have learned from anybody but test users."""
    version = registry.readable_version(number)
    training_users = load_training_users(registry.store, version) if version else None
    if training_users is not None:
        return bool(np.isin(keys, training_users).any())
    splits = assignments.look_up(keys)
    if version and not version.spec.get("split", {}).get("folds"):
        splits = splits[splits != TEST]
    return bool((splits != UNASSIGNED).any())
