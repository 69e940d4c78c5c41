"""Where things go in the report's SVG. A plotting library would take longer to import than a
reused run takes in all."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..evaluation.results import Estimate


class Line(NamedTuple):
    label: str
    style: str
    points: Sequence[tuple[float, float]]


class Scale:
    """From values to pixels, between round numbers."""

    def __init__(
        self, values: Iterable[float], start: float, end: float, whole: bool = False
    ) -> None:
        low, *_, high = sorted([*values] * 2)
        rough = max((high - low) / 5, abs(high) * 1e-9) or 1
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough * 0.999)
        step = max(step, 1) if whole else step
        first = math.floor(low / step + 1e-9)
        last = max(math.ceil(high / step - 1e-9), first + 1)
        self._low, self._start = first * step, start
        self._pixels = (end - start) / ((last - first) * step)
        self.ticks = [(f"{n * step:.10g}", self(n * step)) for n in range(first, last + 1)]

    def __call__(self, value: float) -> float:
        return round(self._start + (value - self._low) * self._pixels, 1)


class Chart:
    left, right, top, bottom = 56, 308, 8, 196

    def __init__(
        self, title: str, across: str, up: str, lines: list[Line], whole_x: bool = False
    ) -> None:
        self.title, self.across, self.up, self.lines = title, across, up, lines
        points = [point for line in lines for point in line.points]
        self.x = Scale((x for x, _ in points), self.left, self.right, whole_x)
        self.y = Scale((y for _, y in points), self.bottom, self.top)

    def pixels(self, line: Line) -> list[tuple[float, float]]:
        return [(self.x(x), self.y(y)) for x, y in line.points]


class Spans(Scale):
    """One scale for a column of intervals, with zero on it."""

    width = 160

    def __init__(self, estimates: Iterable[Estimate]) -> None:
        ends = [end for estimate in estimates for end in (estimate.low, estimate.high)]
        super().__init__([0, *ends], 5, self.width - 5)
