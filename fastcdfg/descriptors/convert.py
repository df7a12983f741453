"""Converting an fp32 ONNX network to fp16 or int8."""

import logging
import warnings
from pathlib import Path

import cv2
import numpy as np
import onnx

from fastcdfg.descriptors.session import ImageInput
from fastcdfg.support.devices import onnx_runtime

CALIBRATION_IMAGES = 16  # they find the range of each layer, and each costs a run in fp32


def write_fp16(source: Path, out: Path) -> None:
    onnx_runtime()
    from onnxruntime.transformers.float16 import convert_float_to_float16

    with warnings.catch_warnings(action="ignore"):
        onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), out)


def write_int8(source: Path, out: Path, image: ImageInput, *, seven_bits: bool) -> None:
    """Static QDQ quantization, with weights per channel.

    The ranges come from generated images, so that every domain gets the same network and none of their
    frames is seen. `seven_bits` is for x86 without VNNI, whose u8 × s8 sums would saturate.
    """
    onnx_runtime()
    from onnxruntime import quantization

    random = np.random.default_rng(0)
    batch = image.batch or 1
    feeds = (
        {
            image.name: image.normalize(
                np.stack([dead_leaves(image.height, image.width, random) for _ in range(batch)])
            )
        }
        for _ in range(-(-CALIBRATION_IMAGES // batch))
    )

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    # The quantizer logs advice through the root logger, and would install a handler there to do so.
    root, silence = logging.getLogger(), logging.NullHandler()
    root.addHandler(silence)
    try:
        quantization.quantize_static(
            source,
            out,
            Reader(),
            per_channel=True,
            reduce_range=seven_bits,
            activation_type=quantization.QuantType.QUInt8,
        )
    finally:
        root.removeHandler(silence)


def dead_leaves(height: int, width: int, random: np.random.Generator) -> np.ndarray:
    """Overlapping shapes with a power law of sizes, which have the edge statistics of photographs."""
    image = np.full((height, width), 128, np.uint8)
    smallest = random.uniform(1, 6)
    for _ in range(int(height * width / smallest**2 / 8)):
        radius = int(min(smallest / np.sqrt(1 - random.random()), width / 3))
        x, y, shade = int(random.integers(width)), int(random.integers(height)), int(random.integers(256))
        if random.random() < 0.5:
            cv2.circle(image, (x, y), radius, (shade,), -1, cv2.LINE_AA)
        else:
            reach = int(radius * random.uniform(0.3, 3))
            cv2.rectangle(image, (x - radius, y - reach), (x + radius, y + reach), (shade,), -1)
    return cv2.GaussianBlur(image, (0, 0), random.uniform(0.3, 1.0))
