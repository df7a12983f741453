"""The embedding cue: an image network's features of the whole frame, scored by the one-class SVM."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from fastcdfg.descriptors import is_path, open_descriptor
from fastcdfg.detector.cues.base import Described, Describer, FrameScorer, Reading, ScoringCue, Stored
from fastcdfg.detector.recipe import Recipe
from fastcdfg.detector.view import Observation, View
from fastcdfg.errors import InputError
from fastcdfg.support.checks import PRECISIONS
from fastcdfg.support.modelfile import ModelFile
from fastcdfg.support.runtime import Runtime
from fastcdfg.video import ArrayClip
from fastcdfg_kernels.arrays import to_host

if TYPE_CHECKING:
    from fastcdfg.descriptors.network import NetworkDescriptor
    from fastcdfg.learn.pipeline import VectorModel

log = logging.getLogger("fastcdfg")

_DEVICE_OF = {"int8": "cpu", "int16": "cpu", "fp16": "cuda"}


class EmbeddingCue(ScoringCue):
    name, kind, has_heat, batch_size = "embedding", "presence", False, 128

    svm: "VectorModel"

    @classmethod
    def serves(cls, recipe: Recipe) -> bool:
        return recipe.uses_network

    @property
    def _is_named(self) -> bool:
        return not is_path(self.recipe.descriptor)

    @cached_property
    def network(self) -> "NetworkDescriptor":
        if self.runtime.weights and not self._is_named:
            raise InputError("weights are for vgg19, vgg16 and timm models; an .onnx file holds its own")
        return _open_network(self.recipe.descriptor, self.runtime, self.runtime.precision)

    @property
    def saturated_score(self) -> float:
        return self.svm.saturated_score

    def describer(self, fps: float | None) -> Describer:
        network = self.network

        def describe(observations: Sequence[Observation]) -> list[np.ndarray]:
            images = np.stack([each.full_grey() for each in observations])
            return [row for _, batch in network.describe([ArrayClip(images)]) for row in to_host(batch)]

        return describe

    def fit(self, normal: Described, source: Described | None = None) -> np.ndarray:
        from fastcdfg.detector.cues.svm import fit_svm

        rows, source_rows = np.stack(normal.frames), np.stack(source.frames) if source else None
        if not all(np.isfinite(part).all() for part in (rows, source_rows) if part is not None):
            raise InputError(f"{self.network.name} gave NaN or infinite features")
        settings, device = self.recipe.settings, self.network.device
        assert settings is not None
        self.svm = fit_svm(settings, rows, source_rows, device)
        return np.concatenate(
            [
                fit_svm(settings, rows[~held], source_rows, device).anomaly_scores(rows[held])
                for held in normal.folds()
            ]
        )

    def scorer(self, fps: float | None, name: str) -> FrameScorer:
        return _EmbeddingScorer(self.svm)

    def save(self) -> Stored:
        from fastcdfg.detector.cues.svm import svm_arrays

        network = self.network
        is_from_hub = self._is_named and not self.runtime.weights
        metadata = {
            "network_file": "" if is_from_hub else str(network.source.absolute()),
            "network_digest": network.digest,
            "network_precision": network.precision,
        }
        return metadata, svm_arrays(self.svm)

    def load(self, file: ModelFile, view: View) -> None:
        from fastcdfg.detector.cues.svm import read_svm

        place, digest, fitted_in = (
            file.setting(f"network_{name}", str) for name in ("file", "digest", "precision")
        )
        file.require(fitted_in in PRECISIONS, "network_precision")
        assert self.recipe.settings is not None
        self.svm = read_svm(file, self.recipe.settings, None)
        weights = self.runtime.weights or (_find(Path(place), Path(file.path)) if place else None)
        self.runtime = replace(self.runtime, weights=weights if self._is_named else None)
        precision = fitted_in if self.runtime.precision == "auto" else self.runtime.precision
        network = _open_network(
            self.recipe.descriptor if self._is_named else str(weights), self.runtime, precision
        )
        if network.digest != digest:
            raise InputError(f"{network.source}: these are not the weights that {file.path} was fitted with")
        if network.precision != fitted_in:
            log.warning(
                "warning: fitted in %s and scored in %s, so scores shift", fitted_in, network.precision
            )
        self.network = network


class _EmbeddingScorer(FrameScorer):
    def __init__(self, svm: "VectorModel") -> None:
        self._svm = svm

    def score(self, description: np.ndarray, elapsed: float) -> Reading:
        # Frames go singly, so that no batch changes the rounding.
        return Reading(float(self._svm.anomaly_scores(description[None])[0]), None)


def _open_network(name: str, runtime: Runtime, precision: str) -> "NetworkDescriptor":
    if runtime.device == "auto" and _DEVICE_OF.get(precision) == "cpu":
        runtime = replace(runtime, device="cpu")
    runtime = runtime.with_chosen_device(needs_onnx=True)
    if runtime.precision == "auto" and _DEVICE_OF.get(precision, runtime.device) != runtime.device:
        precision = "auto"  # The model's own precision does not run here.
    return cast("NetworkDescriptor", open_descriptor(name, replace(runtime, precision=precision)))


def _find(file: Path, model: Path) -> Path:
    for place in (model.with_name(file.name), file):
        if place.is_file():
            return place
    raise InputError(f"{model}: it needs {file}; copy that file beside the model, or name it with --weights")
