"""The cells of a sweep, and the jobs in which they share their work."""

import sys
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

from fastcdfg.datasets.domains import Domain
from fastcdfg.descriptors import Descriptor
from fastcdfg.descriptors.store import feature_key
from fastcdfg.evaluation.result_rows import Row
from fastcdfg.learn.pipeline import fitted_on
from fastcdfg.learn.settings import Settings
from fastcdfg.support.cache import content_key

REVISION = 2
"""Raise this with any change to a scene step, a transfer or a scorer, so that no cell is served stale."""

ALL_FRAMES = sys.maxsize


@dataclass(frozen=True)
class Cell:
    """One method, fitted on a source and tested on a target. `columns` name the method in the results.

    `key` hashes all that the scores depend on; labels are not among that. Cells with one key are run once.
    """

    key: str
    source: str
    target: str
    columns: Row


class TrainingSet(NamedTuple):
    """A domain's first training frames."""

    domain: str
    frames: int = ALL_FRAMES


def training_sets(source: Domain, target: Domain, limit: int | None) -> tuple[TrainingSet, TrainingSet]:
    """`limit` cuts the target's frames, and the source's only where the two are one domain."""
    is_cut = limit is not None and limit < _training_frames(target)
    cut = TrainingSet(target.name, limit) if limit and is_cut else TrainingSet(target.name)
    return cut if source is target else TrainingSet(source.name), cut


def frame_columns(target: Domain, limit: int | None) -> Row:
    return {"target_frames": limit, "target_frames_used": min(limit or ALL_FRAMES, _training_frames(target))}


def _training_frames(domain: Domain) -> int:
    return sum(clip.length for clip in domain.train)


class Scoring(NamedTuple):
    """How the scores of one key are made from vectors."""

    key: str
    source: TrainingSet
    target: TrainingSet
    settings: Settings


@dataclass(frozen=True)
class ScoringJob:
    """Cells that share one transfer, fitted with `settings` on the rows of `fitted_on`."""

    fitted_on: tuple[TrainingSet, ...]
    settings: Settings
    cells: tuple[Scoring, ...]

    @property
    def domains(self) -> list[str]:
        return sorted({each.domain for each in (*self.fitted_on, *(cell.target for cell in self.cells))})

    @property
    def keys(self) -> list[str]:
        return [cell.key for cell in self.cells]


@dataclass(frozen=True)
class DistanceJob:
    """The distance between two domains' normal frames."""

    key: str
    domains: list[str]

    @property
    def keys(self) -> list[str]:
        return [self.key]


Job = ScoringJob | DistanceJob


class Plan:
    """The part of a sweep that uses one descriptor. `name` is the descriptor's in the tables."""

    def __init__(
        self,
        name: str,
        descriptor: Descriptor,
        domains: Sequence[Domain],
        settings: Sequence[Settings],
        target_frames: Sequence[int | None],
    ) -> None:
        self.name, self.descriptor = name, descriptor
        self.domains = {domain.name: domain for domain in domains}
        train = {d.name: content_key([feature_key(descriptor, clip) for clip in d.train]) for d in domains}
        test = {d.name: content_key([feature_key(descriptor, clip) for clip in d.test]) for d in domains}
        common = REVISION, descriptor.min_deviation
        self.cells: list[Cell] = []
        self._scorings: dict[str, Scoring] = {}
        for each, limit in product(settings, target_frames):
            identity = each.identity()
            columns = {"descriptor": name, **each.columns(), "precision": descriptor.precision}
            for source, target in product(domains, domains):
                own, theirs = training_sets(source, target, limit)
                if not descriptor.learns_scene and theirs not in fitted_on(each, own, theirs):
                    theirs = TrainingSet(target.name)  # Nothing reads the target's training frames.
                inputs = [(train[part.domain], part.frames) for part in (own, theirs)]
                key = content_key(common, inputs, test[target.name], identity)
                self.cells.append(Cell(key, source.name, target.name, columns | frame_columns(target, limit)))
                self._scorings.setdefault(key, Scoring(key, own, theirs, each))
        self.distances = [
            DistanceJob(
                content_key(common, "mmd and distance", sorted(train[name] for name in pair)), sorted(pair)
            )
            for pair in combinations(train, 2)
        ]

    def count_frames(self, part: TrainingSet) -> int:
        return min(part.frames, _training_frames(self.domains[part.domain]))

    def keys_that_need(self, domain: str) -> list[str]:
        return [cell.key for cell in self.cells if domain in (cell.source, cell.target)]

    def jobs(self, finished: Container[str]) -> list[Job]:
        """What is left to do. TCA serves both directions of a pair, and PCA all of a source's targets."""
        groups: dict[tuple[tuple[TrainingSet, ...], Settings], list[Scoring]] = {}
        transfer_only = cache(Settings.transfer_only)
        for cell in self._scorings.values():
            shared = fitted_on(cell.settings, cell.source, cell.target), transfer_only(cell.settings)
            groups.setdefault(shared, []).append(cell)
        jobs: list[Job] = []
        for (parts, transfer), cells in groups.items():
            if missing := tuple(cell for cell in cells if cell.key not in finished):
                components = max(cell.settings.components or 1 for cell in cells)
                jobs.append(ScoringJob(parts, replace(transfer, components=components), missing))
        return jobs + [job for job in self.distances if job.key not in finished]


def needed_sizes(jobs: Iterable[Job]) -> dict[str, list[int]]:
    """For each domain that the jobs read, the sizes of its training sets."""
    sizes: dict[str, set[int]] = {}
    for job in jobs:
        if isinstance(job, DistanceJob):
            parts = list(map(TrainingSet, job.domains))
        else:
            parts = [*job.fitted_on, *(cell.target for cell in job.cells)]
        for part in parts:
            sizes.setdefault(part.domain, set()).add(part.frames)
    return {name: sorted(found) for name, found in sizes.items()}


def possible_jobs(jobs: Iterable[Job], ready: Container[str]) -> list[Job]:
    """The jobs, less whatever needs a domain whose vectors could not be made."""
    narrowed = (
        replace(job, cells=tuple(cell for cell in job.cells if cell.target.domain in ready))
        if isinstance(job, ScoringJob)
        else job
        for job in jobs
    )
    return [job for job in narrowed if job.keys and all(name in ready for name in job.domains)]


def count_cells(jobs: Iterable[Job]) -> int:
    return sum(len(job.cells) for job in jobs if isinstance(job, ScoringJob))
