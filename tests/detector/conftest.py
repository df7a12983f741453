import pytest

from tests.detector.walkway import film


@pytest.fixture(scope="session")
def normal_clips():
    return [film(80, seed) for seed in range(5)]


@pytest.fixture(scope="session")
def detector(normal_clips):
    from fastcdfg import Detector

    return Detector().fit(normal_clips, fps=10)
