"""One self-contained page about a model and a set of tracks, with its tables and its video."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.support.files import StrPath, check_outputs
from fastcdfg.support.pages import figure_uri, write_page
from fastcdfg.support.tables import write_csv
from fastcdfg.tracks.columns import describe_set_aside
from fastcdfg.tracks.inputs import TrackedClip, files_of, is_video
from fastcdfg.tracks.model import TrackModel
from fastcdfg.tracks.objects.extraction import one_clip
from fastcdfg.tracks.reporting import figures
from fastcdfg.tracks.reporting.annotation import write_annotated
from fastcdfg.tracks.reporting.background import empty_scene, fit_to_tracks, read_picture
from fastcdfg.tracks.reporting.tables import SceneTables
from fastcdfg.tracks.trackset import Tracks

LISTED_PER_VERDICT = 25
LISTED_STAYS = 10
_TABLES = ("paths", "occupancy", "occupancy_map", "dwell")


def table_files(page: StrPath) -> dict[str, Path]:
    """The CSV files that are written beside a page."""
    return {name: Path(page).parent / f"{Path(page).stem}_{name}.csv" for name in _TABLES}


def check_report(out: StrPath, video: StrPath | None, tracks: Any, background: Any, *others: Any) -> None:
    """Raise, before the long work, if a report could not be written or would overwrite an input."""
    inputs = [file for each in (tracks, background, *others) for file in files_of(each)]
    check_outputs([out, *table_files(out).values(), video], inputs)
    if video and not (isinstance(tracks, TrackedClip) or is_video(tracks) or is_video(background)):
        raise InputError("--video draws on footage: give a video as the tracks, or as --background")


def write_report(
    out: StrPath,
    model: TrackModel,
    tracks: Tracks,
    verdicts: pl.DataFrame,
    *,
    tracked: TrackedClip | None,
    background: StrPath | None,
    video: StrPath | None,
) -> None:
    """`tracked` is the video that the tracks were taken from, if they were."""
    if not len(tracks):
        raise InputError(f"{tracks.source}: no tracks to report on")
    if video and tracks.videos is not None:
        raise InputError(f"{tracks.source}: it holds the tracks of several videos, and --video draws on one")
    # Tracks that state no rate or size are judged as if they had the model's.
    tracks = replace(tracks, fps=tracks.fps or model.fps, frame_size=tracks.frame_size or model.frame_size)
    footage = one_clip(background) if background is not None and is_video(background) else None
    clip, backdrop = tracked.clip if tracked else footage, None
    if background is not None and footage is None:
        backdrop = fit_to_tracks(background, *read_picture(background), tracks)
    elif shown := footage or clip:
        backdrop = fit_to_tracks(shown, *empty_scene(shown), tracks)
    scene, tables = (
        figures.SceneMap.around(model, tracks, backdrop),
        SceneTables(tracks, verdicts, model.zone),
    )
    _write_page(out, scene, tables)
    times, x, y = tables.occupancy_map(scene.low, scene.high)
    across, down = np.nonzero(times)
    cells = {"left": x[across], "top": y[down], "right": x[across + 1], "bottom": y[down + 1]}
    grid = pl.DataFrame(cells | {tables.unit: times[across, down]}).select(pl.all().round_sig_figs(7))
    for table, path in zip(
        (tables.paths, tables.occupancy, grid, tables.dwell), table_files(out).values(), strict=True
    ):
        write_csv(table, path)
    if video and clip and backdrop:
        boxes = None
        if tracked:
            across, down = np.divide(backdrop.size, tracked.size)
            boxes = tracked.rows.with_columns(
                pl.col("left", "width") * across, pl.col("top", "height") * down
            )
        write_annotated(video, clip, backdrop.size, tracks, verdicts, model.zone, boxes)


def _write_page(out: StrPath, scene: figures.SceneMap, tables: SceneTables) -> None:
    model, tracks = scene.model, tables.tracks
    flagged = tables.verdicts.with_row_index().filter(pl.col("verdict") != "normal")
    by_verdict = flagged.sort("unusualness", descending=True).group_by("verdict", maintain_order=True)
    listed, in_view = by_verdict.head(LISTED_PER_VERDICT), f"{tables.unit}_in_view"
    pictures = {
        "tracks": figures.tracks_figure(scene, tracks, tables.verdicts, listed["index"].to_list()),
        "paths": figures.paths_figure(scene, tables.routes),
        "dwell": figures.dwell_figure(tables),
        "timeline": figures.timeline_figure(tables),
        "occupancy": figures.occupancy_figure(scene, tables),
        "layers": figures.layers_figure(scene),
    }
    write_page(
        out,
        "tracks.html",
        source=Path(tracks.source).name,
        model=model,
        track_count=len(tracks),
        has_videos=tracks.videos is not None,
        drawn=min(len(tracks), figures.MAX_DRAWN_TRACKS),
        all_labelled=len(tracks) <= figures.MAX_LABELLED_TRACKS,
        set_aside=describe_set_aside(tracks.set_aside),
        panels=min(len(model.layers), figures.MAX_LAYER_PANELS),
        figures={name: figure_uri(figure) for name, figure in pictures.items()},
        files={name: path.name for name, path in table_files(out).items()},
        unit=tables.unit,
        fps=tracks.fps,
        paths=tables.paths.to_dicts(),
        median_stay=tables.dwell[in_view].median(),
        stays=tables.dwell.sort(in_view, descending=True, maintain_order=True).head(LISTED_STAYS).to_dicts(),
        flagged_count=flagged.height,
        flagged=listed.to_dicts(),
    )
