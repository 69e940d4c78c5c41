"""Lays out the report's SVG charts.

A plotting library would take longer to import than a fully reused run takes in all.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..evaluation.results import Estimate
from ..metrics.metric import Metric

_CHARACTER_PIXELS = 7  # in a wide font
_SUFFIXES = {"T": 1e12, "B": 1e9, "M": 1e6, "k": 1e3}


class Line(NamedTuple):
    """Holds one series of a chart."""

    label: str
    style: str  # a class of report.css
    points: Sequence[tuple[float, float]]


class Tick(NamedTuple):
    """Places a label on an axis."""

    label: str
    pixel: float


class Scale:
    """Maps values to pixels, on an axis that starts and ends at round numbers."""

    def __init__(
        self,
        values: Iterable[float],
        start_pixel: float,
        end_pixel: float,
        integer_ticks: bool = False,
    ) -> None:
        ordered = sorted(values)
        low, high = ordered[0], ordered[-1]
        if low == high and not integer_ticks:  # a flat line has no range of its own
            low, high = min(low, 0), max(high, 0)
        step = _tick_step(low, high)
        if integer_ticks:
            step = max(step, 1)
        first = math.floor(low / step + 1e-9)
        last = max(math.ceil(high / step - 1e-9), first + 1)
        self._start_value = first * step
        self._start_pixel = start_pixel
        self._pixels_per_unit = (end_pixel - start_pixel) / ((last - first) * step)
        self.values = [index * step for index in range(first, last + 1)]  # those of the ticks
        self.ticks = [
            Tick(label, self(value))
            for label, value in zip(_tick_labels(self.values), self.values, strict=True)
        ]

    def __call__(self, value: float) -> float:
        return round(self._start_pixel + (value - self._start_value) * self._pixels_per_unit, 1)

    def label_width(self) -> int:
        """Returns the most pixels that a tick's label can take."""
        return _CHARACTER_PIXELS * max(len(tick.label) for tick in self.ticks)


class IntervalScale(Scale):
    """Puts a table column's confidence intervals on one scale that includes zero."""

    width = 160

    def __init__(self, estimates: Iterable[Estimate]) -> None:
        values = [0.0]
        for estimate in estimates:
            values += [estimate.low, estimate.high]
        super().__init__(values, 5, self.width - 5)


class Chart:
    """Holds a line chart's series, axes and margins, in pixels."""

    width = 320
    top = 8
    bottom = 196

    def __init__(
        self,
        title: str,
        x_title: str,
        y_title: str,
        lines: list[Line],
        integer_x: bool = False,
        x_names: Sequence[str] = (),
    ) -> None:
        """With `x_names`, such as dates, each x is a position in that list."""
        self.title = title
        self.x_title = x_title
        self.y_title = y_title
        self.lines = lines
        points = [point for line in lines for point in line.points]
        x_values = [x for x, _ in points]
        self.y = Scale((y for _, y in points), self.bottom, self.top)
        # The margins make room for the labels, which do not depend on the pixels.
        x_label_width = Scale(x_values, 0, 1, integer_x).label_width()
        if x_names:
            x_label_width = _CHARACTER_PIXELS * max(map(len, x_names))
        self.left = max(56, 24 + self.y.label_width(), x_label_width // 2 + 1)
        self.right = self.width - max(12, x_label_width // 2 + 1)
        self.x: Callable[[float], float]
        if x_names:  # they fill the axis, and a single one is in its middle
            tick_spacing = (self.right - self.left) / max(len(x_names) - 1, 1)
            start = self.left + (tick_spacing / 2 if len(x_names) == 1 else 0)
            self.x = lambda position: round(start + position * tick_spacing, 1)
            x_ticks = [
                Tick(name, self.x(position)) for position, name in enumerate(x_names) if name
            ]
        else:
            self.x = scale = Scale(x_values, self.left, self.right, integer_x)
            x_ticks = scale.ticks
            tick_spacing = (self.right - self.left) / (len(x_ticks) - 1)
        ticks_per_label = math.ceil((x_label_width + 4) / tick_spacing)
        # Of names, the newest is the one that must be shown.
        self.labelled_x_ticks = x_ticks[:: -ticks_per_label if x_names else ticks_per_label]

    def pixels(self, line: Line) -> list[tuple[float, float]]:
        return [(self.x(x), self.y(y)) for x, y in line.points]


def estimate_lines(estimates: Sequence[Estimate], label: str) -> tuple[Line, Line]:
    """Returns the band of the intervals and the line of the values, at the positions 0, 1, 2…"""
    lower_edge = [(position, estimate.low) for position, estimate in enumerate(estimates)]
    upper_edge = [(position, estimate.high) for position, estimate in enumerate(estimates)]
    values = [(position, estimate.value) for position, estimate in enumerate(estimates)]
    band = Line("95% interval", "band", lower_edge + upper_edge[::-1])
    return band, Line(label, "candidate", values)


def column_outline(edges: Sequence[float], heights: Sequence[float]) -> list[tuple[float, float]]:
    """Returns the points around columns that stand side by side, each between two edges."""
    tops = [
        (edge, height)
        for pair, height in zip(pairwise(edges), heights, strict=True)
        for edge in pair
    ]
    return [(edges[0], 0), *tops, (edges[-1], 0)]


def metric_heading(metric: Metric) -> str:
    return f"{metric.title} ({'lower' if metric.lower_is_better else 'higher'} is better)"


def _tick_step(low: float, high: float) -> float:
    """Returns 1, 2 or 5 times a power of ten, so that about five steps cover the range."""
    rough_step = max((high - low) / 5, abs(high) * 1e-9) or 1
    power_of_ten = 10 ** math.floor(math.log10(rough_step))
    round_steps = [power_of_ten * factor for factor in (1, 2, 5, 10)]
    return min(step for step in round_steps if step >= rough_step * 0.999)


def _tick_labels(values: list[float]) -> list[str]:
    """Formats the ticks' values, writing 1.2M for 1,200,000 where that is shorter."""
    plain = [f"{value:,.10g}" for value in values]
    largest = max(map(abs, values))
    if largest < 1e4:
        return plain
    suffix = next(suffix for suffix, unit in _SUFFIXES.items() if largest >= unit)
    short = [f"{value / _SUFFIXES[suffix]:.10g}{suffix}" if value else "0" for value in values]
    return short if max(map(len, short)) < max(map(len, plain)) else plain
