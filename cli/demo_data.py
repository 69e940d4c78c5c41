"""Generated shop visits, where a purchase depends on the visit and on who is visiting."""

from pathlib import Path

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


def write_demo(folder: Path) -> tuple[Path, Path]:
    """Returns the spec and the events. Files that the user has edited are kept."""
    spec, events = folder / "spec.yaml", folder / "events.csv"
    ours = spec.exists() and spec.read_text(errors="replace").startswith(
        DEMO_SPEC.partition("\n")[0]
    )
    if not ours and (spec.exists() or events.exists()):
        raise InputError(
            f"{folder} has a spec.yaml or events.csv of its own. Choose another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    if not spec.exists():
        spec.write_text(DEMO_SPEC)
    if not events.exists():
        visits(DEMO_ROWS).to_csv(events, index=False)
    return spec, events


def visits(count: int, week: int | None = None, users: int = 2000) -> pd.DataFrame:
    """In one week, or else over four."""
    people, random = np.random.default_rng(0), np.random.default_rng(1 + (week or 0))
    activity = people.gamma(2, size=users)
    user = random.choice(users, count, p=activity / activity.sum())
    eagerness = people.normal(0, 0.6, users)[user]  # hidden from the model
    member = (people.random(users) < 0.3)[user]
    device = random.choice(3, count, p=[0.6, 0.3, 0.1])
    channel = random.choice(4, count)
    pages = 1 + random.poisson(4 * np.exp(0.4 * eagerness))
    price = random.lognormal(3.4, 0.7, count).round(2)
    discount = random.choice([0, 0, 0.1, 0.2, 0.4], count)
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
    days = (0, 28) if week is None else (7 * week, 7 * week + 7)
    seconds = np.sort(random.integers(days[0] * 86_400, days[1] * 86_400, count))
    return pd.DataFrame(
        {
            "user_id": [f"u{number:04}" for number in user],
            "visited_at": pd.Timestamp("2025-03-03") + pd.to_timedelta(seconds, unit="s"),
            "device": np.array(["phone", "desktop", "tablet"])[device],
            "channel": np.array(["search", "email", "social", "direct"])[channel],
            "member": member,
            "pages": pages,
            "price": np.where(random.random(count) < 0.03, np.nan, price),
            "discount": discount,
            "purchased": (random.random(count) < odds / (1 + odds)).astype(int),
        }
    )
