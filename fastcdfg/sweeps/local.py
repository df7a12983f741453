"""Running a sweep's jobs in this process."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial

import numba

from fastcdfg.descriptors.store import describe_clips
from fastcdfg.errors import InputError
from fastcdfg.learn.own_estimators import OwnEstimator
from fastcdfg.support.progress import Advance, ignore_progress, progress_bar
from fastcdfg.support.runtime import Runtime
from fastcdfg.support.workers import share_jobs
from fastcdfg.sweeps.plan import Job, Plan, ScoringJob, count_cells, needed_sizes, possible_jobs
from fastcdfg.sweeps.whole_methods import DetectorJob
from fastcdfg.sweeps.work import DomainVectors, Outcome, domain_vectors, run_job
from fastcdfg_kernels.distances import DistanceCache

DISTANCE_CACHE_BYTES = 1 << 29  # enough for two domains of 4,000 training and 4,000 test frames each
MAX_CONCURRENT_VALUES = 1 << 28  # in the kernel matrices and rows of all running jobs; 1 GiB of float32

Work = Callable[[Job], Outcome]


class LocalRunner:
    """`runtime` has the device that was chosen."""

    def __init__(self, runtime: Runtime, needs_onnx: bool, progress: bool) -> None:
        self.runtime, self._progress = runtime.with_chosen_device(needs_onnx=needs_onnx), progress

    def run(self, plan: Plan, jobs: Sequence[Job]) -> Generator[Outcome, None, None]:
        """Close the generator to stop the jobs, and to give BLAS its threads back."""
        vectors: dict[str, DomainVectors] = {}
        for name, sizes in needed_sizes(jobs).items():
            outcome = Outcome()
            try:
                with self.runtime.limited():
                    vectors[name] = self._vectors(plan, name, sizes, outcome)
            except InputError as error:
                outcome.fail(plan.keys_that_need(name), error)
            yield outcome
        possible, cache = possible_jobs(jobs, vectors), DistanceCache(DISTANCE_CACHE_BYTES)
        run = self._side_by_side if possible and self._fits_side_by_side(plan, vectors) else self._in_turn
        with progress_bar(f"cells ({plan.name})", count_cells(possible), show=self._progress) as advance:
            for job, outcome in run(possible, partial(run_job, vectors=vectors, cache=cache)):
                yield outcome
                advance(count_cells([job]))

    def _fits_side_by_side(self, plan: Plan, vectors: Mapping[str, DomainVectors]) -> bool:
        """Whether there are enough small jobs to give each thread its own, which is faster than sharing one.

        The whole plan decides, and not what is left of it, so that a resumed sweep rounds in the same way.
        """
        jobs, threads = (
            [job for job in plan.jobs(()) if isinstance(job, ScoringJob)],
            self.runtime.thread_count,
        )
        if self.runtime.device != "cpu" or not 1 < threads <= len(jobs) / 2:
            return False
        methods = (
            method
            for job in jobs
            for cell in job.cells
            for method in (cell.settings.transfer, cell.settings.scorer)
        )
        # A user's estimator may not be safe on threads.
        if any(isinstance(method, OwnEstimator) for method in methods):
            return False
        rows = max(sum(map(plan.count_frames, job.fitted_on)) for job in jobs)
        width = max(array.shape[1] for each in vectors.values() for array in each.train.values())
        return bool(threads * rows * (rows + width) <= MAX_CONCURRENT_VALUES)

    def _in_turn(self, jobs: Sequence[Job], work: Work) -> Iterator[tuple[Job, Outcome]]:
        return self.runtime.limited_steps((job, work(job)) for job in jobs)

    def _side_by_side(self, jobs: Sequence[Job], work: Work) -> Iterator[tuple[Job, Outcome]]:
        # Fits on two domains take longest, so they start first. TCA on one domain is listed last and comes
        # next, so that it computes distances that those fits will need.
        ordered = sorted(jobs, key=lambda job: len(job.fitted_on) if isinstance(job, ScoringJob) else 0)[::-1]
        pool = ThreadPoolExecutor(self.runtime.thread_count, initializer=numba.set_num_threads, initargs=(1,))
        with Runtime(threads=1).limited():
            try:
                running = {pool.submit(work, job): job for job in ordered}
                yield from ((running.pop(task), task.result()) for task in as_completed(running))
            finally:
                pool.shutdown(cancel_futures=True)

    def run_detectors(self, jobs: Sequence[DetectorJob]) -> Iterator[Outcome]:
        with progress_bar("cells (detector)", len(jobs), show=self._progress) as advance:
            frames = [sum(clip.length for clip in job.clips) for job in jobs]
            for _, outcome in share_jobs(_run_detector, jobs, frames, self.runtime, ignore_progress):
                yield outcome
                advance(1)

    def _vectors(self, plan: Plan, name: str, sizes: list[int], outcome: Outcome) -> DomainVectors:
        domain, title = plan.domains[name], f"{name}, {plan.descriptor.title}"
        with outcome.stage("features"):
            described = describe_clips(
                plan.descriptor, domain.train + domain.test, progress=self._progress, title=title
            )
        with outcome.stage("scene"):
            return domain_vectors(plan.descriptor, domain, described, sizes, self.runtime)


def _run_detector(job: DetectorJob, runtime: Runtime, _advance: Advance) -> Outcome:
    return job.run(runtime)
