import logging
import os
import time
from functools import partial

import psutil
import pytest

from fastcdfg import InputError
from fastcdfg.support import workers
from fastcdfg.support.files import atomic_path
from fastcdfg.support.progress import ignore_progress
from fastcdfg.support.runtime import Runtime
from fastcdfg.support.workers import running_beside, share_jobs


def run(work, jobs, frames=1, advance=ignore_progress):
    return dict(share_jobs(work, jobs, [frames] * len(jobs), Runtime(threads=2), advance))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def doubled(job, runtime, advance):
    print("a library's chatter")
    logging.getLogger("fastcdfg").warning("warning: 100%% of job %d", job)
    advance(job)
    return 2 * job, os.getpid(), runtime.thread_count


def test_results_warnings_and_progress_come_back(sharing_every_job, caplog):
    counted = []
    results = run(doubled, range(6), advance=counted.append)
    values, processes, threads = zip(*(results[job] for job in range(6)), strict=True)
    assert values == (0, 2, 4, 6, 8, 10) and len(set(processes)) == 2 and threads[:5] == (1,) * 5
    assert sorted(caplog.messages) == [f"warning: 100% of job {job}" for job in range(6)]
    assert sum(counted) == 15 and not any(map(psutil.pid_exists, set(processes) - {os.getpid()}))


def test_little_work_starts_no_worker(monkeypatch):
    monkeypatch.setattr(workers, "_Worker", None)
    assert {process for _, process, _ in run(doubled, range(3), 100).values()} == {os.getpid()}


def dying_elsewhere(parent, job, runtime, advance):
    return job if os.getpid() == parent else os._exit(9)


def test_the_job_of_a_lost_worker_is_done_here(sharing_every_job):
    assert run(partial(dying_elsewhere, os.getpid()), range(4)) == {job: job for job in range(4)}


def refusing(job, runtime, advance):
    if job == 0:
        raise InputError("the first clip is bad")


def test_a_workers_error_is_raised_here_and_printed_nowhere(sharing_every_job, capfd):
    with pytest.raises(InputError, match="first clip is bad"):
        run(refusing, range(4))
    assert capfd.readouterr() == ("", "")


def writing_forever(folder, job, runtime, advance):
    if job == 1:
        wait_for(lambda: any(folder.iterdir()))
        raise KeyboardInterrupt
    with atomic_path(folder / "rows") as scratch:
        scratch.write_text("partial")
        time.sleep(600)


def test_an_interrupt_ends_the_workers_and_leaves_no_partial_file(sharing_every_job, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(partial(writing_forever, tmp_path), range(2))
    assert not list(tmp_path.iterdir())


def touching_and_sleeping(file):
    file.touch()
    time.sleep(600)


def test_a_function_runs_beside_a_block_and_no_longer(tmp_path):
    with running_beside(partial(touching_and_sleeping, tmp_path / "ran")):
        wait_for((tmp_path / "ran").exists)
