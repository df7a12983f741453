"""Restricted zones, from supervision JSON, LabelMe, GeoJSON or lists of corners."""

import base64
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import shapely

from fastcdfg.errors import InputError
from fastcdfg.support.checks import MAX_MAGNITUDE
from fastcdfg.support.files import StrPath
from fastcdfg.support.redaction import refuse_address

MAX_JSON_BYTES = 256 << 20
MAX_CORNERS = 100_000
MAX_SHARE = 1.5  # coordinates up to this run from 0 to 1 over the picture, as boxes may overhang its edge
EXACT_CORNERS = 1_000  # a longer outline is thinned before tracks are tested against each of its edges
THINNING = 1e-4  # of the zone's diagonal: how far the thinned outline may stray, far less than a pixel

Zone: TypeAlias = shapely.Geometry
Size: TypeAlias = tuple[float, float]  # a picture's width and height

log = logging.getLogger("fastcdfg")


class ZonePart(NamedTuple):
    """One file's zones. `drawn_on` is the size of the picture that the file names."""

    source: str
    area: Zone
    drawn_on: Size | None


def read_json(path: StrPath) -> Any:
    refuse_address(path)
    if Path(path).stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_JSON_BYTES >> 20} MiB")
    try:
        return json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error})") from error


def _mask_outlines(shape: Mapping[str, Any], corner: np.ndarray) -> Zone:
    import cv2

    try:
        mask = cv2.imdecode(np.frombuffer(base64.b64decode(shape["mask"]), np.uint8), cv2.IMREAD_GRAYSCALE)
        outlines, _ = cv2.findContours(np.asarray(mask, np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    except cv2.error as error:
        raise ValueError("a mask is not a PNG image") from error
    return shapely.MultiPolygon([shapely.Polygon(o[:, 0] + corner) for o in outlines if len(o) > 2])


def _labelme_shape(shape: Mapping[str, Any]) -> Zone:
    kind, points = shape.get("shape_type") or "polygon", np.array(shape["points"], float)
    if kind == "rectangle":
        return shapely.MultiPoint(points).envelope
    if kind == "circle":
        return shapely.Point(points[0]).buffer(np.linalg.norm(points[1] - points[0]), quad_segs=32)
    if kind == "mask":
        return _mask_outlines(shape, points[0])
    return (
        shapely.Polygon(points) if kind in ("polygon", "oriented_rectangle") else shapely.MultiPoint(points)
    )


def _shapes(zones: Any) -> list[Zone]:
    if isinstance(zones, str | os.PathLike):
        raise TypeError("a corner is text")
    if isinstance(zones, shapely.Geometry):
        return list(zones.geoms) if zones.geom_type == "GeometryCollection" else [zones]
    if isinstance(zones, Mapping):
        if "shapes" in zones:
            return [_labelme_shape(shape) for shape in zones["shapes"]]
        if "type" in zones and "polygons" not in zones:
            return _shapes(shapely.from_geojson(json.dumps(zones)))
        return _shapes(zones["polygons"])
    first = zones[0] if len(zones) else None
    if isinstance(first, list | tuple | np.ndarray) and len(first) and np.isscalar(first[0]):
        if len(zones) < 3:
            raise ValueError("a polygon needs three corners")
        return [shapely.Polygon(np.array(zones, float))]
    return [shape for zone in zones for shape in _shapes(zone)]


def _picture_size(zones: Any) -> Size | None:
    if not isinstance(zones, Mapping):
        return None
    size = zones.get("imageWidth", 0), zones.get("imageHeight", 0)
    return size if all(type(side) in (int, float) and 0 < side <= MAX_MAGNITUDE for side in size) else None


def _read_part(zones: Any, frame_size: Size | None) -> ZonePart:
    source = "zones"
    if isinstance(zones, str | os.PathLike):
        source, zones = os.fspath(zones), read_json(zones)
    try:
        with np.errstate(invalid="ignore"):
            shapes = _shapes(zones)
        corners = shapely.get_coordinates(shapes)
        if len(corners) > MAX_CORNERS or not (np.abs(corners) <= MAX_MAGNITUDE).all():
            raise ValueError(f"corners must be finite, and at most {MAX_CORNERS:,}")
        areas = [shapely.make_valid(shape, method="structure", keep_collapsed=False) for shape in shapes]
        areas = [area for area in areas if area.area > 0]
        union = shapely.union_all(areas).buffer(0)
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        shapely.errors.ShapelyError,
    ) as error:
        cause = f"no {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"{source}: not zones in supervision, LabelMe or GeoJSON form ({cause})") from error
    if not areas:
        raise InputError(f"{source}: no shape encloses an area; draw a polygon, a rectangle or a circle")
    if len(areas) < len(shapes):
        log.warning(
            "warning: %s: %d shapes enclose no area and are left out", source, len(shapes) - len(areas)
        )
    drawn_on = _picture_size(zones)
    own_size = (1, 1) if np.abs(union.bounds).max() <= MAX_SHARE else drawn_on
    if own_size and frame_size:
        union = shapely.transform(union, lambda corners: corners * np.divide(frame_size, own_size))
    return ZonePart(source, union, drawn_on)


def read_zones(zones: Any, frame_size: Size | None = None) -> Zone:
    """One area from a file, parsed JSON, Shapely shapes or lists of corners; or from a list of files.

    Zones that run from 0 to 1, or name the picture that they were drawn on, are scaled to `frame_size`.
    """
    return shapely.union_all([part.area for part in read_zone_parts(zones, frame_size)])


def read_zone_parts(zones: Any, frame_size: Size | None) -> list[ZonePart]:
    is_files = (
        isinstance(zones, list | tuple) and zones and all(isinstance(z, str | os.PathLike) for z in zones)
    )
    return [_read_part(each, frame_size) for each in (zones if is_files else [zones])]


def zone_edges(zone: Zone | None) -> np.ndarray:
    """`(edges, 4)`: the x and y of both ends of each edge of the zone's outlines and holes."""
    if zone is None:
        return np.zeros((0, 4))
    if shapely.get_num_coordinates(zone) > EXACT_CORNERS:
        left, top, right, bottom = zone.bounds
        zone = zone.simplify(THINNING * np.hypot(right - left, bottom - top))
    corners, rings = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(zone)), return_index=True)
    return np.hstack([corners[:-1], corners[1:]])[rings[:-1] == rings[1:]]


def inside(zone: Zone | None, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Which points lie in the zone or on its edge."""
    if zone is None:
        return np.zeros(len(x), bool)
    left, top, right, bottom = zone.bounds
    result = (x >= left) & (x <= right) & (y >= top) & (y <= bottom)
    if not zone.equals(zone.envelope):
        near = np.flatnonzero(result)
        shapely.prepare(zone)
        result[near] = shapely.intersects_xy(zone, x[near], y[near])
    return result
