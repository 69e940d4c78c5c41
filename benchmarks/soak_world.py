"""Generates the weekly exports of a growing business whose true target is known."""

from pathlib import Path

import numpy as np
import pandas as pd

MISSING_MARKER = -999
_NUMBERS = ["visits", "basket", "discount", "distance"]
_PLANS = np.array(["free", "plus", "team"])


class World:
    """Each week, half of the users give a row. A user's own effect on the target is unobserved."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder = folder
        self.folder.mkdir(parents=True)
        self._random = np.random.default_rng(seed)
        self._user_effects = self._random.normal(0, 0.3, 3000)
        self._weights = np.array([1.0, 0.8, -0.6, 0.0])
        self._means = np.zeros(len(_NUMBERS))
        #: Every week's correct rows, by the number of the week.
        self.exports: dict[int, pd.DataFrame] = {}

    def drift(self, weights: list[float], means: list[float]) -> None:
        """Changes both how the target depends on the features, and the features themselves."""
        self._weights = np.array(weights)
        self._means = np.array(means)

    def advance(self, week: int) -> None:
        """Adds 2% more users, and writes the week's export."""
        newcomers = self._random.normal(0, 0.3, len(self._user_effects) // 50)
        self._user_effects = np.r_[self._user_effects, newcomers]
        users = np.flatnonzero(self._random.random(len(self._user_effects)) < 0.5)
        rows = self._draw_rows(self._user_effects[users])
        rows.insert(0, "customer", [f"{user:06}" for user in users])
        rows.insert(1, "day", pd.Timestamp("2024-01-01") + pd.Timedelta(weeks=week))
        self.exports[week] = rows
        self.write(week, rows)

    def write(self, week: int, rows: pd.DataFrame, **csv_options: str) -> None:
        rows.to_csv(self.folder / f"week{week + 100}.csv", index=False, **csv_options)

    def fresh_users(self) -> pd.DataFrame:
        """Returns raw rows of users who are in no export."""
        return self._draw_rows(self._random.normal(0, 0.3, 50_000))

    def _draw_rows(self, user_effects: np.ndarray) -> pd.DataFrame:
        random, size = self._random, len(user_effects)
        numbers = random.normal(self._means, 1, (size, len(_NUMBERS))).round(4)
        plans = random.integers(len(_PLANS), size=size)
        signal = numbers @ self._weights + 0.5 * plans + 0.3 * numbers[:, 0] * numbers[:, 1]
        rows = pd.DataFrame(numbers, columns=_NUMBERS).assign(plan=_PLANS[plans])
        rows.loc[random.random(size) < 0.05, "basket"] = MISSING_MARKER
        return rows.assign(spend=(10 + signal + user_effects + random.normal(size=size)).round(4))
