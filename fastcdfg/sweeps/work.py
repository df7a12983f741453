"""Doing one job of a sweep, in this process or on a worker."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from fastcdfg.datasets.domains import Domain
from fastcdfg.descriptors import Descriptor
from fastcdfg.descriptors.base import Scene
from fastcdfg.errors import InputError
from fastcdfg.learn.pipeline import ModelBuilder, require_same_width, with_min_deviation
from fastcdfg.learn.settings import Settings
from fastcdfg.support.devices import to_device
from fastcdfg.support.runtime import Runtime
from fastcdfg.sweeps.plan import ALL_FRAMES, DistanceJob, Job, ScoringJob, TrainingSet
from fastcdfg.sweeps.similarity import distances
from fastcdfg_kernels.arrays import Array, array_namespace, to_host
from fastcdfg_kernels.distances import DistanceCache

Item = TypeVar("Item")


@dataclass(frozen=True)
class DomainVectors:
    """A domain's training rows and test rows, for each size of its training set."""

    train: dict[int, Array]
    test: dict[int, Array]
    test_lengths: list[int]

    def __sizeof__(self) -> int:
        """Dask goes by this when it places data on workers, and when it spills it to disk."""
        return sum({id(rows): rows.nbytes for rows in (*self.train.values(), *self.test.values())}.values())


@dataclass(frozen=True)
class Record:
    """A finished cell's score for each test frame, or a distance, with facts about how it came about."""

    values: np.ndarray
    facts: dict[str, Any]


@dataclass
class Outcome:
    records: dict[str, Record] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    seconds: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def stage(self, name: str | None, keys: Iterable[str] = ()) -> Iterator[None]:
        """Time a stage, if it is named. If it fails, so do its `keys`, and the work goes on."""
        start = time.perf_counter()
        try:
            yield
        except Exception as error:
            # A full disk would fail everything that follows, so it ends the sweep.
            if isinstance(error, OSError) or not keys:
                raise
            self.fail(keys, error)
        finally:
            self.seconds.update({name: time.perf_counter() - start} if name else {})

    def fail(self, keys: Iterable[str], error: BaseException) -> None:
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        self.failures |= {key: " ".join(cause.split()) for key in keys if key not in self.records}


def domain_vectors(
    descriptor: Descriptor, domain: Domain, described: Sequence[Array], sizes: Sequence[int], runtime: Runtime
) -> DomainVectors:
    """Turn the descriptions of the training clips and then the test clips into vectors.

    The scene step is fitted on the first normal frames alone, once for each of the `sizes`.
    """
    clips = domain.train + domain.test
    for clip, rows in zip(clips, described, strict=True):
        if not descriptor.learns_scene and rows.shape[1] != described[0].shape[1]:
            raise InputError(
                f"{clip}: it has {rows.shape[1]} features, and {clips[0]} has {described[0].shape[1]}"
            )

    def joined(scene: Scene, parts: Sequence[Array]) -> Array:
        parts = [to_device(scene.vectors(part), runtime.device) for part in parts]
        return array_namespace(parts[0]).concat(parts)

    normal, tested = described[: len(domain.train)], described[len(domain.train) :]
    train: dict[int, Array] = {}
    test: dict[int, Array] = {}
    for size in sizes:
        starts = accumulate(map(len, normal), initial=0)
        kept = [part[: size - start] for part, start in zip(normal, starts, strict=False) if start < size]
        scene = descriptor.fit_scene(kept)
        train[size] = with_min_deviation(joined(scene, kept), descriptor.min_deviation)
        test[size] = joined(scene, tested) if descriptor.learns_scene or not test else test[sizes[0]]
    return DomainVectors(train, test, list(map(len, tested)))


def run_job(job: Job, vectors: Mapping[str, DomainVectors], cache: DistanceCache | None = None) -> Outcome:
    outcome = Outcome()
    if isinstance(job, DistanceJob):
        with outcome.stage("distance", job.keys):
            found = distances(*(vectors[name].train[ALL_FRAMES] for name in job.domains))
            outcome.records[job.key] = Record(np.array(found), {})
    else:
        _score_cells(job, vectors, cache, outcome)
    return outcome


def _score_cells(
    job: ScoringJob, vectors: Mapping[str, DomainVectors], cache: DistanceCache | None, outcome: Outcome
) -> None:
    """One transfer serves all the job's cells, one projection each target, and one model all its targets."""
    with outcome.stage("transfer", job.keys):
        train = [vectors[part.domain].train[part.frames] for part in job.fitted_on]
        builder = ModelBuilder(job.settings, train, cache)
    if outcome.failures:
        return
    projected: dict[TrainingSet, Array] = {}
    for target, cells in _grouped(job.cells, lambda cell: cell.target).items():
        with outcome.stage("transfer", [cell.key for cell in cells]):
            rows = vectors[target.domain].test[target.frames]
            require_same_width(train[0], rows)
            projected[target] = builder.project(rows)
    possible = [cell for cell in job.cells if cell.target in projected]
    # The builder shares kernel rows between consecutive models that differ only in nu.
    possible.sort(key=lambda cell: (cell.source, str(cell.settings.identity() | {"nu": None})))
    for (source, settings), cells in _grouped(possible, lambda cell: (cell.source, cell.settings)).items():
        with outcome.stage("scorer", [cell.key for cell in cells]):
            scorer = builder.model(settings, job.fitted_on.index(source)).scorer
            facts = builder.facts(settings)
            for cell in cells:
                with outcome.stage(None, [cell.key]):
                    scores = to_host(scorer.anomaly_scores(builder.narrow(projected[cell.target], settings)))
                    _check_scores(scores, settings)
                    lengths = vectors[cell.target.domain].test_lengths
                    outcome.records[cell.key] = Record(scores, facts | {"test_lengths": lengths})


def _check_scores(scores: np.ndarray, settings: Settings) -> None:
    if not np.isfinite(scores).all():
        advice = "; choose a smaller gamma" if settings.svm_kernel == "rbf" else ""
        raise InputError(f"scorer {settings.scorer} gave NaN or infinite scores{advice}")


def _grouped(items: Iterable[Item], key: Callable[[Item], Any]) -> dict[Any, list[Item]]:
    groups: dict[Any, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
