"""Generates the demo's shop visits, where a purchase depends on the visit and on the visitor."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..core.errors import InputError

DEMO_ROWS = 40_000
DEMO_SPEC = """\
# Written by `userfold demo`. The events are generated, not real.
name: demo
data:
  path: events.csv
  user: user_id
  time: visited_at
targets:
  - {column: purchased, task: binary}
cluster: {gpus: 0, memory: 2Gi, step_memory: 2Gi, shared_memory: 256Mi}  # fits a small node
"""
_STORY_SPEC = """\
# Written by `userfold demo --story`. The events are generated, not real.
name: shop
data: {path: weeks, user: user_id, time: visited_at}
targets:
  - {column: purchased, task: binary}
train: {epochs: 5, batch_size: 256}  # to keep the story short
evaluate: {slices: [device]}
scoring: {path: current.csv, after_retraining: true}  # visits whose outcome is not known yet
"""


class DemoFiles(NamedTuple):
    """The paths of the demo's spec and data."""

    spec: Path
    events: Path


def write_demo(folder: Path) -> DemoFiles:
    """Writes the demo's files, but keeps those of an earlier demo, which may have been edited."""
    spec = folder / "spec.yaml"
    events = folder / "events.csv"
    header = DEMO_SPEC.splitlines()[0]
    is_demo_folder = spec.exists() and spec.read_text(errors="replace").startswith(header)
    if not is_demo_folder and (spec.exists() or events.exists()):
        raise InputError(
            f"{folder} already has a spec.yaml or events.csv that the demo did not write. "
            "Choose another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    if not spec.exists():
        spec.write_text(DEMO_SPEC)
    if not events.exists():
        generate_visits(DEMO_ROWS).to_csv(events, index=False)
    return DemoFiles(spec, events)


def generate_visits(count: int, week: int | None = None, users: int = 2000) -> pd.DataFrame:
    """Returns visits in the given week, counted from 0, or else spread over four weeks."""
    user_rng = np.random.default_rng(0)  # the same users appear in every week
    visit_rng = np.random.default_rng(1 + (week or 0))
    activity = user_rng.gamma(2, size=users)
    user = visit_rng.choice(users, count, p=activity / activity.sum())
    eagerness = user_rng.normal(0, 0.6, users)[user]  # hidden from the model
    member = (user_rng.random(users) < 0.3)[user]
    device = visit_rng.choice(3, count, p=[0.6, 0.3, 0.1])
    channel = visit_rng.choice(4, count)
    pages = 1 + visit_rng.poisson(4 * np.exp(0.4 * eagerness))
    price = visit_rng.lognormal(3.4, 0.7, count).round(2)
    discount = visit_rng.choice([0, 0, 0.1, 0.2, 0.4], count)
    odds = np.exp(
        eagerness
        + 0.9 * np.log(pages)
        - 1.1 * (np.log(price) - 3.4)
        + discount * np.where(member, 1, 5)
        + 0.8 * member
        + np.array([-0.3, 0.4, 0.0])[device]
        + np.array([0.2, 0.8, -0.7, 0.0])[channel]
        - 3.7
    )
    first_day, end_day = (0, 28) if week is None else (7 * week, 7 * week + 7)
    seconds = np.sort(visit_rng.integers(first_day * 86_400, end_day * 86_400, count))
    return pd.DataFrame(
        {
            "user_id": [f"u{number:04}" for number in user],
            "visited_at": pd.Timestamp("2025-03-03") + pd.to_timedelta(seconds, unit="s"),
            "device": np.array(["phone", "desktop", "tablet"])[device],
            "channel": np.array(["search", "email", "social", "direct"])[channel],
            "member": member,
            "pages": pages,
            "price": np.where(visit_rng.random(count) < 0.03, np.nan, price),
            "discount": discount,
            "purchased": (visit_rng.random(count) < odds / (1 + odds)).astype(int),
        }
    )


class Week(NamedTuple):
    """What happened to the data in one week, and the spec to run on it."""

    description: str
    spec: Path


def story_weeks(folder: Path) -> Iterator[Week]:
    """Yields the four weeks of `demo --story`, and changes the data in `folder` before each."""
    spec = folder / "spec.yaml"
    weeks = folder / "weeks"
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"--story needs an empty folder. Remove {folder}, or choose another.")
    weeks.mkdir(parents=True)
    spec.write_text(_STORY_SPEC)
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
