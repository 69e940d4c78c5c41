"""Notices when users who seem new are known users whose ids an export has respelled or rounded.

Such a user would get a new split, and so might test a model that has trained on them.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..io.column_types.cells import as_numbers
from ..io.files import SourceFile
from ..io.parts import by_file, count_files
from ..io.shuffle import Router
from ..io.source import Source
from ..io.users.assignments import UNASSIGNED, Assignments
from ..io.users.id_forms import Flag, IdForms, describe_ids, number_flags
from ..io.users.ids import user_keys
from ..spec.data import Data

_MIN_USERS = 3
#: The share of the new users that must match. Ids often share a number or a stem by chance.
_MIN_SHARE_OF_CLOSE_MATCHES = 0.05
_MIN_SHARE_OF_LOOSE_MATCHES = 0.5
_MAX_PADDED_WIDTH = 20
_MAX_USERS_TIMED = 2000
_OTHER_CASE = "in another case"
_MAX_P_VALUE = 1e-3  # of exact ids being this round in any of the files
_MIN_SHARE_ROUNDED = 0.9
_MIN_IDS_IN_FIRST_RUN = 10
_MIN_IDS_BY_FLAG = {Flag.LOOKS_ROUNDED: 3, Flag.MOSTLY_ZEROS: 1}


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
    known: Assignments,
    all_ids: pa.Array,
    keys: np.ndarray,
    is_new: np.ndarray,
    source: Source,
    data: Data,
    live_files: list[SourceFile],
) -> Respelling | None:
    """Takes the input's canonical ids with their keys, and a mask of those that are not known."""
    if rounding := _find_rounding(known, source, live_files, len(keys), data.user):
        return rounding
    if not len(known.keys):
        return _find_respelled_period(all_ids, keys, source, data)
    if not is_new.any():
        return None
    new = np.flatnonzero(is_new)
    ids = all_ids.take(new)
    forms = describe_ids(ids, keys[new])
    matches = [match for match in _matches(known, ids, forms) if _is_evidence(match, known)]
    if not matches:
        return None
    match = max(matches, key=lambda match: np.count_nonzero(match.known >= 0))
    respelled, originals = new[match.known >= 0], match.known[match.known >= 0]
    present = np.flatnonzero(np.isin(keys, known.keys[originals]))
    is_many = len(respelled) >= max(_MIN_USERS, _MIN_SHARE_OF_CLOSE_MATCHES * len(new))
    have_left = len(present) < len(respelled) / 2
    if not is_many and not have_left:
        return None  # 7 has joined 007, and they are two users.
    splits = np.full(len(keys), UNASSIGNED, np.int8)
    splits[respelled] = known.splits[originals]
    is_certain = is_many and (
        have_left
        or (match.how == _OTHER_CASE and not _have_twins(known))
        or any(_are_apart(all_ids.take(respelled), all_ids.take(present), source, data))
    )
    return Respelling(
        finding=f"{len(respelled):,} of the {len(new):,} new ids in {data.user!r} look like "
        f"known users' ids, respelled {match.how}.",
        advice="Export the ids as they were. To go on with the new ids, run once with checks.ids: "
        "warn, which gives each the split of the user that it resembles.",
        consequence="Each counts as a user of its own, in the split of the user that it resembles.",
        is_certain=is_certain,
        splits=splits,
    )


def _have_twins(known: Assignments) -> bool:
    """Says whether known ids differ only in such things as case, as short random ids do."""
    plain = known.forms[known.forms[:, 0] != 0, 0]
    return len(plain) - len(np.unique(plain)) >= _MIN_USERS


def _find_respelled_period(
    ids: pa.Array, keys: np.ndarray, source: Source, data: Data
) -> Respelling | None:
    """Before any id is known, looks for a period in which the same ids are spelled otherwise."""
    if not data.time or pa.types.is_integer(source.schema.field(data.user).type):
        return None
    forms = describe_ids(ids, keys)
    has_twin = pd.Series(forms.hashes[:, 0]).duplicated(keep=False).to_numpy()
    style = forms.flags & (Flag.ZERO_PADDED | Flag.UPPER_CASE)
    if np.count_nonzero(has_twin) < 2 * _MIN_USERS:
        return None
    is_odd = style != np.bincount(style[has_twin]).argmax()
    one, other = ids.filter(has_twin & is_odd), ids.filter(has_twin & ~is_odd)
    if len(one) < _MIN_USERS or not _are_apart(one, other, source, data).in_time:
        return None
    return Respelling(
        finding=f"{len(one):,} ids in {data.user!r} look like other users' ids, respelled for a "
        "period with other leading zeros or in another case.",
        advice="Export the ids in one spelling. If they really are other users, run once with "
        "checks.ids: warn.",
        consequence="Each counts as a user of its own.",
        is_certain=True,
        splits=np.full(len(keys), UNASSIGNED, np.int8),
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
        yield _Match(_OTHER_CASE, upper, is_close=True)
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
        differences.append(_OTHER_CASE)
    return " and ".join(differences) or "with other leading zeros, case, accents or punctuation"


class _Apart(NamedTuple):
    in_files: bool
    in_time: bool


def _are_apart(ids: pa.Array, other_ids: pa.Array, source: Source, data: Data) -> _Apart:
    """Says whether two groups of users share no file, and whether one stands in for the other."""
    user, time = data.user, data.time
    column = source.columns.get(time or "")
    if column is None or column.type not in ("integer", "number", "timestamp"):
        time = None
    ids, other_ids = ids[:_MAX_USERS_TIMED], other_ids[:_MAX_USERS_TIMED]
    numbers = np.repeat(np.arange(2, dtype=np.int8), [len(ids), len(other_ids)])
    group_of = Router(pa.concat_arrays([ids, other_ids]), numbers, source.schema.field(user).type)
    share_a_file = False
    times_by_group = [np.zeros(0)], [np.zeros(0)]
    columns = [user, time] if time else [user]
    for parts in by_file(source.parts):
        groups_in_file = set()
        for table in (table for part in parts for table in source.tables(part, columns)):
            groups = group_of(table[user])
            groups_in_file.update(np.unique(groups).tolist())
            if time:
                times = as_numbers(table[time])
                for group in (0, 1):
                    times_by_group[group].append(times[(groups == group) & np.isfinite(times)])
        share_a_file |= {0, 1} <= groups_in_file
    fewer, more = sorted(map(np.concatenate, times_by_group), key=len)
    if not len(fewer):
        return _Apart(not share_a_file, in_time=False)
    start, end = np.quantile(fewer, [0.1, 0.9], method="nearest")
    rows_meanwhile = np.count_nonzero((more >= start) & (more <= end))
    return _Apart(not share_a_file, in_time=bool(rows_meanwhile < len(fewer) / 10))


def _find_rounding(
    known: Assignments, source: Source, live_files: list[SourceFile], user_count: int, column: str
) -> Respelling | None:
    """Looks for long ids that a float or a spreadsheet has rounded, in files new to the live model.

    Rounding merges users, so the ids cannot be matched one by one. But they are rounder than this
    model's ids have been so far.
    """
    known_flags = known.flags[(known.flags & Flag.LONG_NUMBER) > 0]
    if not len(known_flags):
        return None if len(known.keys) else _find_merged_ids(source, user_count, column)
    accepted = {(file.size, file.version) for file in live_files}
    parts = [part for part in source.parts if (part.file.size, part.file.version) not in accepted]
    known_shares = {flag: float(np.mean((known_flags & flag) > 0)) for flag in _MIN_IDS_BY_FLAG}
    max_p_value = _MAX_P_VALUE / max(len(parts), 1)
    count = count_files(p for p in parts if _is_rounded(p.id_sample, known_shares, max_p_value))
    if not count:
        return None
    return Respelling(
        finding=f"In {count:,} of {count_files(source.parts):,} input files, the long ids in "
        f"{column!r} look respelled by rounding, as a float or a spreadsheet's scientific notation "
        "does.",
        advice="Export the ids as text, with all their digits. If they really are other users, "
        "set checks.ids: warn.",
        consequence="If they are, the live model may have trained on today's test users.",
        is_certain=True,
        splits=np.full(user_count, UNASSIGNED, np.int8),
    )


def _find_merged_ids(source: Source, user_count: int, column: str) -> Respelling | None:
    """A first run has nothing to compare with, but six digits of a long id name many users."""
    flags = np.concatenate([number_flags(part.id_sample) for part in source.parts])
    if len(flags) < _MIN_IDS_IN_FIRST_RUN or not (flags & Flag.MOSTLY_ZEROS).all():
        return None
    return Respelling(
        finding=f"The long ids in {column!r} look rounded by a spreadsheet's scientific notation, "
        "so several users may share one.",
        advice="Export the ids as text, with all their digits. If they are right, run once with "
        "checks.ids: warn.",
        consequence="Those users count as one.",
        is_certain=True,
        splits=np.full(user_count, UNASSIGNED, np.int8),
    )


def _is_rounded(ids: pa.Array, known_shares: dict[int, float], max_p_value: float) -> bool:
    flags = number_flags(ids)
    lengths = pc.binary_length(ids).to_numpy()
    for flag, known_share in known_shares.items():
        is_round = (flags & flag) > 0
        count = np.count_nonzero(is_round)
        if count < _MIN_IDS_BY_FLAG[flag]:
            continue
        # A spreadsheet leaves shorter numbers as they are, so they prove nothing.
        comparable = np.count_nonzero(lengths[flags > 0] >= lengths[is_round].min())
        p_value = math.comb(int(comparable), int(count)) * known_share**count
        if count >= _MIN_SHARE_ROUNDED * comparable and p_value <= max_p_value:
            return True
    return False
