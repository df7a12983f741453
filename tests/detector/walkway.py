"""A generated camera whose traffic is known exactly: textured walkers who all go right, one pixel a frame."""

from typing import NamedTuple

import cv2
import numpy as np

HEIGHT, WIDTH = 96, 144


class Thing(NamedTuple):
    left: float  # at frame 0
    top: int
    speed: float
    height: int = 18
    width: int = 8


def texture(shape, seed, blur=1.2, contrast=45):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).standard_normal(shape, np.float32), (0, 0), blur)
    return 128 + contrast * noise / noise.std()


def film(count, seed=0, extra=(), walkers=4, step=1.0, noise=1.5):
    """`step` is the time between frames, and `extra` holds the things that are not walkers."""
    random = np.random.default_rng(seed)
    things = [
        Thing(random.uniform(0, WIDTH), 6 + 21 * lane, random.uniform(0.9, 1.1)) for lane in range(walkers)
    ]
    ground, frames = texture((HEIGHT, WIDTH), 99, contrast=10), []
    skins = [
        texture((thing.height, thing.width), place) - 50 for place, thing in enumerate([*things, *extra])
    ]
    for number in range(count):
        frame = ground.copy()
        for thing, skin in zip([*things, *extra], skins, strict=True):
            left = thing.left + thing.speed * step * number
            if thing not in extra:
                left = left % (WIDTH + thing.width) - thing.width
            move = np.array([[1, 0, left], [0, 1, thing.top]], float)
            cover, drawn = (
                cv2.warpAffine(part, move, (WIDTH, HEIGHT)) for part in (np.ones_like(skin), skin)
            )
            frame = frame * (1 - cover) + drawn
        frames.append(frame + noise * random.standard_normal(frame.shape, np.float32))
    return np.clip(frames, 0, 255).astype(np.uint8)


def with_cyclist(count=40, seed=9, **options):
    """A thing at three times the walkers' speed comes into view at the eleventh frame."""
    return film(count, seed, [Thing(-38, 40, 3)], **options)
