import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of public data."""
    if not os.environ.get("FASTCDFG_DATA"):
        pytest.skip("FASTCDFG_DATA does not name the folder of public data")
    return Path(os.environ["FASTCDFG_DATA"])
