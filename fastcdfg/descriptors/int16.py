"""VGG on the CPU with a quarter of the multiplications, and those in 16-bit integers."""

import threading
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastcdfg.descriptors.int16_compiling import precompile_convolution
from fastcdfg.descriptors.weights import DEVIATION, MEAN, SIDE, Layer, StoredLayer
from fastcdfg_kernels.dense import BLOCK_ROWS, PackedWeights, dense_relu, pack_blocks
from fastcdfg_kernels.winograd import convolve, convolve_grey, pack_filters
from fastcdfg_kernels.workspace import Workspace

# How many frames go through a stage together, by the side of its maps in pixels. Large maps go a frame at a
# time, to stay in cache. Small ones make up about a hundred tiles, which share one reading of the weights.
_STAGE_FRAMES = {112: 1, 56: 1, 28: 2, 14: 6}
_BAND_ROWS = 28  # of the first layer at a time, which is 1.7 MB in place of 13; it is a whole number of tiles
_PACKED_ROWS = 32  # of a dense layer at a time, which is 3 MB of fc6
_WORKSPACE_VALUES = 1 << 23  # 34 MB, of which a full batch uses 17


class _Packed(NamedTuple):
    weights: PackedWeights
    bias: np.ndarray


class _Stage(NamedTuple):
    """The convolutions between two poolings. The last one pools."""

    side: int
    inputs: int
    layers: list[_Packed]


class Int16Vgg:
    """Each thread takes its own batches. A frame's features depend neither on its batch nor on threads."""

    batch_size = 2 * BLOCK_ROWS

    def __init__(self, layers: Iterable[StoredLayer], threads: int) -> None:
        precompile_convolution()
        self.workers = threads
        self._local = threading.local()
        first, *others = layers
        self._first = first.read()
        self._grey_filters, self._grey_bias = _fold_colours(self._first)
        self._stages: list[_Stage] = []
        self._dense: list[_Packed] = []
        stage, space = _Stage(SIDE, len(self._first.bias), []), Workspace(_WORKSPACE_VALUES)
        for layer in others:
            with space.temporary():
                if len(layer.spec.shape) == 2:
                    blocks = layer.row_blocks(space.array((_PACKED_ROWS, layer.spec.shape[1])))
                    self._dense.append(_Packed(pack_blocks(blocks, *layer.spec.shape), layer.bias()))
                    continue
                weight, bias, pool = layer.read(space.array(layer.spec.shape))
                stage.layers.append(_Packed(pack_filters(weight), bias))
            if pool:
                self._stages.append(stage)
                stage = _Stage(stage.side // 2, len(bias), [])
        self._pooled_shape = stage.side, stage.side, stage.inputs

    def run(self, frames: np.ndarray) -> np.ndarray:
        """fc7 for bytes of shape (batch, 224, 224) or, in RGB, (batch, 224, 224, 3)."""
        if not hasattr(self._local, "space"):
            self._local.space = Workspace(_WORKSPACE_VALUES)
        space = self._local.space
        with space.temporary():
            maps = space.array((len(frames), *self._pooled_shape))
            self._run_stages(self._stages, frames, maps, space)
            channels_first = maps.transpose(0, 3, 1, 2)
            rows = space.array(channels_first.shape)
            rows[...] = channels_first
            for layer in self._dense:
                rows = dense_relu(rows.reshape(len(frames), -1), layer.weights, layer.bias)
        return rows

    def _run_stages(
        self, stages: list[_Stage], frames: np.ndarray, out: np.ndarray, space: Workspace
    ) -> None:
        """Fill `out` with the maps that the last of the stages gives."""
        *earlier, stage = stages
        if not earlier:
            for frame, pooled in zip(frames, out, strict=True):
                self._run_first_stage(frame, pooled, space)
            return
        for start in range(0, len(frames), _STAGE_FRAMES[stage.side]):
            group = slice(start, start + _STAGE_FRAMES[stage.side])
            with space.temporary():
                maps = space.array((len(frames[group]), stage.side, stage.side, stage.inputs))
                self._run_stages(earlier, frames[group], maps, space)
                _convolve_stage(maps, stage.layers, out[group], space)

    def _run_first_stage(self, frame: np.ndarray, out: np.ndarray, space: Workspace) -> None:
        """The first two layers, a band of rows at a time, so that the map between them stays in cache."""
        [(weights, bias)] = self._stages[0].layers
        is_grey = frame.ndim == 2
        padded = np.pad(frame.astype(np.float32), 1) if is_grey else _normalize_and_pad(frame)
        with space.temporary():
            band = space.array((_BAND_ROWS + 2, SIDE, len(self._first.bias)))
            for top in range(0, SIDE, _BAND_ROWS):
                # The band reaches a row further on each side, which is zero outside the frame.
                band[[0, -1]] = 0
                start, stop = max(top - 1, 0), min(top + _BAND_ROWS + 1, SIDE)
                inside = band[start - top + 1 : stop - top + 1]
                if is_grey:
                    convolve_grey(padded, self._grey_filters, self._grey_bias, inside, start)
                else:
                    _convolve_colour(padded[start : stop + 2], self._first, inside)
                convolve(
                    band[None], weights, bias, True, out[None, top // 2 : (top + _BAND_ROWS) // 2], space
                )


def _convolve_stage(maps: np.ndarray, layers: list[_Packed], out: np.ndarray, space: Workspace) -> None:
    """Each layer writes over the input of the one before it, if that has the same shape."""
    spare = None
    for weights, bias in layers[:-1]:
        shape = (*maps.shape[:3], len(bias))
        result = spare if spare is not None and spare.shape == shape else space.array(shape)
        convolve(maps, weights, bias, False, result, space)
        spare, maps = maps, result
    convolve(maps, *layers[-1], True, out, space)


def _normalize_and_pad(frame: np.ndarray) -> np.ndarray:
    normalized = (frame / np.float32(255) - np.array(MEAN, np.float32)) / np.array(DEVIATION, np.float32)
    return np.pad(normalized, [(1, 1), (1, 1), (0, 0)])


def _convolve_colour(padded: np.ndarray, layer: Layer, out: np.ndarray) -> None:
    """The first layer in float32. With three inputs, it is too narrow for the Winograd kernel."""
    patches = sliding_window_view(padded, (3, 3), axis=(0, 1))
    np.matmul(patches.reshape(len(out), SIDE, -1), layer.weight.reshape(len(layer.bias), -1).T, out=out)
    out += layer.bias
    np.maximum(out, 0, out=out)


def _fold_colours(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """The first layer and the normalization as one filter on grey bytes.

    The padding is zero after normalization, so the mean's share of the bias differs along the border.
    """
    weight = layer.weight / np.array(DEVIATION)[:, None, None]
    filters = weight.sum(axis=1).transpose(1, 2, 0) / 255
    taps_inside = np.array([[0, 1, 1], [1, 1, 1], [1, 1, 0]])
    bias = layer.bias - np.einsum("kcyx,c,ay,bx->abk", weight, MEAN, taps_inside, taps_inside)
    return np.ascontiguousarray(filters, np.float32), np.ascontiguousarray(bias, np.float32)
