"""Decoding only some frames gives the very frames that decoding all of them does."""

import av
import cv2
import numpy as np
import pytest

from fastcdfg.video import decoding, files, find_clips, images
from tests.samples import write_images

COUNT = 150
X264 = "keyint=10:scenecut=0:"
CODINGS = {
    "b-frames.mp4": ("libx264", {"x264-params": X264 + "bframes=3"}, True),
    "plain.mkv": ("libx264", {"x264-params": X264 + "bframes=0"}, True),
    "broadcast.ts": ("libx264", {"x264-params": X264 + "bframes=2"}, True),
    "h265.mp4": ("libx265", {"x265-params": X264 + "open-gop=0:log-level=none"}, True),
    "jpeg.avi": ("mjpeg", {}, True),
    "mpeg4.avi": ("mpeg4", {"g": "10"}, True),
    "open.mp4": ("libx264", {"x264-params": X264 + "bframes=3:b-adapt=0:open-gop=1"}, None),
    "open-h265.mp4": ("libx265", {"x265-params": X264 + "log-level=none"}, None),
    "reordered.avi": ("libx264", {"x264-params": X264 + "bframes=3"}, None),
    "strips.mp4": ("libx264", {"x264-params": X264 + "bframes=0:intra-refresh=1"}, False),
}


def sliding_frames():
    texture = cv2.blur(np.random.default_rng(0).integers(0, 256, (64, 96), np.uint8), (3, 3))
    return [np.roll(texture, shift, axis=1) for shift in range(COUNT)]


def wanted_runs(seed):
    wanted = np.zeros(COUNT, bool)
    for start in np.random.default_rng(seed).integers(0, COUNT, 3):
        wanted[start : start + 5] = True
    return wanted


def facts(frames):
    return [(each.number, each.seconds, each.is_damaged, each.pixels.grey().tobytes()) for each in frames]


def counting(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: (calls.append(1), original(*given))[1])
    return calls


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", CODINGS)
def test_chosen_frames_of_a_video(name, threads, tmp_path, monkeypatch):
    codec, options, saves_work = CODINGS[name]
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, 25, options=options)
        stream.cctx.width, stream.cctx.height = 96, 64
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for frame in sliding_frames():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())
    monkeypatch.setattr(files, "decoder_threads", lambda _stream: threads)
    (clip,) = find_clips(tmp_path / name)
    whole, decoded = facts(clip.frames()), counting(monkeypatch, decoding.Decoder, "decode")
    for wanted in map(wanted_runs, range(5)):
        decoded.clear()
        assert facts(clip.frames(wanted)) == [whole[index] for index in np.flatnonzero(wanted)]
        assert not clip.warnings and saves_work in (None, len(decoded) < 0.7 * COUNT)


def test_chosen_frames_of_a_folder(tmp_path, monkeypatch):
    write_images(tmp_path, sliding_frames())
    (clip,), wanted = find_clips(tmp_path, 10), wanted_runs(0)
    whole, read = facts(clip.frames()), counting(monkeypatch, images, "read_image")
    assert facts(clip.frames(wanted)) == [whole[index] for index in np.flatnonzero(wanted)]
    assert len(read) <= wanted.sum() + 1
