"""The restricted zones that a camera's config names, in the pixels of its stream."""

from pathlib import Path
from typing import Any

import shapely
import shapely.ops

from fastcdfg.geometry import read_json, read_zones
from fastcdfg.video.frame import Shape


class ZoneFile:
    """It is read and checked at the start, and scaled once the size of the picture is known."""

    def __init__(self, path: Path) -> None:
        read_zones(path)
        self._content = read_json(path)

    def polygons(self, shape: Shape) -> list[Any]:
        """Lists of corners. Those cannot hold a hole, so a zone is cut through each of its holes."""
        remaining, pieces = list(shapely.get_parts(read_zones(self._content, shape[::-1]))), []
        while remaining:
            polygon = remaining.pop(0)
            if polygon.interiors:
                x = shapely.Polygon(polygon.interiors[0]).representative_point().x
                _, top, _, bottom = polygon.bounds
                remaining += shapely.ops.split(
                    polygon, shapely.LineString([(x, top - 1), (x, bottom + 1)])
                ).geoms
            else:
                pieces.append(shapely.get_coordinates(polygon)[:-1].tolist())
        return pieces


def lie_outside(polygons: list[Any], shape: Shape) -> bool:
    """Whether any polygon is mostly outside the picture, as one that was drawn on a larger stream may be."""
    picture = shapely.box(0, 0, shape[1], shape[0])
    return any(2 * (each & picture).area < each.area for each in map(shapely.Polygon, polygons))
