import numpy as np
import polars as pl
import pytest

from fastcdfg import NaryTreeClassifier, generate_tracks


@pytest.fixture(scope="session")
def street():
    """Generated training rows without their alarm column, and the zones."""
    rows, zones = generate_tracks(count=240, violators=30, velocity_noise=0.2, seed=1)
    return rows.drop("alarm"), zones


@pytest.fixture(scope="session")
def fitted(street):
    """Fitted on points alone. Tests that change a model must copy it."""
    rows, zones = street
    return NaryTreeClassifier(slice_frames=10).fit(rows.select("frame", "id", "x", "y"), zones)


@pytest.fixture(scope="session")
def unseen():
    return generate_tracks(count=120, violators=20, velocity_noise=0.2, seed=2)[0]


@pytest.fixture(scope="session")
def line():
    """Makes a straight track with a little noise."""

    def make(name, start, end, samples, seed=0):
        x, y = (np.linspace(start, end, samples) + np.random.default_rng(seed).normal(0, 2, (samples, 2))).T
        return pl.DataFrame({"frame": np.arange(samples), "id": name, "x": x, "y": y})

    return make
