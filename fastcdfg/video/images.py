"""Folders of images."""

import ctypes
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fastcdfg.errors import InputError
from fastcdfg.video.clip import Clip, Damage, check_frame_size

_FORMATS = ["JPEG", "PNG", "TIFF", "BMP", "PPM", "WEBP"]
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
_COPY = re.compile(r"(.*\d)(?: \(\d+\)|[ -]+\(?copy\b.*)", re.IGNORECASE)

# libtiff prints its errors itself, besides returning them, and Pillow has no setting for that.
with suppress(OSError, AttributeError):
    ctypes.CDLL(Image.core.__file__).TIFFSetErrorHandler(None)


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

    def __init__(self, folder: Path, files: list[Path], fps: float | None, name: str) -> None:
        super().__init__(name, folder, fps)
        stems = [file.stem for file in files]
        numbers = [int(found[0]) if (found := _LAST_NUMBER.search(stem)) else None for stem in stems]
        _refuse_strays(folder, files, stems, numbers)
        self.files, self.gaps = files, _gaps([number or 0 for number in numbers])

    @property
    def length(self) -> int:
        return len(self.files)

    def _decode(self, wanted: np.ndarray) -> Iterator[np.ndarray | Damage | None]:
        self.warnings += (
            f"a frame is missing before {self.files[index].name}; frames count by their place"
            for index in self.gaps
        )
        highest = None  # of the 16-bit values
        for index, file in enumerate(self.files):
            # The first frame gives the size that all the others take.
            if index and not wanted[index]:
                yield None
                continue
            image = read_image(file)
            if image is not None and image.dtype == np.uint16:
                highest, image = max(highest or 0, int(image.max())), (image >> 8).astype(np.uint8)
            if image is None:
                self.warnings.append(f"{file.name} cannot be decoded; a neighbouring frame takes its place")
            yield Damage(self.seconds_at(index)) if image is None else image
        if highest and highest < 1 << 12:
            raise InputError(
                f"{self}: its 16-bit pixels reach only {highest} of 65535, so the picture is all but black; "
                f"if they hold {max(8, highest.bit_length())}-bit values, scale them to the full range"
            )


def _refuse_strays(folder: Path, files: list[Path], stems: list[str], numbers: list[int | None]) -> None:
    """An image that is not a frame would shift the labels of those after it, or look like an event."""
    distinct = set(stems)
    if len(distinct) < len(files):
        twin = next(a for a, b in pairwise(stems) if a == b)
        raise InputError(f"{folder}: frame {twin} is there in two formats; keep one")
    for file, stem in zip(files, stems, strict=True):
        if (copy := _COPY.fullmatch(stem)) and copy[1] in distinct:
            raise InputError(f"{file}: this looks like a second copy of frame {copy[1]}; move it elsewhere")
    unnumbered = [file for file, number in zip(files, numbers, strict=True) if number is None]
    if 0 < len(unnumbered) < len(files) / 2:
        raise InputError(
            f"{unnumbered[0]}: unlike the frames, it has no number; number it, or move it elsewhere"
        )


def _gaps(numbers: list[int]) -> list[int]:
    """The indices of the files that follow a missing number, among frames that otherwise count by one."""
    steps = [after - before for before, after in pairwise(numbers)]
    if steps.count(1) < 0.9 * len(steps):
        return []
    return [index for index, step in enumerate(steps, 1) if step > 1]
