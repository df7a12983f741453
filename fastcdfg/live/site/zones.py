"""A camera's restricted zones, from its config and its page. Tracking is imported only if it has any."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import shapely
import shapely.ops

from fastcdfg.geometry import read_json, read_zones
from fastcdfg.live.site.adjustments import Adjustments, in_pixels
from fastcdfg.live.site.config import naming_key
from fastcdfg.live.site.services import TREE_FILE, Services
from fastcdfg.video.frame import Shape

if TYPE_CHECKING:
    from fastcdfg.live.site.tracking import ZoneWatcher


class CameraZones:
    def __init__(self, name: str, services: Services, *, has_drawn_zones: bool) -> None:
        self._name, self._services, path = name, services, services.config.cameras[name].zones
        with naming_key("cameras", name, "zones"):
            self._file = ZoneFile(path) if path else None
        self.fixed: list[Any] = []  # the config's polygons, in the pixels of the latest frame
        self.watcher: ZoneWatcher | None = None
        self.resets = 0  # the times that the tracks were forgotten
        self._applied: tuple[object, ...] = ()
        if path or has_drawn_zones:
            from fastcdfg.live.site.tracking import prepare_tracking

            prepare_tracking(services.camera_folder(name))

    def apply(self, adjustments: Adjustments, shape: Shape, end_events: Callable[[], None]) -> None:
        """On the camera's thread. `end_events` is called before the watcher is replaced."""
        self.fixed = self._file.polygons(shape) if self._file else []
        if lie_outside(self.fixed, shape):
            text = f"a zone lies outside the picture of {shape[1]} × {shape[0]}; draw it on this stream"
            self._services.writer.warn(self._name, text)
        zones = self.fixed + in_pixels(adjustments.zones, shape)
        if self._applied != (wanted := (zones, shape, self.resets)):
            end_events()
            self.watcher, self._applied = self._new_watcher(zones, shape) if zones else None, wanted
        if self.watcher:
            self.watcher.ignore(in_pixels(adjustments.ignored, shape))

    def _new_watcher(self, zones: list[Any], shape: Shape) -> "ZoneWatcher":
        from fastcdfg.live.site.tracking import ZoneWatcher

        database = self._services.database
        if self.watcher:
            self._services.writer.flush()  # The new watcher numbers its tracks on from the stored ones.
        # Tracks are kept in pixels, so those of another resolution would teach the tree wrong paths.
        if (stored := database.setting(self._name, "track_shape")) != list(shape):
            if stored:
                self._delete_tracks()
            database.write_when_possible(database.to_set(self._name, "track_shape", shape))
        return ZoneWatcher(self._name, self._services, zones)

    def forget_tracks(self) -> None:
        """Any thread may call it. The watcher is replaced at the next frame."""
        self._services.writer.flush()
        self._delete_tracks()
        self.resets += 1

    def _delete_tracks(self) -> None:
        database = self._services.database
        (self._services.camera_folder(self._name) / TREE_FILE).unlink(missing_ok=True)
        database.write_when_possible(
            ("DELETE FROM tracks WHERE camera = ?", (self._name,)), database.to_set(self._name, "tree", None)
        )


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
