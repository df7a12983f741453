"""Video anomaly detection, and measures of how well one camera's model serves another."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastcdfg.descriptors.backbone_export import export_backbone as export_backbone
    from fastcdfg.descriptors.extract import features as features
    from fastcdfg.detector.detector import Detector as Detector
    from fastcdfg.detector.evaluation import evaluate as evaluate
    from fastcdfg.detector.export import export_detector as export_detector
    from fastcdfg.detector.outputs import score_clips as score_clips
    from fastcdfg.errors import InputError as InputError
    from fastcdfg.estimators import PCA as PCA
    from fastcdfg.estimators import TCA as TCA
    from fastcdfg.estimators import OneClassSVM as OneClassSVM
    from fastcdfg.evaluation.cdfg import compare_methods as compare_methods
    from fastcdfg.evaluation.cdfg import g_comp as g_comp
    from fastcdfg.evaluation.cdfg import g_part as g_part
    from fastcdfg.evaluation.cdfg import generalization as generalization
    from fastcdfg.evaluation.metrics import auc as auc
    from fastcdfg.evaluation.metrics import average_precision as average_precision
    from fastcdfg.evaluation.metrics import eer as eer
    from fastcdfg.evaluation.metrics import macro_auc as macro_auc
    from fastcdfg.evaluation.metrics import roc as roc
    from fastcdfg.live.diagnosis import diagnose as diagnose
    from fastcdfg.live.preparation import prepare as prepare
    from fastcdfg.live.site.supervisor import watch_site as watch_site
    from fastcdfg.live.watching import watch as watch
    from fastcdfg.support.profiling import profile as profile
    from fastcdfg.sweeps.results import SweepResults as SweepResults
    from fastcdfg.sweeps.results import load_results as load_results
    from fastcdfg.sweeps.run import sweep as sweep
    from fastcdfg.sweeps.run import sweep_size as sweep_size
    from fastcdfg.sweeps.sources import rank_sources as rank_sources
    from fastcdfg.tracks.classifier import NaryTreeClassifier as NaryTreeClassifier
    from fastcdfg.tracks.generator import generate_tracks as generate_tracks
    from fastcdfg.tracks.objects.analyzer import TrackAnalyzer as TrackAnalyzer
    from fastcdfg.tracks.objects.extraction import extract_tracks as extract_tracks

__version__ = "0.3.0"

# Resolved on first use, so that `fastcdfg --help` loads no numerical library.
_MODULE_OF = {
    "watch": "live.watching",
    "watch_site": "live.site.supervisor",
    "profile": "support.profiling",
    "prepare": "live.preparation",
    "diagnose": "live.diagnosis",
    "export_detector": "detector.export",
    "PCA": "estimators",
    "TCA": "estimators",
    "OneClassSVM": "estimators",
    "export_backbone": "descriptors.backbone_export",
    "features": "descriptors.extract",
    "auc": "evaluation.metrics",
    "eer": "evaluation.metrics",
    "macro_auc": "evaluation.metrics",
    "average_precision": "evaluation.metrics",
    "roc": "evaluation.metrics",
    "g_part": "evaluation.cdfg",
    "g_comp": "evaluation.cdfg",
    "generalization": "evaluation.cdfg",
    "compare_methods": "evaluation.cdfg",
    "rank_sources": "sweeps.sources",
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
    "extract_tracks": "tracks.objects.extraction",
    "TrackAnalyzer": "tracks.objects.analyzer",
}

__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'fastcdfg' has no attribute {name!r}")
    return getattr(import_module(f"fastcdfg.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
