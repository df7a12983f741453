"""Small inputs for tests."""

import numpy as np


def feature_rows(count, width=48, seed=0, shift=0.0, dtype=np.float64):
    """Rows like a network's features: not negative, far from the origin, with a decaying spectrum."""
    mixing = np.random.default_rng(99).standard_normal((width, width)) / np.arange(1, width + 1)[:, None]
    rows = np.random.default_rng(seed).standard_normal((count, width)) @ mixing
    return np.maximum(rows + 2 + shift * np.cos(np.arange(width)), 0).astype(dtype)


def write_images(folder, frames, pattern="{:03}.png"):
    from PIL import Image

    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, 1):
        Image.fromarray(frame).save(folder / pattern.format(number))
    return folder


def noise_frames(count, seed=0, shape=(24, 32)):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
