"""A generated yard, whose crowd keeps to three lanes and out of one corner."""

import numpy as np

from fastcdfg.live.site.replay import write_h264

ZONE = [[200, 0], [240, 0], [240, 50], [200, 50]]


def walkers(ground, frames, *paths):
    """Each path is a first frame, a place and a step a frame."""
    video = np.repeat(ground[None], frames, axis=0)
    for first, place, step in paths:
        for number in range(first, frames):
            x, y = np.add(place, np.multiply(step, number - first)).astype(int)
            if x >= 0 and y >= 0:
                video[number, y : y + 22, x : x + 9] = 250
    return video


def write_yard(folder):
    random = np.random.default_rng(0)
    ground = np.kron(random.integers(60, 110, (20, 30), np.uint8), np.ones((8, 8), np.uint8))
    crowd = [
        (20 + 9 * n, (0, 75 + 28 * (n % 3) + random.integers(4)), (random.uniform(5.5, 6.5), 0))
        for n in range(42)
    ]
    scenes = {
        "crowd": walkers(ground, 450, *crowd),
        "normal": walkers(ground, 100, *crowd),
        "empty": walkers(ground, 10),
        "trespasser": walkers(ground, 70, (20, (100, 15), (5, 0))),
        "stray": walkers(ground, 80, (20, (170, 20), (-4, 0))),
    }
    return {name: write_h264(folder / f"{name}.mp4", frames, 10) for name, frames in scenes.items()}
