"""Notices when users who seem new are known users whose ids an export has spelled differently.

A respelled user would get a new split, and so might test a model that has trained on them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.spec import Spec
from ...core.tables.cells import as_numbers
from ...core.tables.routing import Router
from ...core.tables.source import Source
from ...core.tables.user_hashes import user_keys
from .assignment_file import UNASSIGNED, Assignments
from .id_forms import Flag, IdForms, describe_ids
from .users import Users

_MIN_USERS = 3
#: The share of the new users that must match. Ids often share a number or a stem by chance.
_MIN_SHARE_OF_CLOSE_MATCHES = 0.05
_MIN_SHARE_OF_LOOSE_MATCHES = 0.5
_MAX_PADDED_WIDTH = 20


class Respelling(NamedTuple):
    """Describes new ids that look like known ones. It quotes no id."""

    finding: str
    advice: str  # for a run that is stopped
    consequence: str  # for a run that goes on
    #: False if both spellings are in use side by side, or only a few ids match.
    is_certain: bool
    splits: np.ndarray  # for each user, the split of the known user who matches, or UNASSIGNED


class _Match(NamedTuple):
    how: str  # completes "… are known ids "
    known: np.ndarray  # for each new user, an index into the assignments, or -1
    is_close: bool


def find_respelling(
    known: Assignments, users: Users, is_new: np.ndarray, source: Source, spec: Spec
) -> Respelling | None:
    if not len(known.keys) or not is_new.any():
        return None
    new = np.flatnonzero(is_new)
    ids = users.ids.take(new)
    forms = describe_ids(ids, users.keys[new])
    matches = [match for match in _matches(known, ids, forms) if _is_evidence(match, known)]
    if not matches:
        return None
    match = max(matches, key=lambda match: np.count_nonzero(match.known >= 0))
    respelled, originals = new[match.known >= 0], match.known[match.known >= 0]
    present = np.flatnonzero(np.isin(users.keys, known.keys[originals]))
    is_many = len(respelled) >= max(_MIN_USERS, _MIN_SHARE_OF_CLOSE_MATCHES * len(new))
    have_left = len(present) < len(respelled) / 2
    if not is_many and not have_left:
        return None  # 7 has joined 007, and they are two users.
    splits = np.full(len(users.keys), UNASSIGNED, np.int8)
    splits[respelled] = known.splits[originals]
    return Respelling(
        finding=f"{len(respelled):,} of the {len(new):,} new ids in {spec.data.user!r} look like "
        f"known users' ids, respelled {match.how}.",
        advice="Export the ids as they were. To go on with the new ids, run once with checks.ids: "
        "warn, which gives each the split of the user that it resembles.",
        consequence="Each counts as a user of its own, in the split of the user that it resembles.",
        is_certain=is_many and (have_left or _are_apart(respelled, present, users, source, spec)),
        splits=splits,
    )


def _matches(known: Assignments, ids: pa.Array, forms: IdForms) -> Iterator[_Match]:
    plain, stem, number = forms.hashes.T
    known_plain, known_stem, known_number = known.forms.T
    # Where the stored id is not known, its key stands in: most ids are already plain.
    has_no_forms = known_plain == 0
    known_plain = np.where(has_no_forms, known.keys, known_plain)
    known_number = np.where(has_no_forms, known.keys, known_number)

    same_plain = _first_match(plain, known_plain, known.splits)
    yield _Match(_name_difference(known, same_plain, forms), same_plain, is_close=True)
    yield _Match("with a prefix or suffix added", _only_match(stem, known_plain), is_close=False)
    yield _Match("without their prefix or suffix", _only_match(plain, known_stem), is_close=False)
    same_number = _only_match(number, known_number)
    yield _Match("with another prefix, suffix or punctuation", same_number, is_close=False)
    if has_no_forms.any():
        upper = known.find(user_keys(pc.utf8_upper(ids)))
        yield _Match("in another case", upper, is_close=True)
        widths = range(2, _MAX_PADDED_WIDTH + 1)
        padded = [known.find(user_keys(pc.utf8_lpad(ids, width, "0"))) for width in widths]
        yield _Match("without their leading zeros", np.max(padded, axis=0), is_close=True)


def _is_evidence(match: _Match, known: Assignments) -> bool:
    count = int(np.count_nonzero(match.known >= 0))
    if match.is_close:
        return count > 0
    smaller_group = min(len(match.known), len(known.keys))
    return count >= max(_MIN_USERS, _MIN_SHARE_OF_LOOSE_MATCHES * smaller_group)


def _first_match(hashes: np.ndarray, known_hashes: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Returns the index of a known user with each hash, preferring a training user, or else -1."""
    order = np.lexsort((splits, known_hashes))
    indices = order[np.searchsorted(known_hashes[order], hashes).clip(max=len(order) - 1)]
    return np.where((known_hashes[indices] == hashes) & (hashes != 0), indices, -1)


def _only_match(hashes: np.ndarray, known_hashes: np.ndarray) -> np.ndarray:
    """Like `_first_match`, but only for hashes that tell users apart on both sides."""

    def without_repeats(values: np.ndarray) -> np.ndarray:
        _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
        return np.where(counts[inverse] == 1, values, np.uint64(0))

    no_preference = np.zeros(len(known_hashes))
    return _first_match(without_repeats(hashes), without_repeats(known_hashes), no_preference)


def _name_difference(known: Assignments, matches: np.ndarray, forms: IdForms) -> str:
    before, now = known.flags[matches[matches >= 0]], forms.flags[matches >= 0]

    def mostly(flags: np.ndarray, flag: int) -> bool:
        return int(np.count_nonzero(flags & flag)) > len(flags) / 2

    differences = []
    if mostly(before & ~now, Flag.ZERO_PADDED):
        differences.append("without their leading zeros")
    if mostly(now & ~before, Flag.ZERO_PADDED):
        differences.append("with leading zeros added")
    if mostly(before ^ now, Flag.UPPER_CASE):
        differences.append("in another case")
    return " and ".join(differences) or "with other leading zeros, case, accents or punctuation"


def _are_apart(new: np.ndarray, old: np.ndarray, users: Users, source: Source, spec: Spec) -> bool:
    """Returns whether two groups of users share no file, or the new start where the old end."""
    if not len(old):
        return True
    user, time = spec.data.user, spec.data.time
    if time and source.columns[time].type not in ("integer", "number", "timestamp"):
        time = None
    groups = np.r_[np.zeros(len(old), np.int8), np.ones(len(new), np.int8)]
    group_of = Router(users.ids.take(np.r_[old, new]), groups, source.schema.field(user).type)
    share_a_file = False
    last_old_time, first_new_time = -np.inf, np.inf
    for part in source.parts:
        groups_in_file = set()
        for table in source.tables(part, [user, time] if time else [user]):
            row_groups = group_of(table[user])
            groups_in_file.update(np.unique(row_groups).tolist())
            if time:
                times = as_numbers(table[time])
                last_old_time = np.nanmax(times[row_groups == 0], initial=last_old_time)
                first_new_time = np.nanmin(times[row_groups == 1], initial=first_new_time)
        share_a_file |= {0, 1} <= groups_in_file
    return not share_a_file or bool(time and last_old_time < first_new_time)
