"""The figures of a sweep. Lengths are in points, and a source has one colour in all of them."""

import colorsys
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, product

import numpy as np

from fastcdfg.evaluation.metrics import roc
from fastcdfg.evaluation.result_rows import Row
from fastcdfg.support.vector import INK, Point, VectorDrawing, text_width
from fastcdfg.sweeps.analysis import CHANCE
from fastcdfg.sweeps.summary import Summary

MAX_MAPS, MAX_METHODS, MAX_CURVES, MAX_METHODS_BY_FRAMES = 6, 24, 7, 2

_PAGE_WIDTH = 1150  # the report's column
_ROW, _TITLE, _GUTTER = 17, 30, 22
_TITLE_SIZE = 12
_PLOT = 190  # the side of a plot's frame
_MAX_NAME_LENGTH = 24  # characters
_CURVE_POINTS = 80
_GREY, _GRID, _FAILED = "#556070", "#dde2e8", "#a33000"
_BLUE, _ORANGE = (0, 114, 178), (213, 94, 0)
# Okabe and Ito's colours and then Paul Tol's, which colour-blind readers can tell apart.
_COLOURS = "0072b2 e69f00 009e73 cc79a7 56b4e9 d55e00 332288 999933 882255 44aa99 aa4499 117733".split()  # noqa: SIM905


def source_colour(place: int) -> str:
    if place < len(_COLOURS):
        return f"#{_COLOURS[place]}"
    # Steps of the golden ratio round the hues never repeat.
    channels = colorsys.hls_to_rgb(place * 0.618034 % 1, (0.35, 0.68)[place % 2], 0.85)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def add_footnote(drawing: VectorDrawing, text: str, *, is_caution: bool = False) -> VectorDrawing:
    """Add a line below a finished figure."""
    drawing.origin = 2, drawing.height
    drawing.text(0, _ROW / 2, text, colour=_FAILED if is_caution else _GREY)
    drawing.width, drawing.height = max(drawing.width, text_width(text) + 4), drawing.height + _ROW
    return drawing


def _short(name: str, longest: int = _MAX_NAME_LENGTH) -> str:
    """Names often differ only at one end, so the middle goes."""
    return name if len(name) <= longest else f"{name[: longest // 2]}…{name[1 - longest // 2 :]}"


def _tint(colour: tuple[int, int, int], strength: float) -> str:
    """Light enough, at full strength, for dark figures to stand on."""
    return "#" + bytes(round(255 + 0.62 * min(strength, 1) * (channel - 255)) for channel in colour).hex()


def _panels(
    drawing: VectorDrawing, titles: Sequence[str], size: Point, top: float = 0, group: int = 0
) -> Iterator[int]:
    """Size the drawing for panels in even rows, and move its origin to each in turn, below its title.

    With `group`, every so many panels start a new row.
    """
    group = group or len(titles)
    width = max(size[0], *(text_width(title, _TITLE_SIZE) for title in titles)) + _GUTTER
    rows = math.ceil(group / max(1, int((_PAGE_WIDTH + _GUTTER) // width)))
    columns, height = math.ceil(group / rows), size[1] + _TITLE + _GUTTER / 2
    drawing.width, drawing.height = (
        max(drawing.width, columns * width),
        top + len(titles) // group * rows * height,
    )
    for place, title in enumerate(titles):
        row, column = divmod(place % group, columns)
        drawing.origin = column * width + 2, top + (place // group * rows + row) * height + _TITLE
        drawing.text(0, -_TITLE / 2, title, size=_TITLE_SIZE)
        yield place


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    ticks: Sequence[float]
    label: str
    is_logarithmic: bool = False

    @classmethod
    def of_auc(cls, values: Sequence[float | None]) -> "_Axis":
        known = [value for value in values if value is not None] or [CHANCE, 100]
        step = next((s for s in (0.5, 1, 2, 5, 10) if max(known) - min(known) <= 4 * s), 25)
        high = min(100, step * math.ceil(max(known) / step))
        low = max(0, min(step * math.floor(min(known) / step), high - step))
        high = max(high, low + step)
        return cls(low, high, np.arange(low, high + step / 2, step).tolist(), "AUC (%)")

    def share(self, value: float) -> float:
        scale = math.log if self.is_logarithmic else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def draw_across(self, drawing: VectorDrawing, left: float, width: float, height: float) -> None:
        for tick in self.ticks:
            x = left + width * self.share(tick)
            drawing.line([(x, 0), (x, height)], _GRID, 0.7)
            drawing.text(x, height + 9, f"{tick:,g}", "middle", colour=_GREY, size=10)
        drawing.text(left + width / 2, height + 24, self.label, "middle", colour=_GREY, size=10)


def _draw_axes(drawing: VectorDrawing, across: _Axis, up: _Axis) -> Callable[[float, float], Point]:
    """A square plot, and the function from values to places in it."""
    left = 42
    across.draw_across(drawing, left, _PLOT, _PLOT)
    for tick in up.ticks:
        y = _PLOT * (1 - up.share(tick))
        drawing.line([(left, y), (left + _PLOT, y)], _GRID, 0.7)
        drawing.text(left - 4, y, f"{tick:g}", "end", colour=_GREY, size=10)
    drawing.text(5, _PLOT / 2, up.label, "middle", colour=_GREY, size=10, angle=90)
    return lambda x, y: (left + _PLOT * across.share(x), _PLOT * (1 - up.share(y)))


class SweepFigures:
    def __init__(self, summary: Summary) -> None:
        self._summary, self._domains = summary, summary.domains
        self._colours = {name: source_colour(place) for place, name in enumerate(summary.domains)}
        self._names_width = max(text_width(_short(name)) for name in summary.domains) + 18

    def _name_source(self, drawing: VectorDrawing, y: float, source: str) -> None:
        drawing.dot(4, y, self._colours[source])
        drawing.text(12, y, _short(source))

    def auc_maps(self) -> VectorDrawing:
        def shade(auc: float) -> str:
            return _tint(_BLUE if auc > CHANCE else _ORANGE, (abs(auc - CHANCE) / CHANCE) ** 1.5)

        drawing = self._maps("AUC by source and target", "auc", shade)
        return add_footnote(drawing, "AUC (%). Rows are sources, and columns are targets.")

    def gap_maps(self) -> VectorDrawing:
        drawing = self._maps(
            "G_part by source and target", "g_part_auc", lambda gap: _tint(_ORANGE, gap / CHANCE)
        )
        return add_footnote(drawing, "G_part (points of AUC). Rows are sources, and columns are targets.")

    def _maps(self, title: str, measure: str, shade: Callable[[float], str]) -> VectorDrawing:
        methods, count = self._summary.methods[:MAX_MAPS], len(self._domains)
        width, height, left = 36, 22, self._names_width
        # The targets' names lean at 45 degrees, so they need room above and to the right.
        top = 0.71 * (left - 18) + 10
        overhang = max(
            0.71 * text_width(_short(name)) - (place + 0.5) * width
            for place, name in enumerate(self._domains[::-1])
        )
        drawing = VectorDrawing(title)
        for place in _panels(
            drawing, methods, (left + count * width + max(0, overhang), top + count * height)
        ):
            for index, name in enumerate(self._domains):
                self._name_source(drawing, top + (index + 0.5) * height, name)
                drawing.text(left + (index + 0.4) * width, top - 6, _short(name), angle=45)
            for (row, source), (column, target) in product(enumerate(self._domains), repeat=2):
                cell = self._summary.cell(methods[place], source, target)
                x, y, value = left + column * width, top + row * height, cell.get(measure)
                drawing.rectangle(x, y, width - 1, height - 1, "#f2f5f8" if value is None else shade(value))
                middle = x + (width - 1) / 2, y + (height - 1) / 2
                if cell["error"]:
                    drawing.text(*middle, "failed", "middle", colour=_FAILED, size=10)
                else:
                    drawing.text(*middle, "–" if value is None else f"{value:.1f}", "middle", size=10)
                if source == target:
                    right, bottom = x + width - 1, y + height - 1
                    drawing.line([(x, y), (right, y), (right, bottom), (x, bottom), (x, y)], INK, 0.8)
        return drawing

    def methods(self) -> VectorDrawing:
        summary, methods = self._summary, self._summary.methods[:MAX_METHODS]
        titles = ["With another camera as the source", "With the target as its own source"]
        means = [list(map(mean, methods)) for mean in (summary.mean_across, summary.mean_own)]
        axis, left = _Axis.of_auc(means[0] + means[1]), max(map(text_width, methods)) + 12
        drawing, height = VectorDrawing("Mean AUC of each method"), len(methods) * _ROW
        for place in _panels(drawing, titles, (left + _PLOT + 85, height + 30)):
            axis.draw_across(drawing, left, _PLOT, height)
            for row, (method, mean) in enumerate(zip(methods, means[place], strict=True)):
                y = (row + 0.5) * _ROW
                drawing.text(0, y, method)
                if mean is None:
                    drawing.text(left + _PLOT + 10, y, "cells failed", colour=_FAILED)
                else:
                    drawing.dot(left + _PLOT * axis.share(mean), y, INK)
                    drawing.text(left + _PLOT + 10, y, f"{mean:.1f}")
        return drawing

    def _by_auc(self, target: str) -> list[Row]:
        cells = [self._summary.cell(self._summary.methods[0], source, target) for source in self._domains]
        return sorted(cells, key=lambda cell: -(cell["auc"] or 0))

    def sources(self) -> VectorDrawing:
        drawing, left, width = VectorDrawing("Each target's AUC by source"), self._names_width + 6, 140
        height = len(self._domains) * _ROW
        for place in _panels(
            drawing, [f"On {name}" for name in self._domains], (left + width + 10, height + 30)
        ):
            cells = self._by_auc(self._domains[place])
            axis = _Axis.of_auc([cell[name] for cell in cells for name in ("auc", "auc_low", "auc_high")])
            axis.draw_across(drawing, left, width, height)
            for row, cell in enumerate(cells):
                y, colour = (row + 0.5) * _ROW, self._colours[cell["source"]]
                self._name_source(drawing, y, cell["source"])
                if cell["error"]:
                    drawing.text(left + 4, y, "failed", colour=_FAILED)
                    continue
                low, middle, high = (
                    left + width * axis.share(cell[n]) for n in ("auc_low", "auc", "auc_high")
                )
                drawing.line([(low, y), (high, y)], colour, 1.6)
                drawing.dot(middle, y, colour)
        return drawing

    def roc_curves(self, labels: Mapping[str, np.ndarray]) -> VectorDrawing:
        drawing, count = VectorDrawing("ROC curves"), min(MAX_CURVES, len(self._domains))
        axes = [_Axis(0, 100, range(0, 101, 25), f"{kind}-positive rate (%)") for kind in ("false", "true")]
        size = 42 + max(_PLOT + 10, self._names_width + 40), _PLOT + 36 + count * _ROW
        for place in _panels(drawing, [f"On {name}" for name in self._domains], size):
            target = self._domains[place]
            cells, at = self._by_auc(target), _draw_axes(drawing, *axes)
            cells = [
                cell
                for n, cell in enumerate(cells)
                if n < count - 1 or cell["source"] == target or count == len(cells)
            ]
            drawing.line([at(0, 0), at(100, 100)], _GRID)
            for row, cell in reversed(list(enumerate(cells))):
                y, colour = _PLOT + 42 + row * _ROW, self._colours[cell["source"]]
                drawing.dot(46, y, colour)
                drawing.text(54, y, _short(cell["source"]))
                drawing.text(size[0] - 10, y, "failed" if cell["error"] else f"{cell['auc']:.1f}", "end")
                if (scores := self._summary.sweep.scores[cell["index"]]) is not None:
                    curve, along = roc(labels[target], scores), np.linspace(0, 2, _CURVE_POINTS)
                    xs, ys = (100 * np.interp(along, curve[0] + curve[1], rate) for rate in curve)
                    drawing.line(map(at, xs.tolist(), ys.tolist()), colour, 1.3)
        return add_footnote(drawing, "Each curve is one source's model, listed with its AUC (%).")

    def target_frames(self) -> VectorDrawing:
        drawing = VectorDrawing("AUC by the amount of the target's video")
        panels = list(product(self._summary.methods_by_frames[:MAX_METHODS_BY_FRAMES], self._domains))
        titles = [f"{_short(target)}: {method}" for method, target in panels]
        for place in _panels(
            drawing, titles, (_PLOT + 60, _PLOT + 30), self._draw_legend(drawing), len(self._domains)
        ):
            method, target = panels[place]
            # The curve with no source is drawn last, to lie on top.
            curves = {
                s: self._summary.curve(method, s, target) for s in sorted(self._domains, key=target.__eq__)
            }
            frames = list(curves[target])
            across = _Axis(
                frames[0] / 1.15, frames[-1] * 1.15, _spread(frames), "the target's training frames", True
            )
            at = _draw_axes(drawing, across, _Axis.of_auc([v for c in curves.values() for v in c.values()]))
            for source, curve in curves.items():
                colour, width = (INK, 2.4) if source == target else (self._colours[source], 1.2)
                for is_known, part in groupby(curve.items(), lambda point: point[1] is not None):
                    points = [at(count, auc or 0) for count, auc in part if is_known]
                    drawing.line(points, colour, width)
                    for point in points:
                        drawing.dot(*point, colour, width + 0.8)
            if failed := sum(auc is None for curve in curves.values() for auc in curve.values()):
                drawing.text(_PLOT + 38, _PLOT - 9, f"{failed} failed", "end", colour=_FAILED)
        return drawing

    def _draw_legend(self, drawing: VectorDrawing) -> float:
        """A key to the sources' colours at the top. The result is its height."""
        entries = [("no source", INK), *(self._colours.items() if len(self._domains) > 1 else [])]
        x, y = 2.0, _ROW / 2
        for name, colour in entries:
            width = text_width(_short(name)) + 38
            x, y = (2, y + _ROW) if x + width > _PAGE_WIDTH - _PLOT else (x, y)
            drawing.line([(x, y), (x + 16, y)], colour, 2.4)
            drawing.text(x + 21, y, _short(name))
            x += width
            drawing.width = max(drawing.width, x)
        return y + _ROW


def _spread(frames: Sequence[int]) -> list[int]:
    """Those of the frame counts whose labels fit beside one another, from the last back."""
    kept, least_ratio = [frames[-1]], (frames[-1] / frames[0]) ** 0.2
    for count in frames[-2::-1]:
        if kept[-1] / count >= least_ratio:
            kept.append(count)
    return kept
