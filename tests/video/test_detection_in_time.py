"""The same pictures give the same alarms, however a camera or a recorder has timed them."""

from fractions import Fraction

import av
import numpy as np
import pytest

from fastcdfg import Detector
from fastcdfg.datasets.synthetic import CAMERAS, scene_frames
from tests.samples import write_images

INDEX, VEHICLE = np.arange(60), range(42, 56)
EVEN = INDEX / 10
FRAMES = scene_frames(CAMERAS[0], 60, VEHICLE, seed=5)


def write(path, frames, times, nominal=10, tick=Fraction(1, 1000)):
    codec = {".mjpeg": "mjpeg", ".h265": "libx265"}.get(path.suffix, "libx264")
    options = {
        "mjpeg": {"qmax": "2"},
        "libx265": {"x265-params": "log-level=none:crf=14"},
        "libx264": {"crf": "14"},
    }
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, nominal, options[codec], time_base=tick)
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.cctx.height, stream.cctx.width = frames[0].shape
        for image, moment in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(image, "gray")
            frame.pts, frame.time_base = round(moment / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    """Its training clips are paused in the middle."""
    folder, times = tmp_path_factory.mktemp("normal"), EVEN[:40] + 60 * (INDEX[:40] >= 20)
    for seed in range(8):
        write(folder / f"{seed}.mp4", scene_frames(CAMERAS[0], 40, seed=10 + seed), times)
    return Detector().fit(folder)


CONDITIONS = {
    "steady.mp4": {},
    "bare.h264": {"tick": Fraction(1, 10)},
    "bare.h265": {"tick": Fraction(1, 10)},
    "no_rate.mjpeg": {},
    "nominal.mkv": {"nominal": 25},
    "nominal.avi": {"nominal": 25, "tick": Fraction(1, 25)},
    "paused.mp4": {"times": EVEN + 60 * (INDEX >= 20)},
    "jitters.mkv": {"times": EVEN + np.random.default_rng(0).uniform(0, 0.09, 60)},
    "slows.mp4": {"kept": (INDEX >= 36) | (INDEX % 3 == 0)},
    "wrong_rate.mp4": {"times": EVEN / 3, "force_fps": 10},
}


@pytest.mark.parametrize("name", CONDITIONS)
def test_only_the_vehicle_raises_alarms(detector, tmp_path, name):
    how = dict(CONDITIONS[name])
    kept, times, force_fps = how.pop("kept", INDEX >= 0), how.pop("times", EVEN), how.pop("force_fps", None)
    scores = detector.score(write(tmp_path / name, FRAMES[kept], times[kept], **how), force_fps=force_fps)
    assert detector.model_.fps == 10 and scores.alarm[INDEX[kept] < VEHICLE.start].sum() <= 1
    assert scores.alarm[np.isin(INDEX[kept], VEHICLE)].mean() > 0.6


@pytest.mark.parametrize("fps", [None, 10])
def test_missing_images_do_not_look_like_speed(tmp_path, fps):
    detector = Detector().fit([scene_frames(CAMERAS[0], 40, seed=seed) for seed in range(3)], fps=fps)
    write_images(tmp_path, scene_frames(CAMERAS[0], 40, seed=9))
    whole = detector.score(tmp_path, fps=fps).score
    for number in (21, 22, 23):
        (tmp_path / f"{number:03}.png").unlink()
    assert detector.score(tmp_path, fps=fps).score[20:].max() <= max(whole.max(), detector.threshold_)
