"""A whole new kind of task in one file. Run as a program, it is `userfold` with that task."""

from importlib.metadata import entry_points
from typing import ClassVar

import numpy as np
import pyarrow as pa

from userfold.core.metrics.metric import GateLoss, Metric
from userfold.core.tasks import TASKS, Task


class Point(Task):
    """Predicts a point from the columns NAME and NAME_north, or from a log its value and delay."""

    NAME = "point"
    METRICS: ClassVar = {
        "distance": Metric("Distance", "how far off the point is", lower_is_better=True)
    }
    HEADLINE_METRICS = ("distance",)
    GATE_LOSS = GateLoss("distance", "mean distance")

    north: str  # a stored field of its own

    @classmethod
    def other_columns(cls, target):
        return [f"{target.column}_north"]

    @classmethod
    def labels_from_log(cls, column, spans):
        delays = np.minimum(spans.time_to_first_row(), spans.covered_lengths())
        return {column: spans.aggregate(), f"{column}_north": pa.array(delays / 86400 / 30)}

    @classmethod
    def fit(cls, target, column, stats, warnings):
        [north] = cls.other_columns(target)
        return cls(
            column=target.column, task=cls.NAME, source=column.type, constant=[0, 0], north=north
        )

    @property
    def label_columns(self):
        return [self.column, self.north]

    @property
    def label_sizes(self):
        return {"east": 1, "north": 1}

    def labels(self, table):
        return np.stack([self.encode(table[name]) for name in self.label_columns], axis=1)

    def loss(self, scores, label):
        return (scores[..., :1] - label["east"]) ** 2 + (scores[..., 1:] - label["north"]) ** 2

    @property
    def output_widths(self):
        return {"pred": 2, "radius": 1}

    def predict(self, scores, average):
        point = average(scores)
        return {"pred": point, "radius": (point * point).sum(-1, keepdim=True).sqrt()}

    def row_losses(self, y_true, y_pred):
        return np.linalg.norm(y_pred - y_true, axis=1)


if __name__ == "__main__":
    TASKS[Point.NAME] = Point
    entry_points(group="console_scripts")["userfold"].load()()
