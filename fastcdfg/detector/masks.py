"""The regions that a user excludes, from mask images, arrays or polygons."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from fastcdfg.errors import InputError
from fastcdfg.video.clip import resize_same_view


def excluded_pixels(exclude: Any, shape: tuple[int, int]) -> np.ndarray:
    """From a mask image or array, polygons in any form that zones take, or a list of these."""
    is_list = isinstance(exclude, list | tuple) and any(_is_path(each) or _is_mask(each) for each in exclude)
    excluded = np.logical_or.reduce([_region(each, shape) for each in (exclude if is_list else [exclude])])
    if excluded.all():
        raise InputError(
            "the whole picture is excluded; a mask is white where it excludes, and black elsewhere"
        )
    return excluded


def _is_path(region: Any) -> bool:
    return isinstance(region, str | os.PathLike)


def _is_mask(region: Any) -> bool:
    return isinstance(region, np.ndarray) and region.ndim == 2 and region.shape[1] > 2


def _region(region: Any, shape: tuple[int, int]) -> np.ndarray:
    from fastcdfg.support.listing import IMAGE_SUFFIXES

    name = os.fspath(region) if _is_path(region) else "exclude"
    if _is_mask(region):
        pixels = resize_same_view((region != 0).astype(np.uint8) * 255, shape, name) > 0
    elif Path(name).suffix.lower() in IMAGE_SUFFIXES:
        pixels = resize_same_view(_mask_image(Path(name)), shape, name) > 0
    else:
        pixels = polygon_pixels(region, shape)
    if not pixels.any():
        raise InputError(
            f"{name}: it excludes nothing of the picture, which is {shape[1]} × {shape[0]} pixels"
        )
    return pixels


def _mask_image(path: Path) -> np.ndarray:
    from fastcdfg.video.images import read_image

    image = read_image(path)
    if image is None:
        raise InputError(f"{path}: the mask cannot be decoded")
    level = image.max(axis=2) if image.ndim == 3 else image
    # Half the brightest value parts the two tones of a mask, even after JPEG has blurred them.
    return (level > level.max() / 2).astype(np.uint8) * 255


def polygon_pixels(polygons: Any, shape: tuple[int, int]) -> np.ndarray:
    from fastcdfg.geometry import inside, read_zones

    zone, columns = read_zones(polygons), np.arange(shape[1]) + 0.5
    return np.stack([inside(zone, columns, np.full(shape[1], row + 0.5)) for row in range(shape[0])])
