"""What `run.json` records of a sweep's settings, software and input."""

import platform
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from fastcdfg.datasets.domains import Domain
from fastcdfg.evaluation.bootstrap import RESAMPLES
from fastcdfg.learn.own_estimators import OwnEstimator
from fastcdfg.support.cache import content_key
from fastcdfg.support.versions import versions
from fastcdfg.sweeps.analysis import bootstrap_seed
from fastcdfg.sweeps.grid import Grid
from fastcdfg.sweeps.plan import Plan
from fastcdfg.video import Clip
from fastcdfg_kernels.krylov import SEED

_LIBRARIES = (
    "fastcdfg",
    "numpy",
    "numba",
    "onnxruntime",
    "onnxruntime-gpu",
    "opencv-python-headless",
    "av",
    "pillow",
)


def describe_run(grid: Grid, plans: Sequence[Plan], domains: Sequence[Domain], device: str) -> dict[str, Any]:
    """What it takes to run the sweep again, and to tell whether its input has changed."""

    def hashes(clips: Sequence[Clip]) -> list[dict[str, str]]:
        return [{"clip": clip.name, "sha256": clip.digest} for clip in clips]

    def label_facts(domain: Domain) -> dict[str, Any]:
        lengths = [clip.length for clip in domain.test]
        labels = domain.labels(lengths)
        by_clip = np.split(labels.astype(int), np.cumsum(lengths)[:-1])
        events = sum(np.count_nonzero(np.diff(flags, prepend=0) == 1) for flags in by_clip)
        return {"labels": content_key(labels.tolist()), "events": int(events)}

    return {
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()} | versions(_LIBRARIES),
        "platform": platform.platform(),
        "device": device,
        "threads": grid.runtime.threads,
        "colour": grid.colour,
        "fps": grid.fps,
        "force_fps": grid.force_fps,
        "train_frames": grid.train_frames,
        "seeds": {"solvers": SEED, "bootstrap": {domain.name: bootstrap_seed(domain) for domain in domains}},
        "resamples": RESAMPLES,
        "settings": [settings.columns() for settings in grid.settings],
        "fingerprints": {
            role: {each.name: each.fingerprint for each in methods if isinstance(each, OwnEstimator)}
            for role, methods in (
                ("transfer", [settings.transfer for settings in grid.settings]),
                ("scorer", [settings.scorer for settings in grid.settings]),
            )
        },
        "target_frames": grid.target_frames,
        "scores": {name: str(folder) for name, folder in grid.scores.items()},
        "descriptors": [
            {
                "name": plan.name,
                "precision": plan.descriptor.precision,
                "identity": plan.descriptor.identity(domains[0].train[0]),
            }
            for plan in plans
        ],
        "domains": {
            domain.name: {
                "train": hashes(domain.train),
                "test": hashes(domain.test),
                **label_facts(domain),
            }
            for domain in domains
        },
    }
