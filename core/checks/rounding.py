"""Notices files whose long ids a float or a spreadsheet has rounded.

Rounding merges users, so the ids cannot be matched one by one. But they are rounder than ids of
this model have been so far.
"""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..io.files import SourceFile
from ..io.source import Source
from ..io.users.assignments import UNASSIGNED, Assignments
from ..io.users.id_forms import Flag, number_flags
from .respelling import Respelling

_MAX_CHANCE = 1e-3  # that exact ids are this round in any of the files
_MIN_SHARE_ROUNDED = 0.9
_MIN_IDS_IN_FIRST_RUN = 10
_MIN_IDS_BY_FLAG = {Flag.LOOKS_ROUNDED: 3, Flag.MOSTLY_ZEROS: 1}


def find_rounding(
    known: Assignments, source: Source, live_files: list[SourceFile], user_count: int, column: str
) -> Respelling | None:
    """Looks at each file that the live model has not been trained on."""
    known_flags = known.flags[(known.flags & Flag.LONG_NUMBER) > 0]
    if not len(known_flags):
        return None if len(known.keys) else _find_merged_ids(source, user_count, column)
    accepted = {(file.size, file.version) for file in live_files}
    parts = [part for part in source.parts if (part.file.size, part.file.version) not in accepted]
    known_shares = {flag: float(np.mean((known_flags & flag) > 0)) for flag in _MIN_IDS_BY_FLAG}
    max_chance = _MAX_CHANCE / max(len(parts), 1)
    count = sum(_is_rounded(part.id_sample, known_shares, max_chance) for part in parts)
    if not count:
        return None
    return Respelling(
        finding=f"In {count:,} of {len(source.parts):,} input files, the long ids in {column!r} "
        "look respelled by rounding, as a float or a spreadsheet's scientific notation does.",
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


def _is_rounded(ids: pa.Array, known_shares: dict[int, float], max_chance: float) -> bool:
    flags = number_flags(ids)
    lengths = pc.binary_length(ids).to_numpy()
    for flag, known_share in known_shares.items():
        is_round = (flags & flag) > 0
        count = np.count_nonzero(is_round)
        if count < _MIN_IDS_BY_FLAG[flag]:
            continue
        # A spreadsheet leaves shorter numbers as they are, so they prove nothing.
        comparable = np.count_nonzero(lengths[flags > 0] >= lengths[is_round].min())
        chance = math.comb(int(comparable), int(count)) * known_share**count
        if count >= _MIN_SHARE_ROUNDED * comparable and chance <= max_chance:
            return True
    return False
