"""Ranking sources for a camera that has no labels, by the distance between their normal frames."""

import os
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from fastcdfg.datasets.domains import training_clips
from fastcdfg.descriptors import needs_onnx, open_descriptor
from fastcdfg.descriptors.store import describe_clips
from fastcdfg.errors import InputError
from fastcdfg.learn.pipeline import with_min_deviation
from fastcdfg.support.checks import as_list
from fastcdfg.support.files import StrPath
from fastcdfg.support.runtime import Runtime
from fastcdfg.sweeps.similarity import distances
from fastcdfg.video import Clip
from fastcdfg_kernels.arrays import to_host


def rank_sources(
    target: StrPath,
    sources: Iterable[StrPath] | Mapping[str, StrPath],
    descriptor: StrPath = "vgg19",
    *,
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    fps: float | None = None,
    force_fps: float | None = None,
    weights: StrPath | None = None,
    progress: bool = False,
) -> pl.DataFrame:
    """The columns rank, source, mmd and distance, by distance. Each path is a domain, a clip or a folder."""
    if not isinstance(sources, Mapping):
        sources = {os.fspath(path): path for path in as_list(sources)}
    if not sources:
        raise InputError("no source was given")
    own, others = (
        training_clips(target, fps, force_fps),
        [training_clips(path, fps, force_fps) for path in sources.values()],
    )
    runtime = Runtime(device, precision, threads, weights).with_chosen_device(
        needs_onnx=needs_onnx(descriptor)
    )
    opened = open_descriptor(descriptor, runtime)

    def vectors(clips: list[Clip]) -> np.ndarray:
        described = describe_clips(opened, clips, progress=progress)
        scene = opened.fit_scene(described)
        rows = np.concatenate([to_host(scene.vectors(rows)) for rows in described])
        return np.asarray(with_min_deviation(rows, opened.min_deviation))

    with runtime.limited():
        rows = vectors(own)
        found = [
            (name, *distances(vectors(clips), rows)) for name, clips in zip(sources, others, strict=True)
        ]
    table = pl.DataFrame(found, ["source", "mmd", "distance"], orient="row")
    return table.sort("distance", maintain_order=True).with_row_index("rank", 1)
