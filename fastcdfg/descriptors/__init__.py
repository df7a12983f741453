"""Descriptors turn frames into arrays. They are never fitted, so what they compute can be cached.

This is the one module that tells descriptors apart by their names.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastcdfg.descriptors.base import Descriptor
from fastcdfg.descriptors.weights import VGG_LAYERS
from fastcdfg.errors import InputError
from fastcdfg.support.files import StrPath
from fastcdfg.support.redaction import refuse_address
from fastcdfg.support.runtime import Runtime

if TYPE_CHECKING:
    from fastcdfg.datasets.domains import Domain

__all__ = [
    "MOTION",
    "Descriptor",
    "DescriptorChoice",
    "check_name",
    "default_name",
    "is_motion",
    "is_path",
    "needs_onnx",
    "open_descriptor",
    "timm_model",
]

DescriptorChoice = StrPath | Callable[..., Any]
"""A built-in name, `timm:NAME`, the path of an ONNX file or of a folder of features, or a function."""

MOTION, _TIMM = "motion", "timm:"


def _text(choice: DescriptorChoice) -> str:
    return os.fspath(choice) if isinstance(choice, str | os.PathLike) else ""


def is_motion(choice: DescriptorChoice) -> bool:
    return _text(choice).lower() == MOTION


def _is_vgg(choice: DescriptorChoice) -> bool:
    return _text(choice).lower() in VGG_LAYERS


def timm_model(choice: DescriptorChoice) -> str | None:
    """The NAME of `timm:NAME`."""
    return _text(choice)[len(_TIMM) :] if _text(choice).lower().startswith(_TIMM) else None


def is_path(choice: DescriptorChoice) -> bool:
    """Whether the choice can only mean a file or a folder."""
    return bool(_text(choice)) and not (is_motion(choice) or _is_vgg(choice) or timm_model(choice))


def needs_onnx(choice: DescriptorChoice) -> bool:
    """Whether the descriptor is a network, which on a GPU runs through ONNX Runtime."""
    return _is_vgg(choice) or bool(timm_model(choice)) or _text(choice).lower().endswith(".onnx")


def default_name(choice: DescriptorChoice) -> str:
    """What tables call a descriptor that the user has not named."""
    if callable(choice):
        return getattr(choice, "__name__", type(choice).__name__)
    return _text(choice).lower() if is_motion(choice) or _is_vgg(choice) else _text(choice) or str(choice)


def check_name(choice: DescriptorChoice) -> None:
    is_folder = is_path(choice) and Path(_text(choice)).is_dir()
    if not (callable(choice) or is_motion(choice) or needs_onnx(choice) or is_folder):
        refuse_address(_text(choice))
        raise InputError(
            "descriptor must be motion, vgg19, vgg16, timm:NAME, an .onnx file or a folder of features, "
            f"not {_text(choice) or choice!r}"
        )


def open_descriptor(
    choice: DescriptorChoice,
    runtime: Runtime | None = None,
    *,
    colour: bool = False,
    domains: Sequence["Domain"] = (),
) -> Descriptor:
    """It runs on the CPU unless `cuda` was chosen. A folder of features needs its `domains`."""
    runtime = runtime or Runtime()
    check_name(choice)
    if is_motion(choice):
        from fastcdfg.descriptors.motion import MotionDescriptor

        return MotionDescriptor()
    if not needs_onnx(choice):
        from fastcdfg.descriptors.own import FeatureFolder, FunctionDescriptor

        if callable(choice):
            return FunctionDescriptor(default_name(choice), choice, colour)
        return FeatureFolder(Path(choice), domains)
    from fastcdfg.descriptors.network import OnnxDescriptor, TimmDescriptor, VggDescriptor

    if _is_vgg(choice):
        return VggDescriptor(default_name(choice), runtime, colour)
    if timm_model(choice):
        return TimmDescriptor(_text(choice), runtime, colour)
    return OnnxDescriptor(Path(_text(choice)), runtime, colour)
