"""Writes four weeks of changing data, for `userfold demo --story` to retrain on and score."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..core.errors import InputError
from .demo_data import generate_visits

_SPEC = """\
# Written by `userfold demo --story`. The events are generated, not real.
name: shop
data: {path: weeks, user: user_id, time: visited_at}
targets:
  - {column: purchased, task: binary}
train: {epochs: 5, batch_size: 256}  # to keep the story short
evaluate: {slices: [device]}
scoring: {path: current.csv, after_retraining: true}  # visits whose outcome is not known yet
"""


class Week(NamedTuple):
    """What happened to the data in one week, and the spec to run on it."""

    description: str
    spec: Path


def story_weeks(folder: Path) -> Iterator[Week]:
    """Changes the data in `folder` before yielding each week."""
    spec = folder / "spec.yaml"
    weeks = folder / "weeks"
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"--story needs an empty folder. Remove {folder}, or choose another.")
    weeks.mkdir(parents=True)
    spec.write_text(_SPEC)
    first, second, third, fourth, fifth = (generate_visits(10_000, week=week) for week in range(5))

    def write_current(visits: pd.DataFrame) -> None:
        visits.drop(columns="purchased").to_csv(folder / "current.csv", index=False)

    write_current(second)
    first.drop(columns="discount").to_csv(weeks / "1.csv", index=False)
    yield Week("Week 1: the first data arrives.", spec)

    write_current(third)
    second.to_csv(weeks / "2.csv", index=False)
    yield Week("Week 2: more visits, and the shop has begun to log discounts.", spec)

    write_current(fourth.assign(price=np.nan, pages=np.nan))
    third.assign(price=np.nan, pages=np.nan).to_csv(weeks / "3.csv", index=False)
    yield Week("Week 3: a broken export has lost prices and page counts.", spec)

    write_current(fifth)
    (weeks / "3.csv").unlink()
    yield Week("Week 4: the broken file has been removed, and no new labels have arrived.", spec)
