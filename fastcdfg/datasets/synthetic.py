"""Generated camera scenes: people walk along a path, and now and then a vehicle speeds down it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np

from fastcdfg.errors import InputError
from fastcdfg.support.files import atomic_path, write_text
from fastcdfg.support.listing import visible_entries

WIDTH, HEIGHT, FPS = 240, 160, 10
_SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class SyntheticCamera:
    name: str
    seed: int
    ground: int  # the path's brightness
    person_height: float  # in pixels
    slope: float  # of the path
    people: int


CAMERAS = (
    SyntheticCamera("plaza", 1, ground=170, person_height=26, slope=0.0, people=7),
    SyntheticCamera("street", 2, ground=140, person_height=22, slope=0.15, people=9),
    SyntheticCamera("night", 3, ground=70, person_height=30, slope=-0.1, people=4),
)


def write_domain(
    camera: SyntheticCamera, folder: Path, *, frames: int = 40, train_clips: int = 6, test_clips: int = 8
) -> Path:
    """Write one camera in the plain domain layout. A vehicle crosses a part of each test clip.

    Clips that an earlier call wrote are kept. A folder that holds anything else is refused.
    """
    random = np.random.default_rng(camera.seed)
    background, clips, labels = _background(camera, random), {}, "clip,first,last\n"
    for number in range(1, train_clips + 1):
        clips[f"train/clip{number:02}.mp4"] = list(_clip(camera, background, frames, range(0), random))
    for number in range(1, test_clips + 1):
        first = int(random.integers(frames // 5, frames // 2))
        event = range(first, first + frames * 2 // 5)
        clips[f"test/clip{number:02}.mp4"] = list(_clip(camera, background, frames, event, random))
        labels += f"clip{number:02},{event.start + 1},{event.stop}\n"
    # The labels come first, because they show a later call whose folder this is.
    table = folder / "labels.csv"
    if not (folder.is_dir() and visible_entries(folder)):
        write_text(table, labels)
    elif not table.is_file() or table.read_text("utf-8", "replace") != labels:
        raise InputError(f"{folder}: a generated scene would overwrite what is there; choose another --out")
    for name, clip in clips.items():
        if not (folder / name).exists():
            write_video(folder / name, clip)
    return folder


def scene_frames(camera: SyntheticCamera, count: int, event: range = range(0), seed: int = 0) -> np.ndarray:
    """One more clip of a camera, in memory. A vehicle crosses the frames whose index is in `event`."""
    background = _background(camera, np.random.default_rng(camera.seed))
    return np.stack(
        list(_clip(camera, background, count, event, np.random.default_rng([camera.seed, seed, 1])))
    )


def write_video(path: Path, frames: Iterable[np.ndarray]) -> None:
    with atomic_path(path) as scratch, av.open(scratch, "w") as container:
        stream = container.add_stream("mpeg4", FPS, options={"qmin": "2", "qmax": "2", "threads": "1"})
        stream.cctx.width, stream.cctx.height = WIDTH, HEIGHT
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())


def _path_y(camera: SyntheticCamera, x: np.ndarray | float) -> np.ndarray | float:
    return 0.62 * HEIGHT + camera.slope * (x - WIDTH / 2)


def _background(camera: SyntheticCamera, random: np.random.Generator) -> np.ndarray:
    ys, xs = np.mgrid[:HEIGHT, :WIDTH]
    on_path = np.abs(ys - _path_y(camera, xs)) < 1.3 * camera.person_height
    image = np.where(on_path, camera.ground, 0.6 * camera.ground).astype(np.float32)
    for left in range(0, WIDTH, 40):
        corner = left + int(random.integers(24, 38)), int(random.integers(14, 40))
        cv2.rectangle(image, (left, 0), corner, (camera.ground * random.uniform(0.3, 1.3),), -1)
    return image + cv2.GaussianBlur(random.normal(0, 25, image.shape).astype(np.float32), (0, 0), 1.2)


def _clip(
    camera: SyntheticCamera, background: np.ndarray, frames: int, event: range, random: np.random.Generator
) -> Iterator[np.ndarray]:
    size, count = camera.person_height, camera.people
    starts, lanes = random.uniform(0, WIDTH + size, count), np.sort(random.uniform(-0.6, 1.1, count)) * size
    speeds = random.choice([-1, 1], count) * random.uniform(0.04, 0.06, count) * size
    shades = camera.ground + random.choice([-1, 1], count) * random.uniform(40, 70, count)
    heading, pace, length = (
        random.choice([-1, 1]),
        random.uniform(0.11, 0.2) * size,
        random.uniform(0.3, 0.9) * size,
    )
    for number in range(frames):
        image = np.clip(background, 0, 255).astype(np.uint8)
        for start, lane, speed, shade in zip(starts, lanes, speeds, shades, strict=True):
            x = (start + speed * number) % (WIDTH + size) - size / 2
            _draw_person(
                image, x, float(_path_y(camera, x)) + lane, size, np.sin(start + 0.7 * number), shade
            )
        if number in event:
            x = WIDTH / 2 + heading * pace * (number - (event.start + event.stop) / 2)
            _draw_vehicle(image, x, float(_path_y(camera, x)) + size / 2, size, length)
        yield np.clip(image + 2 * random.standard_normal(image.shape, np.float32), 0, 255).astype(np.uint8)


def _stroke(
    image: np.ndarray, start: tuple[float, float], end: tuple[float, float], width: float, shade: float
) -> None:
    ends = [(round(x * 2**_SUBPIXEL_BITS), round(y * 2**_SUBPIXEL_BITS)) for x, y in (start, end)]
    cv2.line(image, ends[0], ends[1], (shade,), max(1, round(width)), cv2.LINE_AA, _SUBPIXEL_BITS)


def _draw_person(image: np.ndarray, x: float, y: float, size: float, stride: float, shade: float) -> None:
    for side in (-1, 1):
        _stroke(image, (x, y - 0.4 * size), (x + side * stride * 0.12 * size, y), 0.08 * size, 30)
    _stroke(image, (x, y - 0.72 * size), (x, y - 0.45 * size), 0.22 * size, shade)
    _stroke(image, (x, y - 0.93 * size), (x, y - 0.92 * size), 0.15 * size, 215)


def _draw_vehicle(image: np.ndarray, x: float, y: float, size: float, half_length: float) -> None:
    _stroke(image, (x - half_length, y - 0.35 * size), (x + half_length, y - 0.35 * size), 0.4 * size, 235)
    _stroke(
        image,
        (x - half_length / 2, y - 0.65 * size),
        (x + half_length / 3, y - 0.65 * size),
        0.25 * size,
        110,
    )
    for wheel in (x - 0.7 * half_length, x + 0.7 * half_length):
        _stroke(image, (wheel, y - 0.1 * size), (wheel, y - 0.1 * size), 0.25 * size, 15)
