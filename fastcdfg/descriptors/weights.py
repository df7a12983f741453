"""VGG's architecture, and its weights from the Hugging Face hub or a safetensors file."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from fastcdfg.errors import InputError
from fastcdfg.support.files import StrPath
from fastcdfg.support.workers import call_in_worker

log = logging.getLogger("fastcdfg")

VGG_LAYERS = {"vgg19": (2, 2, 4, 4, 4), "vgg16": (2, 2, 3, 3, 3)}
"""How many convolutions stand before each pooling."""

SIDE, WIDTH = 224, 4096
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CHANNELS = (64, 128, 256, 512, 512)
_PIECE_BYTES = 1 << 18  # read at a time; the allocator would keep the memory of larger temporary arrays
_REPOSITORY, _HUB_FILE = "timm/{}.tv_in1k", "model.safetensors"


class LayerSpec(NamedTuple):
    keys: tuple[str, ...]  # torchvision's name, then timm's if it differs
    shape: tuple[int, ...]  # (outputs, inputs, 3, 3) or (outputs, inputs)
    pool: bool = False


class Layer(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray
    pool: bool


def layer_specs(name: str) -> Iterator[LayerSpec]:
    """The layers up to fc7."""
    index, inputs = 0, 3
    for count, outputs in zip(VGG_LAYERS[name], _CHANNELS, strict=True):
        for place in range(1, count + 1):
            yield LayerSpec((f"features.{index}",), (outputs, inputs, 3, 3), place == count)
            index, inputs = index + (3 if place == count else 2), outputs
    yield LayerSpec(("classifier.0", "pre_logits.fc1"), (WIDTH, inputs * 7 * 7))
    yield LayerSpec(("classifier.3", "pre_logits.fc2"), (WIDTH, WIDTH))


def locate_weights(name: str, weights: StrPath | None) -> Path:
    """The user's file, or else the hub's, which is downloaded once. Its layers are checked, but not read."""
    path = Path(weights) if weights else fetched_weights(name) or _fetch(name)
    if not path.is_file():
        raise InputError(f"{path}: no such weights file")
    _layer_keys(name, path)
    return path


def read_layers(name: str, path: Path) -> Iterator[Layer]:
    """The layers in float32, one at a time."""
    return (layer.read() for layer in stored_layers(name, path))


@dataclass(frozen=True)
class StoredLayer:
    path: Path
    key: str
    spec: LayerSpec

    def read(self, out: np.ndarray | None = None) -> Layer:
        """The whole layer. Its weights go into `out`, if that is given."""
        weight = np.empty(self.spec.shape, np.float32) if out is None else out
        return Layer(self._fill(weight, "weight"), self.bias(), self.spec.pool)

    def bias(self) -> np.ndarray:
        return self._fill(np.empty(self.spec.shape[0], np.float32), "bias")

    def row_blocks(self, out: np.ndarray) -> Iterator[np.ndarray]:
        """A dense layer's weights, each block of rows in `out` in turn. Whole, fc6 takes 411 MB."""
        return (self._fill(out, "weight", first) for first in range(0, self.spec.shape[0], len(out)))

    def _fill(self, out: np.ndarray, part: str, first: int = 0) -> np.ndarray:
        step = max(1, _PIECE_BYTES // out[0].nbytes)
        # What has been read of a mapped file stays in memory until the file is closed.
        with safe_open(self.path, "numpy") as tensors:
            stored = tensors.get_slice(f"{self.key}.{part}")
            for start in range(0, len(out), step):
                piece = out[start : start + step]
                piece[...] = stored[first + start : first + start + len(piece)].reshape(piece.shape)
        if not np.isfinite(out.sum()):
            raise InputError(f"{self.path}: the weights of {self.key} hold NaN or infinity")
        return out


def stored_layers(name: str, path: Path) -> list[StoredLayer]:
    return [StoredLayer(path, *each) for each in zip(_layer_keys(name, path), layer_specs(name), strict=True)]


def _layer_keys(name: str, path: Path) -> list[str]:
    try:
        with safe_open(path, "numpy") as tensors:
            slices = {key: tensors.get_slice(key) for key in tensors.keys()}  # noqa: SIM118
            shapes = {key: tuple(part.get_shape()) for key, part in slices.items()}
            types = {key: part.get_dtype() for key, part in slices.items()}
    except SafetensorError as error:
        raise InputError(
            f"{path}: not a whole safetensors file; for a torch checkpoint, use `fastcdfg export backbone`"
        ) from error
    keys = []
    for spec in layer_specs(name):
        key = next((key for key in spec.keys if f"{key}.weight" in shapes), spec.keys[0])
        found = shapes.get(f"{key}.weight", ())
        # timm keeps the two dense layers as convolutions.
        flat = (*found[:1], int(np.prod(found[1:]))) if len(spec.shape) == 2 else found
        if flat != spec.shape or shapes.get(f"{key}.bias") != spec.shape[:1]:
            raise InputError(f"{path}: these are not {name} weights ({key} is missing or has another shape)")
        if other := {types[f"{key}.weight"], types[f"{key}.bias"]} - {"F16", "F32", "F64"}:
            raise InputError(f"{path}: {key} is stored as {other.pop()}; save the weights as float32")
        keys.append(key)
    return keys


def hub_client() -> Any:
    """The hub's client, which would otherwise tell the hub about this machine's software."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    return huggingface_hub


def fetched_weights(name: str) -> Path | None:
    """The file in the hub's cache, found by its documented layout: loading the client takes 7 MB."""
    hub_client()
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = Path(HF_HUB_CACHE, "models--" + _REPOSITORY.format(name).replace("/", "--"))
    with suppress(OSError):
        path = folder / "snapshots" / (folder / "refs/main").read_text() / _HUB_FILE
        return path if path.is_file() else None
    return None


def _download(repository: str) -> Path:
    return Path(hub_client().hf_hub_download(repository, _HUB_FILE))


def _fetch(name: str) -> Path:
    repository = _REPOSITORY.format(name)
    log.info("fetching the weights of %s from the Hugging Face hub (about 550 MB, once)", name)
    # A download leaves 27 MB behind in its process. If the worker fails, a second try here finds the cause.
    call_in_worker(partial(_download, repository))
    try:
        return fetched_weights(name) or _download(repository)
    except Exception as error:  # The hub's client and its transports share no error type.
        cause = " ".join(str(error.__cause__ or error).split())[:100]
        other = next(other for other in VGG_LAYERS if other != name)
        raise InputError(
            f"the weights of {name} could not be fetched from {repository} ({cause}); "
            f"pass a safetensors file with --weights, choose --descriptor {other} or motion, "
            "or make an .onnx file with `fastcdfg export backbone`"
        ) from error
