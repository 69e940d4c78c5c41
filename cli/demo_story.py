"""Four weeks in the life of a model, on the demo's generated visits."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from .demo_data import visits

_SPEC = """\
# Written by `userfold demo --story`. The events are generated, not real.
name: shop
data: {path: weeks, user: user_id, time: visited_at}
targets:
  - {column: purchased, task: binary}
train: {epochs: 5, batch_size: 256}  # to keep the story short
evaluate: {slices: [device]}
"""


def story(folder: Path) -> Iterator[tuple[str, Path]]:
    """Changes the data for each week, and yields what happened and the spec."""
    spec, weeks = folder / "spec.yaml", folder / "weeks"
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"The story starts from nothing. Remove {folder}, or name another folder.")
    weeks.mkdir(parents=True)
    spec.write_text(_SPEC)
    first, second, third = (visits(10_000, week=week) for week in range(3))

    first.drop(columns="discount").to_csv(weeks / "1.csv", index=False)
    yield "Week 1: the first data arrives.", spec

    second.to_csv(weeks / "2.csv", index=False)
    yield "Week 2: more visits, and the shop has begun to log discounts.", spec

    third.assign(price=np.nan, pages=np.nan).to_csv(weeks / "3.csv", index=False)
    yield "Week 3: a broken export has lost prices and page counts.", spec

    (weeks / "3.csv").unlink()
    yield "Week 4: the broken file has been taken away, and nothing new has come.", spec
