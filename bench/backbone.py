"""Image files to VGG features, against the forward pass alone of torch and OpenVINO, and their memory."""

import sys
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image
from safetensors.numpy import save_file

from bench.inputs import write_long_video
from bench.output import share_of_limit
from bench.random_weights import random_vgg
from bench.record import Section, best_time, command_megabytes, require_agreement, time_command
from fastcdfg.datasets.domains import Domain
from fastcdfg.datasets.synthetic import CAMERAS
from fastcdfg.descriptors.network import VggDescriptor
from fastcdfg.descriptors.session import OnnxNetwork
from fastcdfg.descriptors.weights import SIDE, layer_specs, locate_weights, read_layers
from fastcdfg.support.runtime import Runtime
from fastcdfg.video import ArrayClip, find_clips

Forward = Callable[[], np.ndarray]


def run(domain: Domain, scratch: Path, quick: bool) -> list[Section]:
    folder = scratch / "images"
    folder.mkdir()
    frames = (frame for clip in domain.train + domain.test for frame in clip.grey_frames())
    for number, frame in enumerate(islice(frames, 2 if quick else 1800)):
        Image.fromarray(frame).save(folder / f"{number:05}.jpg", quality=95)
    save_file(random_vgg("vgg19"), random_weights := scratch / "random.safetensors")
    rows = [] if quick else _race("vgg16", None, folder, scratch, quick)
    rows += _race("vgg19", random_weights, folder, scratch, quick)
    method = (
        f"The command is `fastcdfg features` on {number + 1:,} JPEG files from {domain.name}, with no "
        "features cached and start-up included; one run. The other rows are the forward pass alone on 24 "
        "frames, the best of three. OpenVINO runs the same int8 graph as ONNX Runtime. Limit compares the "
        "multiply-adds of plain convolution with the machine's float32 product rate, so doing less work "
        "passes 100%. Error is relative to torch's features. VGG-19 has random weights, which serve for "
        "timing alone."
    )
    return [Section("The backbone", method, rows)]


def memory(scratch: Path, quick: bool) -> list[Section]:
    if quick:  # The weights would be a download.
        return []
    clip = write_long_video(scratch / "vgg-memory.mp4", CAMERAS[0], 120)
    locate_weights("vgg16", None)
    most = Runtime().thread_count
    rows: list[dict[str, Any]] = []
    for number, (kernels, threads) in enumerate(
        [("not compiled", most), ("compiled", most), ("compiled", 1)]
    ):
        megabytes = command_megabytes(
            *("features", clip, "--descriptor", "vgg16", "--device", "cpu", "--threads", threads),
            *("--out", scratch / "vgg-memory.npy"),
            FASTCDFG_CACHE=scratch / f"vgg-memory-{number}",
            NUMBA_CACHE_DIR=scratch / "vgg-memory-kernels",
        )
        rows.append({"kernels": kernels, "threads": threads, "peak MB": megabytes})
    method = (
        "The largest resident memory of `fastcdfg features --descriptor vgg16` and its workers on 120 frames "
        "of H.264, sampled every 10 ms. The packed weights take 357 MB of it."
    )
    return [Section("The peak memory of VGG-16", method, rows)]


def multiply_adds(name: str) -> int:
    total, side = 0, SIDE
    for spec in layer_specs(name):
        total += int(np.prod(spec.shape)) * (side**2 if len(spec.shape) == 4 else 1)
        side //= 2 if spec.pool else 1
    return total


def _race(name: str, weights: Path | None, folder: Path, scratch: Path, quick: bool) -> list[dict[str, Any]]:

    def open_at(precision: str) -> VggDescriptor:
        return VggDescriptor(name, Runtime("cpu", precision, weights=weights))

    grey = np.stack(
        [cv2.resize(frame, (SIDE, SIDE)) for frame in islice(find_clips(folder)[0].grey_frames(), 24)]
    )
    results = {}
    for engine, forward in _forward_passes(open_at, grey, with_int8=weights is None):
        seconds, found = best_time(forward, 1 if quick else 3)
        results[engine] = seconds / len(grey), found
    out, cache = scratch / f"{name}.npy", scratch / f"cache-{name}"
    options = ["--descriptor", name, "--device", "cpu", *(["--weights", weights] if weights else [])]
    seconds = time_command("features", folder, "--out", out, *options, cache=cache)
    described = np.load(out)
    results["fastcdfg int16, the command"] = seconds / len(described), described[: len(grey)]
    (base, expected), rows = results["torch fp32"], []
    for engine, (seconds, found) in results.items():
        error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
        require_agreement(f"{engine} and torch", error, 0.3 if "int8" in engine else 5e-3)
        speed = {
            "frames/s": 1 / seconds,
            "× torch": base / seconds,
            "limit": share_of_limit(multiply_adds(name), seconds),
        }
        rows.append(
            {"network": f"{name} (random)" if weights else name, "engine": engine, **speed, "error": error}
        )
    return rows


def _forward_passes(open_at: Any, grey: np.ndarray, *, with_int8: bool) -> Iterator[tuple[str, Forward]]:
    """One at a time, so that each engine's memory is free before the next is timed."""

    def describe(descriptor: VggDescriptor) -> Forward:
        descriptor.engine.run(grey[:1])
        return lambda: np.concatenate([rows for _, rows in descriptor.describe([ArrayClip(grey)])])

    exact = open_at("fp32")
    assert isinstance(exact.engine, OnnxNetwork)
    images = exact.engine.input.normalize(grey)
    yield "torch fp32", _torch(exact, images)
    yield "ONNX Runtime fp32", describe(exact)
    if with_int8:
        yield "ONNX Runtime int8", describe(quantized := open_at("int8"))
        yield "OpenVINO int8", _openvino(quantized.onnx_file(), images)
    yield "fastcdfg int16", describe(open_at("int16"))


def _torch(descriptor: VggDescriptor, images: np.ndarray) -> Forward:
    import torch
    import torchvision

    with torch.device("meta"):
        model = torchvision.models.get_model(descriptor.name).eval()
    model.classifier = model.classifier[:5]
    arrays = (array for layer in read_layers(descriptor.name, descriptor.source) for array in layer[:2])
    model.load_state_dict(
        dict(zip(model.state_dict(), map(torch.from_numpy, arrays), strict=True)), assign=True
    )
    model = model.to(memory_format=torch.channels_last)
    batches = torch.from_numpy(images).contiguous(memory_format=torch.channels_last).split(12)
    return torch.inference_mode()(lambda: torch.cat([model(batch) for batch in batches]).numpy())


def _openvino(path: Path, images: np.ndarray) -> Forward:
    # Importing OpenVINO reports to its makers, unless this module is missing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    batches = np.split(images, 2)
    model.reshape(batches[0].shape)
    compiled = core.compile_model(model, "CPU")
    return lambda: np.concatenate([compiled(batch)[0] for batch in batches])
