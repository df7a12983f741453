"""A sweep from start to end."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from fastcdfg.datasets.domains import Domain, TrainFrames, open_domains
from fastcdfg.descriptors import DescriptorChoice, needs_onnx, open_descriptor
from fastcdfg.errors import InputError
from fastcdfg.support.files import StrPath, check_output, check_outputs, is_scratch
from fastcdfg.support.skipping import collecting_skipped
from fastcdfg.sweeps.analysis import TestSets, analyse
from fastcdfg.sweeps.cluster import ClusterRunner, cluster_runner
from fastcdfg.sweeps.findings import few_events
from fastcdfg.sweeps.grid import GRID_KEYS, Grid, check_size, make_grid
from fastcdfg.sweeps.leakage import refuse_shared_footage
from fastcdfg.sweeps.ledger import CELLS_FOLDER, Ledger
from fastcdfg.sweeps.local import LocalRunner
from fastcdfg.sweeps.plan import Cell, Plan
from fastcdfg.sweeps.provenance import describe_run
from fastcdfg.sweeps.publish import write_publication_tables
from fastcdfg.sweeps.report import write_report
from fastcdfg.sweeps.results import TABLES, SweepResults
from fastcdfg.sweeps.summary import Summary
from fastcdfg.sweeps.whole_methods import detector_cells, score_file_cells
from fastcdfg.video import find_clips

log = logging.getLogger("fastcdfg")


def sweep(
    domains: StrPath | Iterable[StrPath] | None = None,
    *,
    out: StrPath | None = None,
    config: StrPath | None = None,
    paper: bool | None = None,
    descriptor: DescriptorChoice | Mapping[str, DescriptorChoice] | Iterable[Any] | None = None,
    colour: bool | None = None,
    transfer: str | Mapping[str, Any] | Iterable[Any] | None = None,
    scorer: str | Mapping[str, Any] | Iterable[Any] | None = None,
    scores: Mapping[str, StrPath] | None = None,
    target_frames: int | str | Iterable[int | str | None] | None = None,
    components: int | Iterable[int] | None = None,
    svm_kernel: str | Iterable[str] | None = None,
    svm_gamma: float | str | Iterable[float | str | None] | None = None,
    nu: float | Iterable[float] | None = None,
    tca_kernel: str | Iterable[str] | None = None,
    tca_gamma: float | str | Iterable[float | str | None] | None = None,
    mu: float | Iterable[float] | None = None,
    device: str | None = None,
    precision: str | None = None,
    threads: int | None = None,
    fps: float | None = None,
    force_fps: float | None = None,
    weights: StrPath | None = None,
    train_frames: TrainFrames | None = None,
    scheduler: Any = None,
    skip_unreadable: bool = False,
    progress: bool = False,
) -> SweepResults:
    """Train on each domain and test on each, for every combination of the settings.

    A setting is one value or several; None leaves it to the TOML file `config`, to `paper` or to its
    default. A descriptor may be a function from uint8 (frames, height, width) to (frames, features), a
    transfer a transformer, and a scorer an outlier estimator; a mapping gives each its name in the tables.
    `scores` maps the names of finished methods to their folders.

    With `out`, the tables and the report are written there, and finished cells are kept for the next call.
    A cell that fails has its cause in the column `error`; if all fail, that is an InputError.
    With `skip_unreadable`, a domain goes on without a clip that cannot be read, and the result's `skipped`
    names that clip.
    """
    arguments = dict(locals())
    grid = make_grid({name: arguments[name] for name in GRID_KEYS}, config)
    folder = None if out is None else Path(out)
    with ExitStack() as stack:
        with collecting_skipped() if skip_unreadable else nullcontext(list[str]()) as skipped:
            opened = _open(grid, absolute=scheduler is not None)
            if folder:
                _check_outputs(folder, grid, opened, config)
                stack.enter_context(_reserved(folder))
            with grid.runtime.limited():
                unreadable = refuse_shared_footage(opened, progress=progress)
            opened = [domain.skipping(unreadable) for domain in opened] if skip_unreadable else opened
        options = grid.runtime, any(map(needs_onnx, grid.descriptors.values())), progress
        if scheduler is None:
            return _run(grid, opened, LocalRunner(*options), folder, skipped)
        return _run(grid, opened, stack.enter_context(cluster_runner(scheduler, *options)), folder, skipped)


class SweepSize(NamedTuple):
    domains: int
    descriptors: int
    settings: int
    frames: int
    cells: int


def sweep_size(
    domains: StrPath | Iterable[StrPath] | None = None, *, config: StrPath | None = None, **settings: Any
) -> SweepSize:
    """Check the input and the settings of a sweep, and count its work without doing any."""
    if unknown := settings.keys() - GRID_KEYS:
        raise TypeError(f"sweep_size() got an unexpected keyword argument {min(unknown)!r}")
    grid = make_grid({"domains": domains, **settings}, config)
    opened = _open(grid)
    frames = sum(clip.length for domain in opened for clip in domain.train + domain.test)
    return SweepSize(
        len(opened), len(grid.descriptors), len(grid.settings), frames, len(opened) ** 2 * grid.methods
    )


def _open(grid: Grid, *, absolute: bool = False) -> list[Domain]:
    domains = open_domains(
        [path.absolute() if absolute else path for path in grid.domains], grid.fps, grid.train_frames
    )
    for clips in (clips for domain in domains for clips in (domain.train, domain.test)):
        clips[:] = find_clips(clips, force_fps=grid.force_fps)
    check_size(len(domains) ** 2 * grid.methods)
    return domains


def _check_outputs(out: Path, grid: Grid, domains: list[Domain], config: StrPath | None) -> None:
    outputs = [out / name for name in (*(f"{table}.csv" for table in TABLES), "run.json", "report.html")]
    outputs += filter(Path.is_file, [*out.glob("tables/*"), *out.glob("figures/*")])
    inputs = [config, grid.runtime.weights, *grid.descriptors.values()]
    inputs += (
        folder / a.name / f"{b.name}.csv" for folder in grid.scores.values() for a in domains for b in domains
    )
    inputs += (domain.label_path for domain in domains)
    check_outputs(outputs, inputs)


@contextmanager
def _reserved(out: Path) -> Iterator[None]:
    """Hold the folder for this sweep alone, and clear what a killed one left half written."""
    check_output(out / CELLS_FOLDER / "lock")
    try:
        lock = FileLock(out / CELLS_FOLDER / "lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"{out}: another sweep is writing to this folder") from error
    with lock:
        for folder in (out, out / CELLS_FOLDER, out / "tables", out / "figures"):
            for scratch in filter(is_scratch, folder.glob("*")):
                scratch.unlink()
        yield


def _run(
    grid: Grid,
    domains: list[Domain],
    runner: LocalRunner | ClusterRunner,
    out: Path | None,
    skipped: list[str],
) -> SweepResults:
    runtime = runner.runtime
    descriptors = {
        name: open_descriptor(choice, runtime, colour=grid.colour, domains=domains)
        for name, choice in grid.descriptors.items()
    }
    plans = [Plan(*named, domains, grid.settings, grid.target_frames) for named in descriptors.items()]
    detectors = list(detector_cells(domains, grid.target_frames)) if grid.has_detector else []
    score_files = [each for named in grid.scores.items() for each in score_file_cells(*named, domains)]
    cells = [cell for plan in plans for cell in plan.cells] + [cell for cell, _ in (*detectors, *score_files)]
    keys = [cell.key for cell in cells]
    ledger = Ledger(out, {*keys, *(job.key for plan in plans for job in plan.distances)})
    if reused := sum(key in ledger.records for key in keys):
        log.info("%d of %d cells are kept from an earlier run", reused, len(keys))

    def unfinished(pairs: Sequence[tuple[Cell, Any]]) -> list[Any]:
        return list({job.key: job for _, job in pairs if job.key not in ledger.records}.values())

    ledger.add_all(job.run() for job in unfinished(score_files))
    for plan in plans:
        with closing(runner.run(plan, plan.jobs(ledger.records))) as outcomes:
            ledger.add_all(outcomes)
    ledger.add_all(runner.run_detectors(unfinished(detectors)))
    causes = Counter(ledger.failures[key] for key in keys if key not in ledger.records)
    if causes.total() == len(keys):
        raise InputError(next(iter(causes)))
    for cause, count in causes.items():
        log.error("error: %d of %d cells failed: %s", count, len(keys), cause)
    run = describe_run(grid, plans, domains, runtime.device)
    run |= {"skipped": skipped, "reused_cells": reused, "cells": keys}
    start, test_sets = time.perf_counter(), TestSets(domains)
    results = analyse(cells, plans, ledger, test_sets, run)
    run["seconds"] = dict(ledger.seconds) | {"measures": time.perf_counter() - start}
    for sentence in few_events(results):
        log.warning("warning: %s", sentence)
    if out:
        results.write_tables(out)
        summary = Summary(results)
        write_publication_tables(summary, out / "tables")
        write_report(summary, {name: test.labels for name, test in test_sets.items()}, out)
    return results
