"""Generated input for the races, since the data of the paper's largest experiment may not be at hand."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

SOURCE_ROWS, TARGET_ROWS, TEST_ROWS, WIDTH, COMPONENTS = 6800, 2550, 7200, 4096, 80
FPS = 10  # UCSD's and the generated scenes'; at another rate, all the traffic would be anomalous


def camera_rows(count: int, camera: int = 0, draw: int = 0, width: int = WIDTH) -> np.ndarray:
    """float32 rows with the mean, the spectrum and the distance between cameras of VGG-16's fc7 on UCSD."""
    own, rank = np.random.default_rng(camera), min(width, 1024)
    order = np.arange(1, rank + 1)
    deviations = np.sqrt(25 / (order * (1 + order / 25) ** 0.8))
    axes = (own.standard_normal((rank, width)) * deviations[:, None] / np.sqrt(width)).astype(np.float32)
    rows = np.random.default_rng([camera, draw]).standard_normal((count, rank), np.float32) @ axes
    rows += (20 + 15 * own.standard_normal(width, np.float32)) / np.float32(np.sqrt(width))
    return rows


def write_video(
    path: Path, frames: Iterable[np.ndarray], size: tuple[int, int], bit_rate: int, fps: int = FPS
) -> Path:
    """Grey or RGB frames, resized to this width and height, as H.264."""
    import av
    import cv2

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", fps, options={"preset": "veryfast"})
        (stream.cctx.width, stream.cctx.height), stream.cctx.bit_rate = size, bit_rate
        for frame in frames:
            resized: np.ndarray = cv2.resize(frame, size)
            picture = av.VideoFrame.from_ndarray(resized, "gray" if frame.ndim == 2 else "rgb24")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


def write_long_video(
    path: Path, camera: Any, frames: int, seed: int = 0, *, has_vehicle: bool = False
) -> Path:
    """H.264 at 360 × 240: 120 generated frames, repeated. A vehicle takes frames 41 to 60."""
    import av
    import cv2

    from fastcdfg.datasets.synthetic import scene_frames

    path.parent.mkdir(parents=True, exist_ok=True)
    scene = scene_frames(camera, 120, range(40, 60 if has_vehicle else 0), seed)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FPS, options={"crf": "20", "bf": "0"})
        stream.cctx.width, stream.cctx.height = 360, 240
        images = [
            av.VideoFrame.from_ndarray(np.asarray(cv2.resize(frame, (360, 240)), np.uint8), "gray")
            for frame in scene
        ]
        encoded = [
            (bytes(packet), packet.is_keyframe)
            for image in [*images, None]
            for packet in stream.encode(image)
        ]
        for number in range(frames):
            content, is_keyframe = encoded[number % len(encoded)]
            packet = av.Packet(content)
            packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, FPS), is_keyframe
            packet.pts = packet.dts = number
            container.mux(packet)
    return path
