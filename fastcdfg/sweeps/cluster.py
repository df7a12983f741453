"""Running a sweep's jobs on a Dask cluster. Features stay on the workers; only scores come back."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fastcdfg.datasets.domains import Domain
from fastcdfg.descriptors import Descriptor
from fastcdfg.descriptors.store import fill_cache
from fastcdfg.errors import InputError
from fastcdfg.support.cache import file_digest
from fastcdfg.support.devices import choose_device
from fastcdfg.support.progress import progress_bar
from fastcdfg.support.redaction import without_secrets
from fastcdfg.support.runtime import Runtime
from fastcdfg.sweeps.plan import Job, Plan, count_cells, needed_sizes, possible_jobs
from fastcdfg.sweeps.whole_methods import DetectorJob
from fastcdfg.sweeps.work import DomainVectors, Outcome, domain_vectors, run_job
from fastcdfg.video import Clip
from fastcdfg.video.clip import report_warnings
from fastcdfg_kernels.arrays import Array, to_host

log = logging.getLogger("fastcdfg")

CONNECT_SECONDS = 10

Described = tuple[Array, list[str], Outcome]
"""A clip's description, its warnings, and the time that it took."""


@contextmanager
def cluster_runner(
    scheduler: Any, runtime: Runtime, needs_onnx: bool, progress: bool
) -> Iterator["ClusterRunner"]:
    """`scheduler` is an address, or a Dask cluster object."""
    try:
        from distributed import Client
        from distributed.comm import CommClosedError
    except ImportError as error:
        raise InputError('a scheduler needs Dask: install fastcdfg with the extra "[cluster]"') from error
    address = without_secrets(str(scheduler))
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(f"{address}: no Dask scheduler answers at this address") from None
    with _without_tracebacks(logging.getLogger("distributed.client")), client:
        try:
            yield ClusterRunner(client, runtime, needs_onnx, progress)
        except Exception as error:
            if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
                raise
            raise InputError(
                f"{address}: the Dask scheduler was lost; the finished cells are kept in the sweep's "
                "folder, so run the sweep again to resume"
            ) from error


@contextmanager
def _without_tracebacks(logger: logging.Logger) -> Iterator[None]:
    """Dask's client logs each failed attempt to reach a lost scheduler, which the sweep reports once."""

    def is_shown(record: logging.LogRecord) -> bool:
        return not (record.exc_info and isinstance(record.exc_info[1], OSError | asyncio.CancelledError))

    logger.addFilter(is_shown)
    try:
        yield
    finally:
        logger.removeFilter(is_shown)


class ClusterRunner:
    """`runtime` has the device that the workers agreed on, since a sweep has one precision."""

    def __init__(self, client: Any, runtime: Runtime, needs_onnx: bool, progress: bool) -> None:
        from fastcdfg.sweeps.worker_setup import GpuSetup

        self._client, self._progress = client, progress
        if runtime.device != "cpu":
            client.register_plugin(GpuSetup(needs_onnx))
        if not client.nthreads():
            log.info("waiting for a worker to join")
        client.wait_for_workers(1)
        choose = partial(choose_device, runtime.device, needs_onnx=needs_onnx)
        answers = [
            client.submit(choose, workers=[worker], allow_other_workers=True, pure=False)
            for worker in client.nthreads()
        ]
        device = "cuda" if set(client.gather(answers)) == {"cuda"} else "cpu"
        log.info("device: %s, on %d workers", device, len(answers))
        # Dask runs as many tasks at once as a worker has threads.
        self.runtime = replace(runtime, device=device, threads=runtime.threads or 1)

    def run(self, plan: Plan, jobs: Sequence[Job]) -> Generator[Outcome, None, None]:
        token, vectors = secrets.token_hex(), {}
        notes: dict[Any, Clip] = {}
        for name, sizes in needed_sizes(jobs).items():
            domain = plan.domains[name]
            clips = domain.train + domain.test
            described = [self._submit(_describe, (token, plan.descriptor, clip)) for clip in clips]
            vectors[name] = self._submit(_vectors, (plan.descriptor, domain, sizes), described)
            notes |= {
                self._submit(_notes, (), task): clip for task, clip in zip(described, clips, strict=True)
            }
        frames = sum(clip.length for clip in notes.values())
        with progress_bar(plan.descriptor.title, frames, show=self._progress) as advance:
            for task in self._as_completed(notes):
                if task.status != "error":
                    warnings, outcome = task.result()
                    report_warnings(notes[task], warnings)
                    yield outcome
                advance(notes[task].length)
        for name, task in list(vectors.items()):
            if error := task.exception():
                del vectors[name]
                yield _failure(plan.keys_that_need(name), error)
        possible = possible_jobs(jobs, vectors)
        running = {
            self._submit(_run, (job,), [vectors[name] for name in job.domains]): job for job in possible
        }
        with progress_bar(f"cells ({plan.name})", count_cells(possible), show=self._progress) as advance:
            for task, outcome in self._outcomes({task: job.keys for task, job in running.items()}):
                yield outcome
                advance(count_cells([running[task]]))

    def run_detectors(self, jobs: Sequence[DetectorJob]) -> Iterator[Outcome]:
        running = {self._submit(_run_detector, (job,)): [job.key] for job in jobs}
        with progress_bar("cells (detector)", len(jobs), show=self._progress) as advance:
            for _, outcome in self._outcomes(running):
                yield outcome
                advance(1)

    def _submit(self, work: Callable[..., Any], arguments: tuple[Any, ...], *futures: Any) -> Any:
        """Binding the plain arguments keeps Dask from searching them for futures."""
        return self._client.submit(partial(work, self.runtime, *arguments), *futures, pure=False)

    def _as_completed(self, tasks: Iterable[Any]) -> Iterator[Any]:
        from distributed import as_completed

        return as_completed(tasks, loop=self._client.loop)

    def _outcomes(self, keys: Mapping[Any, Sequence[str]]) -> Iterator[tuple[Any, Outcome]]:
        for task in self._as_completed(keys):
            yield task, _failure(keys[task], task.exception()) if task.status == "error" else task.result()


def _failure(keys: Sequence[str], error: BaseException) -> Outcome:
    if isinstance(error, CancelledError):
        raise error
    outcome = Outcome()
    outcome.fail(keys, error)
    return outcome


def _require_same_files(clip: Clip) -> None:
    if not all(map(Path.is_file, clip.files)) or list(map(file_digest, clip.files)) != clip.file_digests:
        raise InputError(f"{clip}: a worker does not see the same files at this path")


_loaded: dict[str, Descriptor] = {}


def _describe(runtime: Runtime, token: str, descriptor: Descriptor, clip: Clip) -> Described:
    # A worker keeps the latest descriptor, so that its network is loaded once and not for each clip.
    if token not in _loaded:
        _loaded.clear()
    descriptor, outcome = _loaded.setdefault(token, descriptor), Outcome()
    with outcome.stage("features"), runtime.limited():
        _require_same_files(clip)
        [entry] = fill_cache(descriptor, [clip])
    return to_host(entry.rows()), entry.warnings, outcome


def _notes(_runtime: Runtime, described: Described) -> tuple[list[str], Outcome]:
    return described[1:]


def _vectors(
    runtime: Runtime, descriptor: Descriptor, domain: Domain, sizes: list[int], described: Sequence[Described]
) -> DomainVectors:
    with runtime.limited():
        return domain_vectors(descriptor, domain, [each[0] for each in described], sizes, runtime)


def _run(runtime: Runtime, job: Job, vectors: Sequence[DomainVectors]) -> Outcome:
    with runtime.limited():
        return run_job(job, dict(zip(job.domains, vectors, strict=True)))


def _run_detector(runtime: Runtime, job: DetectorJob) -> Outcome:
    for clip in job.clips:
        _require_same_files(clip)
    return job.run(runtime)
