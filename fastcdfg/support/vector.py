"""Plain vector drawings, written as SVG and as PDF. Importing matplotlib takes longer than a cached sweep."""

from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple

from markupsafe import Markup, escape
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas

from fastcdfg.support.files import atomic_path

INK = "#1c2430"
TEXT_SIZE = 11.0  # points

Point = tuple[float, float]
Anchor = Literal["start", "middle", "end"]
_ANCHOR_SHARES = {"start": 0.0, "middle": 0.5, "end": 1.0}  # of a text's width, before its anchor
_BASELINE = 0.35  # of the text's size, from the middle of a digit down to the baseline


class _Rectangle(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    colour: str
    radius: float


class _Polyline(NamedTuple):
    points: list[Point]
    colour: str
    width: float


class _Label(NamedTuple):
    x: float
    y: float
    text: str
    colour: str
    size: float
    anchor: Anchor
    angle: float


class VectorDrawing:
    """Shapes in points, with y downwards from `origin`. Its owner sets the size, and moves the origin."""

    def __init__(self, title: str) -> None:
        self.title, self.width, self.height = title, 0.0, 0.0
        self.origin: Point = (0, 0)
        self._shapes: list[_Rectangle | _Polyline | _Label] = []

    def rectangle(
        self, x: float, y: float, width: float, height: float, colour: str, radius: float = 0
    ) -> None:
        self._shapes.append(_Rectangle(*self._placed(x, y), width, height, colour, radius))

    def dot(self, x: float, y: float, colour: str, radius: float = 3.5) -> None:
        self.rectangle(x - radius, y - radius, 2 * radius, 2 * radius, colour, radius)

    def line(self, points: Iterable[Point], colour: str, width: float = 1) -> None:
        self._shapes.append(_Polyline([self._placed(*point) for point in points], colour, width))

    def text(
        self,
        x: float,
        y: float,
        text: str,
        anchor: Anchor = "start",
        *,
        colour: str = INK,
        size: float = TEXT_SIZE,
        angle: float = 0,
    ) -> None:
        """`y` is the middle of the line, and `angle` turns it anticlockwise about its anchor, in degrees."""
        printable = "".join(character if character.isprintable() else "?" for character in text)
        self._shapes.append(_Label(*self._placed(x, y), printable, colour, size, anchor, angle))

    def _placed(self, x: float, y: float) -> Point:
        return round(float(x + self.origin[0]), 1), round(float(y + self.origin[1]), 1)

    def svg(self) -> Markup:
        width, height = round(self.width), round(self.height)
        size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        return Markup(
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img" aria-label="{escape(self.title)}" '
            'font-family="DejaVu Sans, Verdana, sans-serif" stroke-linejoin="round">\n'
            + "\n".join(map(_element, self._shapes))
            + "\n</svg>\n"
        )

    def write_pdf(self, path: Path) -> None:
        with atomic_path(path) as scratch:
            # Otherwise the file would also name Helvetica, which is not embedded.
            options: Any = {"invariant": True, "initialFontName": _font()}
            page = Canvas(str(scratch), (self.width, self.height), **options)
            page.setTitle(self.title)
            page.setLineJoin(1)
            for shape in self._shapes:
                self._paint(page, shape)
            page.save()

    def _paint(self, page: Canvas, shape: _Rectangle | _Polyline | _Label) -> None:
        colour = [channel / 255 for channel in bytes.fromhex(shape.colour[1:])]
        if isinstance(shape, _Polyline):
            path = page.beginPath()
            for place, (x, y) in enumerate(shape.points):
                (path.lineTo if place else path.moveTo)(x, self.height - y)
            page.setStrokeColorRGB(*colour)
            page.setLineWidth(shape.width)
            page.drawPath(path)
            return
        page.setFillColorRGB(*colour)
        if isinstance(shape, _Rectangle):
            box = shape.x, self.height - shape.y - shape.height, shape.width, shape.height
            if shape.radius:
                page.roundRect(*box, shape.radius, stroke=0, fill=1)
            else:
                page.rect(*box, stroke=0, fill=1)
            return
        page.saveState()
        page.translate(shape.x, self.height - shape.y)
        if shape.angle:
            page.rotate(shape.angle)
        page.setFont(_font(), shape.size)
        start = -_ANCHOR_SHARES[shape.anchor] * text_width(shape.text, shape.size)
        page.drawString(start, -_BASELINE * shape.size, shape.text)
        page.restoreState()


def _element(shape: _Rectangle | _Polyline | _Label) -> str:
    if isinstance(shape, _Polyline):
        points = " ".join(f"{x},{y}" for x, y in shape.points)
        return (
            f'<polyline points="{points}" fill="none" stroke="{shape.colour}" stroke-width="{shape.width}"/>'
        )
    if isinstance(shape, _Rectangle):
        size = f'width="{shape.width:g}" height="{shape.height:g}" rx="{shape.radius:g}"'
        return f'<rect x="{shape.x}" y="{shape.y}" {size} fill="{shape.colour}"/>'
    turn = f' transform="rotate({-shape.angle} {shape.x} {shape.y})"' if shape.angle else ""
    return (
        f'<text x="{shape.x}" y="{shape.y + _BASELINE * shape.size:.1f}" font-size="{shape.size:g}" '
        f'text-anchor="{shape.anchor}" fill="{shape.colour}"{turn}>{escape(shape.text)}</text>'
    )


@cache
def _font() -> str:
    """DejaVu Sans, which matplotlib ships. It has many alphabets, and journals ask for embedded fonts."""
    package = find_spec("matplotlib")
    assert package and package.origin
    pdfmetrics.registerFont(
        TTFont("DejaVuSans", Path(package.origin).with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf")
    )
    return "DejaVuSans"


def text_width(text: str, size: float = TEXT_SIZE) -> float:
    return float(pdfmetrics.stringWidth(text, _font(), size))
