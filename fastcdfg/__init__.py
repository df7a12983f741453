"""Video anomaly detection, and measures of how well one camera's model serves another."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastcdfg.backbone_export import export_backbone as export_backbone
    from fastcdfg.detector.detector import Detector as Detector
    from fastcdfg.detector.evaluation import evaluate as evaluate
    from fastcdfg.detector.outputs import score_clips as score_clips
    from fastcdfg.detector_export import export_detector as export_detector
    from fastcdfg.diagnosis import diagnose as diagnose
    from fastcdfg.errors import InputError as InputError
    from fastcdfg.estimators import PCA as PCA
    from fastcdfg.estimators import TCA as TCA
    from fastcdfg.estimators import OneClassSVM as OneClassSVM
    from fastcdfg.extract import features as features
    from fastcdfg.live.watching import watch as watch
    from fastcdfg.measures import compare_methods as compare_methods
    from fastcdfg.measures import g_comp as g_comp
    from fastcdfg.measures import g_part as g_part
    from fastcdfg.measures import generalization as generalization
    from fastcdfg.metrics import auc as auc
    from fastcdfg.metrics import eer as eer
    from fastcdfg.metrics import roc as roc
    from fastcdfg.preparation import prepare as prepare
    from fastcdfg.profiling import profile as profile
    from fastcdfg.similarity import rank_sources as rank_sources
    from fastcdfg.sweeps.results import SweepResults as SweepResults
    from fastcdfg.sweeps.results import load_results as load_results
    from fastcdfg.sweeps.run import sweep as sweep
    from fastcdfg.sweeps.run import sweep_size as sweep_size
    from fastcdfg.tracks.classifier import NaryTreeClassifier as NaryTreeClassifier
    from fastcdfg.tracks.generator import generate_tracks as generate_tracks

__version__ = "0.2.0"

# Resolved on first use, so that `fastcdfg --help` loads no numerical library.
_MODULE_OF = {
    "watch": "live.watching",
    "profile": "profiling",
    "prepare": "preparation",
    "diagnose": "diagnosis",
    "export_detector": "detector_export",
    "PCA": "estimators",
    "TCA": "estimators",
    "OneClassSVM": "estimators",
    "export_backbone": "backbone_export",
    "features": "extract",
    "auc": "metrics",
    "eer": "metrics",
    "roc": "metrics",
    "g_part": "measures",
    "g_comp": "measures",
    "generalization": "measures",
    "compare_methods": "measures",
    "rank_sources": "similarity",
    "sweep": "sweeps.run",
    "sweep_size": "sweeps.run",
    "SweepResults": "sweeps.results",
    "load_results": "sweeps.results",
    "InputError": "errors",
    "Detector": "detector.detector",
    "score_clips": "detector.outputs",
    "evaluate": "detector.evaluation",
    "NaryTreeClassifier": "tracks.classifier",
    "generate_tracks": "tracks.generator",
}

__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'fastcdfg' has no attribute {name!r}")
    return getattr(import_module(f"fastcdfg.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
