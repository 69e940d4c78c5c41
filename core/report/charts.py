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


def _tick_labels(ticks: list[float]) -> list[str]:
    """Writes 1.2M for 1,200,000, where that is shorter."""
    plain = [f"{tick:,.10g}" for tick in ticks]
    largest = max(map(abs, ticks))
    for unit, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if largest >= max(unit, 1e4):
            short = [f"{tick / unit:.10g}{suffix}" if tick else "0" for tick in ticks]
            return short if max(map(len, short)) < max(map(len, plain)) else plain
    return plain


def _label_width(scale: "Scale") -> int:
    """The most pixels that a tick's label can take, in a wide font."""
    return 7 * max(len(label) for label, _ in scale.ticks)


class Scale:
    """From values to pixels, between round numbers."""

    def __init__(
        self, values: Iterable[float], start: float, end: float, whole: bool = False
    ) -> None:
        low, *_, high = sorted([*values] * 2)
        if low == high and not whole:  # a flat line has no range of its own
            low, high = min(low, 0), max(high, 0)
        rough = max((high - low) / 5, abs(high) * 1e-9) or 1
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough * 0.999)
        step = max(step, 1) if whole else step
        first = math.floor(low / step + 1e-9)
        last = max(math.ceil(high / step - 1e-9), first + 1)
        self._low, self._start = first * step, start
        self._pixels = (end - start) / ((last - first) * step)
        ticks = [n * step for n in range(first, last + 1)]
        self.ticks = list(zip(_tick_labels(ticks), map(self, ticks), strict=True))

    def __call__(self, value: float) -> float:
        return round(self._start + (value - self._low) * self._pixels, 1)


class Chart:
    width, top, bottom = 320, 8, 196

    def __init__(
        self, title: str, across: str, up: str, lines: list[Line], whole_x: bool = False
    ) -> None:
        self.title, self.across, self.up, self.lines = title, across, up, lines
        points = [point for line in lines for point in line.points]
        xs = [x for x, _ in points]
        self.y = Scale((y for _, y in points), self.bottom, self.top)
        # The margins make room for the labels, which do not depend on the pixels.
        x_label_width = _label_width(Scale(xs, 0, 1, whole_x))
        self.left = max(56, 24 + _label_width(self.y))
        self.right = self.width - max(12, x_label_width // 2 + 1)
        self.x = Scale(xs, self.left, self.right, whole_x)
        spacing = (self.right - self.left) / (len(self.x.ticks) - 1)
        self.x_labels = self.x.ticks[:: math.ceil((x_label_width + 4) / spacing)]

    def pixels(self, line: Line) -> list[tuple[float, float]]:
        return [(self.x(x), self.y(y)) for x, y in line.points]


class Spans(Scale):
    """One scale for a column of intervals, with zero on it."""

    width = 160

    def __init__(self, estimates: Iterable[Estimate]) -> None:
        ends = [end for estimate in estimates for end in (estimate.low, estimate.high)]
        super().__init__([0, *ends], 5, self.width - 5)
