"""A camera with zones also follows objects, and learns an N-ary tree from their finished tracks."""

import io
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fastcdfg.datasets.synthetic import CAMERAS, FPS, scene_frames
from fastcdfg.errors import InputError, NewerFormatError
from fastcdfg.events import Event
from fastcdfg.geometry import Zone, inside, read_zones
from fastcdfg.live.site.messages import site_message
from fastcdfg.live.site.recurrence import DAY_SECONDS, MEMORY_DAYS, Recurrence
from fastcdfg.live.site.reporting import CameraFrame
from fastcdfg.live.site.samples import MAX_COMPARED_EVENTS
from fastcdfg.live.site.services import TREE_FILE, Services
from fastcdfg.tracks.classifier import NaryTreeClassifier
from fastcdfg.tracks.objects.analyzer import TrackAnalyzer
from fastcdfg.video import ArrayClip

MIN_TRACKS = 100  # before the first tree; its threshold is a quantile at 3%, which fewer cannot place
MAX_TRACKS = 2000  # the latest, about 10 MB; marked tracks are kept besides

_TRACK = "json_extract(message, '$.track')"
_MARKED = f"SELECT {_TRACK} FROM events WHERE camera = ?1 AND mark IS NOT NULL AND {_TRACK} IS NOT NULL"


@cache
def load_tracking_kernels() -> None:
    """Follow a few generated people, so that no live frame waits for a kernel to load or compile."""
    analyzer = TrackAnalyzer()
    for frame in ArrayClip(scene_frames(CAMERAS[0], 60), fps=FPS).frames():
        analyzer.push(frame)


def prepare_tracking(folder: Path) -> None:
    """Before a camera with zones starts. A damaged tree is left to the next fit, and a newer one refused."""
    load_tracking_kernels()
    try:
        NaryTreeClassifier.load(folder / TREE_FILE, threads=1)
    except NewerFormatError:
        raise
    except (InputError, FileNotFoundError):
        pass


class ZoneWatcher:
    """`zones` is a list of polygons, each a list of corners in the frame's pixels."""

    def __init__(self, name: str, services: Services, zones: list[Any]) -> None:
        self._name, self._services, self.zones = name, services, zones
        self._path = services.camera_folder(name) / TREE_FILE
        database = services.database
        load_tracking_kernels()
        last_ids = (
            database.value("SELECT max(id) FROM tracks WHERE camera = ?", name),
            database.value(f"SELECT max({_TRACK}) FROM events WHERE camera = ?", name),
        )
        first_id = 1 + max(each or 0 for each in last_ids)
        self._analyzer = TrackAnalyzer(zones=zones, on_track=self._keep, name=name, first_id=first_id)
        self.tracks: int = database.value("SELECT count(*) FROM tracks WHERE camera = ?", name)
        self._fitted = database.setting(name, "tree") or {"time": 0, "tracks": 0, "zones": None}
        self._tree: NaryTreeClassifier | None = None
        self._installed: NaryTreeClassifier | None = None
        self._is_fitting = False
        self._ignored_area: Zone | None = None
        self._ignored_events: set[str] = set()
        if self._fitted["zones"] == zones and self._path.is_file():
            self.review()

    @property
    def has_tree(self) -> bool:
        return self._tree is not None

    def push(self, current: CameraFrame) -> list[Event]:
        if self._tree is not self._installed:
            self._analyzer.classifier = self._installed = self._tree
        fitted = self._fitted
        is_due = (
            fitted["zones"] != self.zones
            or self.tracks >= 2 * fitted["tracks"]
            or abs(current.time - fitted["time"]) >= DAY_SECONDS
        )
        if is_due and self.tracks >= MIN_TRACKS and not self._is_fitting:
            self._is_fitting = True
            self._fitted = {"time": current.time, "tracks": self.tracks, "zones": self.zones}
            self._services.fitter.submit(self._fit)
        return self._unless_ignored(self._analyzer.push(current.frame))

    def close(self) -> list[Event]:
        return self._unless_ignored(self._analyzer.close())

    def ignore(self, polygons: list[Any]) -> None:
        self._ignored_area = read_zones(polygons) if polygons else None

    def _unless_ignored(self, events: list[Event]) -> list[Event]:
        """An event that starts in an ignored area is left out, and so is its end."""
        kept = []
        for event in events:
            if event.box and not event.has_ended:
                centre = np.add(event.box[:2], event.box[2:]) / 2
                if inside(self._ignored_area, centre[:1], centre[1:])[0]:
                    self._ignored_events.add(event.id)
            if event.id not in self._ignored_events:
                kept.append(event)
            elif event.has_ended:
                self._ignored_events.remove(event.id)
        return kept

    def review(self) -> None:
        """Teach the marks to a fresh copy of the tree, so that a mark which was undone leaves nothing."""
        self._services.fitter.submit(self._load)

    def _keep(self, rows: pl.DataFrame) -> None:
        self.tracks = min(self.tracks + 1, MAX_TRACKS)
        track = int(rows["id"][0])

        def write() -> None:
            content = rows.write_ipc_stream(None, compression="zstd").getvalue()
            self._services.database.write_when_possible(
                ("REPLACE INTO tracks VALUES (?, ?, ?)", (self._name, track, content)),
                (
                    f"DELETE FROM tracks WHERE camera = ?1 AND id NOT IN ({_MARKED}) AND id <= "
                    "(SELECT id FROM tracks WHERE camera = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
                    (self._name, MAX_TRACKS),
                ),
            )
            if track in self._marks():
                self.review()

        self._services.writer.submit(write)

    def _stored(self, condition: str = "TRUE") -> dict[int, pl.DataFrame]:
        rows = self._services.database.rows(
            f"SELECT * FROM tracks WHERE camera = ?1 AND {condition}", self._name
        )
        return {row["id"]: pl.read_ipc_stream(io.BytesIO(row["rows"])) for row in rows}

    def _marks(self) -> dict[int, str]:
        return {
            event.message["track"]: "abnormal" if event.mark == "real" else "normal"
            for event in reversed(self._services.events.marked(self._name))
            if event.message.get("track") is not None
        }

    def _load(self) -> None:
        if not self._path.is_file():
            return
        tree, tracks = NaryTreeClassifier.load(self._path, threads=1), self._stored(f"id IN ({_MARKED})")
        if marks := {track: mark for track, mark in self._marks().items() if track in tracks}:
            tree.review(pl.concat(tracks.values(), how="diagonal_relaxed"), marks)
        for rows in self._stored("TRUE LIMIT 1").values():  # This loads the tree's kernels.
            tree.stream().push(rows)
        self._tree = tree

    def _fit(self) -> None:
        """An unusual track is left out unless similar ones recur, so that a one-off never becomes a path."""
        services = self._services
        try:
            services.writer.flush()
            since = self._fitted["time"] - MEMORY_DAYS * DAY_SECONDS
            recent = services.events.since(self._name, since, MAX_COMPARED_EVENTS)
            recurrence, tracks = Recurrence(recent, services.events.marked(self._name)), self._stored()
            for event in services.events.of_kind(self._name, "unusual_track", MAX_TRACKS):
                if event.message["track"] in tracks and not recurrence.recurs(event):
                    del tracks[event.message["track"]]
            with tempfile.TemporaryDirectory() as scratch:
                table = Path(scratch, "tracks.csv")
                pl.concat(tracks.values(), how="diagonal_relaxed").write_csv(table)
                services.fitter.fit(in_background=True, tracks=table, zones=self.zones, out=self._path)
            services.database.write_when_possible(services.database.to_set(self._name, "tree", self._fitted))
            self._load()
            services.writer.send(
                site_message("refitted", self._name, "The tree was fitted", tracks=len(tracks))
            )
        except (InputError, OSError) as error:
            if not services.fitter.is_stopped:
                services.writer.warn(self._name, f"no tree could be fitted ({error})")
        finally:
            self._is_fitting = False
