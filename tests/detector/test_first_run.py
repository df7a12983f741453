import os
import subprocess
import sys

from fastcdfg import Detector
from fastcdfg.detector.late_kernels import run_late_kernels
from fastcdfg_kernels import heat, novelty, paths
from tests.detector.walkway import film


def test_the_worker_compiles_the_types_that_a_fit_uses():
    Detector().fit(film(40))
    kernels = [
        each
        for module in (heat, novelty, paths)
        for each in vars(module).values()
        if hasattr(each, "py_func")
    ]
    fitted = [list(kernel.signatures) for kernel in kernels]
    run_late_kernels()
    assert [kernel.signatures for kernel in kernels] == fitted and sum(map(bool, fitted)) >= 9


def test_a_first_fit_says_what_it_compiles_and_a_second_does_not(scenes, tmp_path):
    line = [sys.executable, "-m", "fastcdfg", "fit", scenes[0] / "train", "--out", tmp_path / "model"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    first, second = (
        subprocess.run(line, env=environment, check=True, capture_output=True, text=True).stderr
        for _ in range(2)
    )
    assert first.count("compiling") == 1 and "compiling the detector's kernels" in first
    assert "compiling" not in second
