"""Descriptors that are image networks: a vector for each frame, from that frame alone."""

import logging
import platform
import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from fastcdfg.descriptors.base import Descriptor
from fastcdfg.descriptors.session import OnnxNetwork
from fastcdfg.descriptors.weights import SIDE, locate_weights, read_layers, stored_layers
from fastcdfg.errors import InputError
from fastcdfg.support.ahead import map_ahead
from fastcdfg.support.cache import cached_network, content_key, file_digest
from fastcdfg.support.profiling import stage
from fastcdfg.support.runtime import Runtime
from fastcdfg.video import Clip, Frame
from fastcdfg_kernels.arrays import Array
from fastcdfg_kernels.simd import CPU_FEATURES

log = logging.getLogger("fastcdfg")

REVISION = 1
"""Raise this with any change to the preprocessing or the arithmetic, so that no cache is served stale."""

_RESIZED_AHEAD = 8  # frames for each clip; at 1080p, each waits in 3 MB

_LACKS_VNNI = platform.machine().lower() in ("x86_64", "amd64") and not CPU_FEATURES & {
    "avx512vnni",
    "avxvnni",
}


class Engine(Protocol):
    batch_size: int
    workers: int

    def run(self, frames: np.ndarray) -> Array: ...


class _Loaded(NamedTuple):
    """An engine and its threads, which outlive a call so that a live stream does not start new ones."""

    engine: Engine
    network_threads: ThreadPoolExecutor
    resizing_threads: ThreadPoolExecutor


_LOADING = threading.Lock()


class NetworkDescriptor(Descriptor):
    """The network is loaded only when a frame needs it, so that cached features cost nothing."""

    precision: str

    def __init__(self, name: str, source: Path, precision: str, runtime: Runtime, colour: bool) -> None:
        device = "cuda" if runtime.device == "cuda" else "cpu"
        if device == "cuda" and precision in ("int8", "int16"):
            raise InputError(f"precision {precision} runs on the CPU only; use --device cpu, or fp16")
        if device == "cpu" and precision == "fp16":
            raise InputError("precision fp16 needs --device cuda; on the CPU, use auto, fp32 or int8")
        self.name, self.source, self.device, self.precision = name, source, device, precision
        self._threads, self._colour = runtime.thread_count, colour
        # On a CPU, the network needs every thread. A GPU outruns one thread that decodes and resizes.
        self.is_thread_safe = device == "cuda"
        self._loaded: _Loaded | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_loaded": None}

    @cached_property
    def digest(self) -> str:
        return file_digest(self.source)

    def identity(self, clip: Clip | None = None) -> object:
        return (*self._network_identity(), "colour") if self._colour else self._network_identity()

    def _network_identity(self) -> tuple[object, ...]:
        return REVISION, self.digest, self.precision, self.precision == "int8" and _LACKS_VNNI

    @abstractmethod
    def fp32_file(self) -> Path: ...

    @property
    @abstractmethod
    def size(self) -> tuple[int, int]:
        """The width and height of the input."""

    @property
    def engine(self) -> Engine:
        return self._load_once().engine

    def _load_once(self) -> _Loaded:
        with _LOADING:
            if self._loaded is None:
                with stage("load"):
                    engine = self._load()
                pools = ThreadPoolExecutor(engine.workers), ThreadPoolExecutor(self._threads)
                self._loaded = _Loaded(engine, *pools)
            return self._loaded

    def onnx_file(self) -> Path:
        """The graph at this precision."""
        if self.precision == "fp32":
            return self.fp32_file()
        return cached_network(content_key(self._network_identity()), self._convert)

    def _load(self) -> Engine:
        return OnnxNetwork(self.onnx_file(), self.device, self._threads, allow_tf32=self.precision != "fp32")

    def _convert(self, out: Path) -> None:
        from fastcdfg.descriptors.convert import write_fp16, write_int8

        source = self.fp32_file()
        if self.precision == "fp16":
            write_fp16(source, out)
        else:
            write_int8(source, out, OnnxNetwork(source, "cpu", self._threads).input, seven_bits=_LACKS_VNNI)

    def describe(self, clips: Sequence[Clip]) -> Iterator[tuple[int, Array]]:
        """This thread decodes while others run the network. Batches span clips, to keep those busy."""
        (engine, network_threads, resizing_threads), size = self._load_once(), self.size

        def prepare(indexed: tuple[int, Frame]) -> tuple[int, np.ndarray]:
            with stage("resize", 1):
                pixels = indexed[1].pixels
                image = pixels.rgb() if self._colour else pixels.grey()
                # The paper resizes straight to the input's size, with no crop.
                return indexed[0], cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)

        def run(batch: list[tuple[int, np.ndarray]]) -> tuple[tuple[int, ...], Array]:
            clip_indices, images = zip(*batch, strict=True)
            with stage("descriptor", len(images)):
                return clip_indices, engine.run(np.stack(images))

        frames = ((index, frame) for index, clip in enumerate(clips) for frame in clip.frames())
        images = (
            map_ahead(resizing_threads, prepare, frames, _RESIZED_AHEAD)
            if self.is_thread_safe
            else map(prepare, frames)
        )
        # A short job is shared out as well.
        count = max(1, min(engine.batch_size, -(-sum(clip.length for clip in clips) // engine.workers)))
        batches = iter(lambda: list(islice(images, count)), [])
        for clip_indices, rows in map_ahead(network_threads, run, batches, 2 * engine.workers):
            start = 0
            for clip_index, same in groupby(clip_indices):
                stop = start + len(list(same))
                yield clip_index, rows[start:stop]
                start = stop


class VggDescriptor(NetworkDescriptor):
    size = SIDE, SIDE

    def __init__(self, name: str, runtime: Runtime, colour: bool = False) -> None:
        precision = runtime.precision
        if precision == "auto":
            precision = "fp16" if runtime.device == "cuda" else "int16"
        super().__init__(name, locate_weights(name, runtime.weights), precision, runtime, colour)

    def fp32_file(self) -> Path:
        def build(out: Path) -> None:
            from fastcdfg.descriptors.graph import vgg_graph

            out.write_bytes(vgg_graph(read_layers(self.name, self.source)).SerializeToString())

        return cached_network(content_key(REVISION, self.digest, "fp32"), build)

    def _load(self) -> Engine:
        if self.precision != "int16":
            return super()._load()
        from fastcdfg.descriptors.int16 import Int16Vgg

        # BLAS rounds differently with more threads, which would change how some weights are quantized.
        with Runtime(threads=1).limited():
            return Int16Vgg(stored_layers(self.name, self.source), self._threads)


def _refuse_int16(network: str | Path, runtime: Runtime) -> None:
    if runtime.precision == "int16":
        raise InputError(f"{network}: precision int16 is for vgg19 and vgg16 only")


class OnnxDescriptor(NetworkDescriptor):
    """A user's own network. Nothing is known of how it bears rounding, so `auto` runs it as it is."""

    def __init__(self, path: Path, runtime: Runtime, colour: bool = False) -> None:
        precision = runtime.precision
        if not path.is_file():
            raise InputError(f"{path}: no such ONNX file")
        _refuse_int16(path, runtime)
        super().__init__(str(path), path, "fp32" if precision == "auto" else precision, runtime, colour)

    @cached_property
    def digest(self) -> str:
        """Large networks keep their weights in files beside the graph, and those count too."""
        import onnx
        from google.protobuf.message import DecodeError

        try:
            graph = onnx.load(self.source, format="protobuf", load_external_data=False).graph
        except DecodeError as error:
            raise InputError(f"{self.source}: not an ONNX file, or one that was cut short") from error
        tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
        beside = {
            entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"
        }
        files = [self.source, *(self.source.parent / name for name in sorted(beside))]
        if missing := [file for file in files if not file.is_file()]:
            raise InputError(f"{missing[0]}: this file of the network's weights is missing")
        return content_key([file_digest(file) for file in files])

    def fp32_file(self) -> Path:
        return self.source

    @property
    def size(self) -> tuple[int, int]:
        assert isinstance(self.engine, OnnxNetwork)
        return self.engine.input.width, self.engine.input.height


class TimmDescriptor(OnnxDescriptor):
    """A model of the timm library without its classifier. It is exported once, and kept in the cache."""

    def __init__(self, name: str, runtime: Runtime, colour: bool = False) -> None:
        self.name, self._weights = name, Path(runtime.weights).absolute() if runtime.weights else None
        if self._weights and not self._weights.is_file():
            raise InputError(f"{self._weights}: no such weights file")
        _refuse_int16(name, runtime)
        self._key = content_key(REVISION, name, self._weights and file_digest(self._weights))
        super().__init__(self.fp32_file(), runtime, colour)
        self.name, self.source = name, self._weights or self.source

    @cached_property
    def digest(self) -> str:
        """A hash of the weights, which stays the same when another release of torch exports them again."""
        import onnx

        metadata = {entry.key: entry.value for entry in onnx.load(self.fp32_file()).metadata_props}
        return content_key(self.name, [metadata[key] for key in ("weights_sha256", "mean", "std")])

    def fp32_file(self) -> Path:
        """A worker of a cluster exports into its own cache."""

        def export(out: Path) -> None:
            from fastcdfg.descriptors.backbone_export import export_backbone

            log.info("exporting %s to ONNX, once", self.name)
            export_backbone(self.name, out, weights=self._weights)

        return cached_network(self._key, export)
