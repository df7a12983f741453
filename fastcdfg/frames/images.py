"""Folders of images."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fastcdfg.errors import InputError
from fastcdfg.frames.clip import Clip, Damage, check_frame_size, to_grey

IMAGE_SUFFIXES = frozenset(
    [".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"]
)
_FORMATS = ["JPEG", "PNG", "TIFF", "BMP", "PPM", "WEBP"]


def natural_key(name: str) -> list[str | int]:
    """Sorts `frame_2` before `frame_10`."""
    return [
        int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name.casefold()))
    ]


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in natural order, less what operating systems and unfinished writes leave there."""
    entries = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX", "@eaDir"))]
    return sorted(
        entries, key=lambda path: (natural_key(path.name if path.is_dir() else path.stem), path.name)
    )


def image_files(folder: Path) -> list[Path]:
    return [path for path in visible_entries(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


def read_image(path: Path) -> np.ndarray | None:
    """An upright image as grey, RGB or 16-bit grey; None if the file is damaged.

    Pillow does the decoding because OpenCV returns a damaged TIFF or JPEG as if it were whole.
    """
    with path.open("rb") as file:
        try:
            image = Image.open(file, formats=_FORMATS)
            check_frame_size(path, *image.size)
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode == "F":
                raise InputError(f"{path}: floating-point pixels have no known range; save 8 or 16 bits")
            if image.mode.startswith("I"):
                return np.asarray(image).astype(np.uint16)
            if image.mode == "P":
                return np.asarray(image.convert("RGBA"))[..., :3]
            return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))
        except (InputError, MemoryError):
            raise
        except Image.DecompressionBombError as error:
            raise InputError(f"{path}: the image exceeds the limit of 8192 × 8192 pixels") from error
        except Exception:  # A damaged header can make a decoder raise almost anything.
            return None


class ImageClip(Clip):
    is_encoded = True

    def __init__(self, folder: Path, files: list[Path], fps: float | None) -> None:
        super().__init__(folder.name or folder.resolve().name, folder, fps)
        if len({file.stem for file in files}) < len(files):
            twin = next(a for a, b in pairwise(files) if a.stem == b.stem)
            raise InputError(f"{folder}: frame {twin.stem} is there in two formats; keep one")
        self.files = files

    @property
    def length(self) -> int:
        return len(self.files)

    def _decode(self) -> Iterator[np.ndarray | Damage]:
        for file in self.files:
            image = read_image(file)
            if image is None:
                yield Damage(file.name)
            else:
                yield to_grey((image >> 8).astype(np.uint8) if image.dtype == np.uint16 else image)
