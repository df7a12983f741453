"""Tracks from video: accuracy by TrackEval, and a race with OpenCV's MOG2 and Roboflow's ByteTrack."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from bench.record import Section, require_agreement
from fastcdfg import prepare
from fastcdfg.datasets.courtyard import courtyard_frames, crowd
from fastcdfg.support.runtime import Runtime
from fastcdfg.tracks.objects.following import ObjectTracker
from fastcdfg.video import ArrayPixels, Frame, find_clips

Push = Callable[[Frame], Iterable[tuple]]
"""Takes a frame, and gives rows that begin with frame, id, left, top, width and height."""
Row = dict[str, str | float | int | None]

MIN_IOU = 0.5
BASELINE_MIN_AREA = 1 / 1500  # of the picture: 300 pixels on PETS09, where a distant person covers 600
BASELINE_MIN_CONFIDENCE = 20  # on the scale of MOTChallenge's det.txt

_METHOD = (
    "MOTA and IDF1 are TrackEval's CLEAR and Identity metrics at an IoU of 0.5, in percent. Recall and "
    "precision match boxes one to one in each frame, at the same IoU. Every tracker sees past frames only. "
    "Speed is on one core, from full-size RGB frames to rows, without decoding. The baseline is MOG2 with "
    "shadows removed, an opening and a closing, and then ByteTrack from `trackers`; for det.txt it is "
    "ByteTrack on confidences over 20."
)


def _ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first = first[:, None]
    far = np.minimum(first[..., :2] + first[..., 2:], second[:, :2] + second[:, 2:])
    shared = (far - np.maximum(first[..., :2], second[:, :2])).clip(0).prod(axis=-1)
    return shared / (first[..., 2:].prod(axis=-1) + second[:, 2:].prod(axis=-1) - shared)


def _frame_ious(truth: np.ndarray, rows: np.ndarray, frames: np.ndarray) -> list[np.ndarray]:
    return [_ious(truth[truth[:, 0] == frame, 2:6], rows[rows[:, 0] == frame, 2:6]) for frame in frames]


def _box_figures(truth: np.ndarray, rows: np.ndarray, frames: np.ndarray) -> Row:
    hits = [ious >= MIN_IOU for ious in _frame_ious(truth, rows, frames)]
    found = sum(int(each[linear_sum_assignment(each, maximize=True)].sum()) for each in hits)
    return {
        "recall": round(100 * found / len(truth), 1),
        "precision": round(100 * found / max(len(rows), 1), 1),
    }


def _track_figures(truth: np.ndarray, rows: np.ndarray, frames: np.ndarray) -> Row:
    from trackeval.metrics import CLEAR, Identity

    data = {"num_timesteps": len(frames), "similarity_scores": _frame_ious(truth, rows, frames)}
    for name, table in {"gt": truth, "tracker": rows}.items():
        names, ids = np.unique(table[:, 1], return_inverse=True)
        data |= {f"num_{name}_ids": len(names), f"num_{name}_dets": len(table)}
        data[f"{name}_ids"] = [ids[table[:, 0] == frame] for frame in frames]
    settings = {"THRESHOLD": MIN_IOU, "PRINT_CONFIG": False}
    figures = CLEAR(dict(settings)).eval_sequence(data) | Identity(dict(settings)).eval_sequence(data)
    return {name: round(100 * figures[name], 1) for name in ("MOTA", "IDF1")} | {
        "id switches": int(figures["IDSW"])
    }


def _byte_track(fps: float, find_boxes: Callable[[Frame], np.ndarray]) -> Push:
    from supervision import Detections
    from trackers import ByteTrackTracker

    tracker = ByteTrackTracker(frame_rate=fps)

    def push(frame: Frame) -> list[tuple]:
        boxes = find_boxes(frame).astype(float)
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        found = tracker.update(Detections(corners, confidence=np.ones(len(boxes))))
        pairs = zip(np.asarray(found.tracker_id), found.xyxy, strict=True) if len(found) else ()
        return [(frame.number, name, *box[:2], *(box[2:] - box[:2])) for name, box in pairs if name >= 0]

    return push


def _baseline(fps: float, detections: Path | None) -> Push:
    if detections:
        table = np.loadtxt(detections, delimiter=",")
        table = table[table[:, 6] > BASELINE_MIN_CONFIDENCE]
        return _byte_track(fps, lambda frame: table[table[:, 0] == frame.number, 2:6])
    subtractor, square = cv2.createBackgroundSubtractorMOG2(), np.ones((3, 3), np.uint8)

    def find_boxes(frame: Frame) -> np.ndarray:
        mask = (subtractor.apply(frame.pixels.rgb()) == 255).view(np.uint8)
        opened = cv2.morphologyEx(mask, cv2.MORPH_OPEN, square)
        stats = cv2.connectedComponentsWithStats(
            cv2.morphologyEx(opened, cv2.MORPH_CLOSE, square, iterations=3)
        )[2][1:]
        return stats[stats[:, cv2.CC_STAT_AREA] >= BASELINE_MIN_AREA * mask.size, :4]

    return _byte_track(fps, find_boxes)


def _race(
    scene: str, frames: Iterable[Frame], fps: float, truth: np.ndarray, detections: Path | None = None
) -> list[Row]:
    """The trackers take turns at each frame, so that both meet the same load on the machine."""
    racers: dict[str, Push] = {"fastcdfg": ObjectTracker(detections or "foreground", name=scene).push}
    if find_spec("trackers"):
        racers["baseline"] = _baseline(fps, detections)
    found: dict[str, list[tuple]] = {name: [] for name in racers}
    seconds, numbers = dict.fromkeys(racers, 0.0), []
    for frame in frames:
        decoded = replace(frame, pixels=ArrayPixels(np.array(frame.pixels.rgb())))
        numbers.append(frame.number)
        for name, push in racers.items():
            start = time.thread_time()
            rows = push(decoded)
            seconds[name] += time.thread_time() - start
            found[name] += [row[:6] for row in rows]
    labelled = np.array([number for number in numbers if number >= truth[:, 0].min()])
    truth, results = truth[np.isin(truth[:, 0], labelled)], list[Row]()
    for name in racers:
        table = np.array(found[name], float).reshape(-1, 6)
        table = table[table[:, 0] >= labelled[0]]
        figures = _box_figures(truth, table, labelled)
        if truth[:, 1].any() and find_spec("trackeval"):
            figures |= _track_figures(truth, table, labelled)
        results.append(
            {"scene": scene, "tracker": name} | figures | {"frames/s": len(numbers) / seconds[name]}
        )
    return results


def _courtyard(seconds: int, fps: int) -> list[Row]:
    walkers = crowd(seconds)
    truth = np.array(
        [
            (index + 1, name, *box)
            for index in range(seconds * fps)
            for name, walker in enumerate(walkers, 1)
            if (box := walker.box(index / fps))
            and 0 < box[0] + box[2] / 2 < 320
            and box[1] + box[3] / 2 < 240
        ]
    )
    images = enumerate(courtyard_frames(walkers, seconds, fps))
    frames = (Frame(index + 1, index / fps, ArrayPixels(image)) for index, image in images)
    return _race(f"generated courtyard, {fps} frames/s", frames, fps, truth)


def _real_scenes(folder: Path) -> Iterator[Row]:
    for name in ("PETS09-S2L1", "TUD-Stadtmitte"):
        (clip,), truth = (
            find_clips(folder / name / "video.mp4"),
            np.loadtxt(folder / name / "gt.txt", delimiter=","),
        )
        fps = clip.fps or 25.0
        yield from _race(name, clip.frames(), fps, truth)
        yield from _race(f"{name}, det.txt", clip.frames(), fps, truth, folder / name / "det.txt")
        if name == "PETS09-S2L1":
            yield from _race(f"{name}, every second frame", islice(clip.frames(), 0, None, 2), fps / 2, truth)
    boxes = np.loadtxt(folder / "highway" / "boxes.csv", delimiter=",", skiprows=1)
    (clip,) = find_clips(folder / "highway" / "video.mp4")
    yield from _race("highway", clip.frames(), clip.fps or 30.0, np.insert(boxes, 1, 0, axis=1))


def run(data: Path | None, quick: bool) -> list[Section]:
    with Runtime(threads=1).limited():
        prepare()  # loads the kernels
        rows = _courtyard(20 if quick else 60, 10)
        require_agreement("tracked and drawn boxes", 100 - float(rows[0]["recall"] or 0), 15)
        if data and not quick:
            rows += _real_scenes(data / "objects")
    missing = [name for name in ("trackers", "trackeval") if not find_spec(name)]
    note = f" Not installed, and so left out: {', '.join(missing)}." if missing else ""
    return [Section("Tracks from video", _METHOD + note, rows)]
