"""Fixtures import what they need themselves, so that the GPU tests run on a machine with few packages."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


@pytest.fixture(scope="session")
def data():
    """The folder of public data."""
    if not os.environ.get("FASTCDFG_DATA"):
        pytest.skip("FASTCDFG_DATA does not name the folder of public data")
    return Path(os.environ["FASTCDFG_DATA"])


@pytest.fixture(scope="session", autouse=True)
def _shared_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTCDFG_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTCDFG_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def cupy():
    from fastcdfg.support.devices import cupy_obstacle

    if obstacle := cupy_obstacle():
        pytest.skip(obstacle)
    import cupy

    return cupy


@pytest.fixture(params=["numpy", "strict", pytest.param("cupy", marks=pytest.mark.gpu)])
def move(request):
    """Moves a host array to each back end. The strict one refuses hidden copies from its device."""
    if request.param == "cupy":
        return request.getfixturevalue("cupy").asarray
    if request.param == "strict":
        strict = pytest.importorskip("array_api_strict")
        return lambda array: strict.asarray(array, device=strict.Device("device1"))
    return np.asarray


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    """A small random network, which stands in for VGG where the descriptor is not what is tested."""
    from bench.small_network import write_network

    return write_network(tmp_path_factory.mktemp("network") / "small.onnx")


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Three small generated domains. Copy one before changing it."""
    from fastcdfg.datasets.synthetic import CAMERAS, write_domain

    folder = tmp_path_factory.mktemp("scenes")
    return [
        write_domain(camera, folder / camera.name, frames=20, train_clips=3, test_clips=3)
        for camera in CAMERAS
    ]


@pytest.fixture(scope="session")
def command():
    """Runs the command line in a new process, and fails on a traceback."""

    def run(*arguments, status=0, **options):
        line = [sys.executable, "-m", "fastcdfg", *map(str, arguments)]
        done = subprocess.run(line, capture_output=True, text=True, timeout=600, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def sharing_every_job(monkeypatch):
    """Even tiny jobs start a worker, which takes the first of them. It lists the jobs that workers did."""
    from fastcdfg.support import workers
    from fastcdfg.support.runtime import Runtime

    if Runtime().thread_count < 2:
        pytest.skip("workers need a second core")
    run, fed_worker, has_job, finished = workers._Worker.run, workers._fed_worker, threading.Semaphore(0), []

    def counted_run(worker, job, advance):
        is_first, worker.has_run = not hasattr(worker, "has_run"), True
        if is_first:
            has_job.release()
        result = run(worker, job, advance)
        finished.append(job)
        return result

    @contextmanager
    def busy_worker(feed):
        with fed_worker(feed):
            assert has_job.acquire(timeout=120)
            yield

    monkeypatch.setattr(workers, "MIN_FRAMES_PER_PROCESS", 1)
    monkeypatch.setattr(workers, "_fed_worker", busy_worker)
    monkeypatch.setattr(workers._Worker, "run", counted_run)
    return finished


@pytest.fixture
def stop():
    """Ends a watch or a camera that would otherwise wait for ever."""
    event = threading.Event()
    timer = threading.Timer(60, event.set)
    timer.start()
    yield event
    timer.cancel()
    event.set()
