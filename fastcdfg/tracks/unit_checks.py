"""Refuses tracks and zones whose units are not the model's, where nothing says how to convert them.

One odd track is an anomaly. Units are wrong only when the tracks as a whole are off, and in a way that a
change of units explains: a crowd that runs is faster, but is still in the scene.
"""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from fastcdfg.errors import InputError
from fastcdfg.geometry import MAX_SHARE, Zone, read_zone_parts
from fastcdfg.tracks.mixtures import Clusters
from fastcdfg.tracks.model import TrackModel
from fastcdfg.tracks.trackset import Tracks
from fastcdfg.tracks.training import find_violators

ENOUGH_TRACKS = 20  # their median speed is the scene's, whatever a few of them do
FEW_TRACKS = 5  # fewer may be one group, whose odd place and speed some scale would explain by chance
SUSPECT_RATIO = 1.25  # of speeds or extents; the nearest usual frame sizes, 1280 and 1920, differ by more
RATE_RATIO = 1.7  # of speeds; short of the factor 2 between usual frame rates, and beyond a day's drift
GROSS_RATIO = 4.0  # of speeds or time steps; no change of the traffic as a whole is so large
CORNER_SHARE = 1 / 8  # of the scene's extent; tracks in metres or from 0 to 1 all lie this near the origin
OVERFLOW_SHARE = 0.15  # of the samples; several times what lies beyond the layers' clusters in training
MIN_STEPS = 8  # fewer steps say nothing of units
_SAMPLED_STEPS = 400  # enough for a median within a few percent
_BUSIEST_CLUSTERS = 128  # stand for the scene in the search for a scale
_BLUR = 0.05  # standardized variance; lets a scale that is 3% off still fit
_SCALES = np.geomspace(1 / 8, 8, 71)

_CONVERT = "if both are pictures of one view, give --frame-size to fit and here; otherwise convert the tracks"

log = logging.getLogger("fastcdfg")


@dataclass(frozen=True)
class _Motion:
    """`states` `(4, n)` are the position and velocity over a slice's time, spread over the tracks."""

    states: np.ndarray
    frame_step: float
    track_count: int
    weights: np.ndarray  # for each state; they give every track the same weight

    @classmethod
    def of(cls, tracks: Tracks, samples_in_slice: int) -> "_Motion | None":
        lengths = tracks.lengths
        ahead = max(1, min(samples_in_slice, int(lengths.max()) // 2))
        first = tracks.spread_rows(ahead, _SAMPLED_STEPS)
        elapsed = tracks.frames[first + ahead] - tracks.frames[first]
        if len(first := first[elapsed > 0]) < MIN_STEPS:
            return None
        start, end = (np.array([tracks.x[rows], tracks.y[rows]]) for rows in (first, first + ahead))
        states = np.vstack([(start + end) / 2, (end - start) / elapsed[elapsed > 0]])
        weights = 1 / (lengths[np.searchsorted(tracks.starts, first, "right") - 1] - ahead)
        # Single steps give the usual one, since a gap in a short track would lie in most of its windows.
        steps = np.diff(tracks.frames[first[:, None] + np.arange(min(ahead, _SAMPLED_STEPS) + 1)])
        return cls(
            states, _middle(steps[steps > 0]) if steps.any() else 1.0, int((lengths > ahead).sum()), weights
        )

    def speed_ratio(self, median_speed: float) -> float:
        """The median over time or over tracks, whichever is nearer the model's: loiterers sway the first."""
        speeds = np.hypot(*self.states[2:]) / median_speed
        order = np.argsort(speeds)
        shares = self.weights[order].cumsum()
        medians = _middle(speeds), float(speeds[order[np.searchsorted(shares, shares[-1] / 2)]])
        return min(max(1, min(medians)), max(medians))


def _middle(values: np.ndarray) -> float:
    return float(np.sort(values)[len(values) // 2])


def _is_off(ratio: float, factor: float) -> bool:
    return not 1 / factor <= ratio <= factor


def _better_scale(model: TrackModel, motion: _Motion, speed: float) -> float | None:
    """The factor that would make the tracks typical of the scene, if they are far from it as they are."""
    (low, high), places = model.extent[:, :, None], motion.states[:2]
    # Shrinking brings any fast crowd nearer to the usual, so large tracks must also overflow the scene.
    overflows = ((places < low) | (places > high)).any(axis=0).mean() > OVERFLOW_SHARE
    room = float((np.abs(model.extent).max(axis=0) / np.abs(places).max(axis=1).clip(1e-30)).min())
    is_shrunk = (
        room > SUSPECT_RATIO and (np.ptp(places, axis=1) * room > np.ptp(model.extent, axis=0) / 2).all()
    )
    if (
        is_shrunk
        and motion.track_count >= 2 * FEW_TRACKS
        and speed * math.sqrt(room) < 1.05
        and not _is_off(speed * room, RATE_RATIO)
    ):
        return room
    if not overflows and not is_shrunk:
        return None
    tree, clusters, (centres, scales) = (
        model.tree,
        model.layers.clusters,
        model.scaler.moments["layer"][:, :4, None],
    )
    counts = np.bincount(tree.clusters + 1, tree.tracks, len(clusters) + 1)[1:]
    busiest = np.argsort(-counts)[:_BUSIEST_CLUSTERS]
    covariances = clusters.covariances[busiest, :4, :4] + _BLUR * np.eye(4)
    scene = Clusters(
        counts[busiest] / max(counts[busiest].sum(), 1), clusters.means[busiest, :4], covariances
    )
    typical = float(scene.weights @ scene.log_density(scene.means.T))

    def shortfall(factor: float) -> float:
        """In nats for each state, and limited so that a few anomalies count for little."""
        points = ((motion.states * factor - centres) / scales).clip(-50, 50)
        return float((typical - scene.log_density(points)).clip(max=12).mean())

    best = float(min(_SCALES, key=shortfall))
    is_consistent = overflows if best < 1 else is_shrunk
    gain, needed = shortfall(1) - shortfall(best), 0.5 + 5 / math.sqrt(motion.track_count)
    return (
        best
        if is_consistent and _is_off(best, SUSPECT_RATIO) and gain > needed and shortfall(best) < 4
        else None
    )


def check_units(model: TrackModel, tracks: Tracks, *, is_whole: bool = True) -> None:
    """Raise an error if the tracks are in other units. `is_whole` is false for the start of a stream."""
    source, scene_reach = tracks.source, float(np.abs(model.extent).max())
    if tracks.frame_size == (1, 1) and scene_reach * CORNER_SHARE > MAX_SHARE:
        raise InputError(
            f"{source}: the coordinates are in units from 0 to 1, but the model's reach {scene_reach:.0f}; "
            "give the picture's size in pixels with --frame-size WIDTHxHEIGHT"
        )
    if (
        not len(tracks)
        or (motion := _Motion.of(tracks, model.slicer.slice_frames // model.frame_step)) is None
    ):
        return
    count, reach = motion.track_count, float(np.abs(motion.states[:2]).max())
    speed = motion.speed_ratio(model.scaler.median_speed)
    extent, step = reach / max(scene_reach, 1e-30), motion.frame_step / model.frame_step
    if (
        _is_off(step, GROSS_RATIO * (0.75 if count >= FEW_TRACKS else 2))
        and _is_off(speed, 3)
        and not _is_off(speed * step, GROSS_RATIO)
    ):
        raise InputError(
            f"{source}: the frames step by {motion.frame_step:.3g} and the model's by {model.frame_step}, "
            "so they are in other units; if they are milliseconds, name the column timestamp_ms"
        )
    is_shrunk = extent < CORNER_SHARE and 0 < speed < 1 / GROSS_RATIO
    is_enlarged = extent > 1 / CORNER_SHARE and speed > GROSS_RATIO
    if (is_shrunk or is_enlarged) and (count >= 3 or model.frame_size == (1, 1)):
        raise InputError(
            f"{source}: the coordinates reach {reach:.3g} and the model's {scene_reach:.3g}, "
            f"so they are in other units, such as metres and pixels; {_CONVERT}"
        )
    if count < (FEW_TRACKS if is_whole else ENOUGH_TRACKS):
        return
    if factor := _better_scale(model, motion, speed):
        raise InputError(
            f"{source}: the coordinates are in other units than the model's, which they would fit "
            f"if multiplied by about {factor:.2g}, as at another resolution; {_CONVERT}"
        )
    if count >= ENOUGH_TRACKS and _is_off(speed, RATE_RATIO):
        log.warning(
            "warning: %s: the traffic moves at %.2g times the speed that was learned; if its frame rate or "
            "resolution differs, give --fps or --frame-size to fit and here",
            source,
            speed,
        )


def zone_for(zones: Any, tracks: Tracks) -> Zone | None:
    """The zones as one area in the tracks' coordinates. Each file is checked against the tracks by itself."""
    if zones is None:
        return None
    parts = read_zone_parts(zones, tracks.frame_size)
    if len(tracks) >= FEW_TRACKS:
        rows = tracks.spread_rows(0, 20_000)
        low, high = np.quantile([tracks.x[rows], tracks.y[rows]], [0.005, 0.995], axis=1, method="nearest")
        for source, area, drawn_on in parts:
            if drawn_on and not tracks.frame_size and (high > SUSPECT_RATIO * np.array(drawn_on)).any():
                raise InputError(
                    f"{source}: drawn on a picture of {drawn_on[0]:g}x{drawn_on[1]:g}, but the tracks reach "
                    f"{high[0]:.0f}, {high[1]:.0f}, so their units differ; give the tracks' --frame-size"
                )
            _check_zone(source, area, tracks, low, high)
    return shapely.union_all([part.area for part in parts])


def _check_zone(source: str, area: Zone, tracks: Tracks, low: np.ndarray, high: np.ndarray) -> None:
    zone_reach, tracks_reach = np.abs(area.bounds).max(), np.abs([low, high]).max()
    is_entered = find_violators(tracks, area, use_alarms=False)[0].any()
    is_shrunk = zone_reach < CORNER_SHARE * tracks_reach and (zone_reach <= MAX_SHARE or not is_entered)
    if is_shrunk or (not is_entered and area.distance(shapely.box(*low, *high)) > (high - low).max()):
        raise InputError(
            f"{source}: the zone's corners reach {zone_reach:.3g} and the tracks {tracks_reach:.3g}, "
            "so their units differ; draw the zone in the tracks' coordinates, "
            "or give --frame-size if either runs from 0 to 1"
        )
    if not is_entered:
        log.warning(
            "warning: %s: no track enters this zone, so entry cannot be predicted; check its units", source
        )
