import functools
import importlib
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from fastcdfg.support.fingerprint import fingerprint

CHANGES = {
    "constant": "def f(x): return x * {}",
    "default": "def f(x, k={}): return x * k",
    "global": "K = {}\ndef f(x): return x * K",
    "array": "K = np.full(5000, 7); K[2500] = {}\ndef f(x): return x * K",
    "closure": "def make(k): return lambda x: x * k\nf = make({})",
    "helper": "def g(x): return f(x - {})\ndef f(x): return [g(y) for y in x]",
    "partial": "f = functools.partial(np.roll, shift={})",
    "cached": "@functools.cache\ndef g(): return {}\ndef f(x): return g()",
    "vectorized": "f = np.vectorize(lambda x: x + {})",
    "method": "class A:\n def m(self, x): return {}\nf = A().m",
    "base": "class A:\n @property\n def k(self): return {}\nclass B(A): pass\nf = B()",
    "class method": "class A:\n @classmethod\n def k(cls): return {}\nf = A()",
    "attribute": "class A: pass\nf = A(); f.k = {{'a', 'b', {}}}",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass A:\n k: int\nf = A({})",
    "parameter": "f = LocalOutlierFactor({}, novelty=True)",
    "nested": "f = make_pipeline(FunctionTransformer(lambda x: x + {}), LocalOutlierFactor())",
    "library function": "g = [0, np.sin, np.cos][{}]\ndef f(x): return g(x)",
}


def digest(source, caplog):
    given = np, functools, LocalOutlierFactor, make_pipeline, FunctionTransformer
    names = "np", "functools", "LocalOutlierFactor", "make_pipeline", "FunctionTransformer"
    exec(source, space := dict(zip(names, given, strict=True), __name__="__main__"))
    found = fingerprint(space["f"], "f")
    assert not caplog.text
    return found


@pytest.mark.parametrize("kind", CHANGES)
def test_every_change_shows_and_nothing_else(kind, caplog):
    first, changed = (digest(CHANGES[kind].format(value), caplog) for value in (1, 2))
    assert first != changed
    assert digest("# A comment.\n\nunused = 3\n" + CHANGES[kind].format(1), caplog) == first


def test_files_and_modules_that_a_function_names(tmp_path, monkeypatch, caplog):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = f"def f(x):\n import own_helper\n return own_helper.g(np.load({str(tmp_path / 'w.npy')!r}))"
    found = []
    for weight, factor in (1, 1), (2, 1), (2, 2), (1, 1):
        np.save(tmp_path / "w.npy", weight)
        (tmp_path / "own_helper.py").write_text(f"def g(x): return x * {factor}")
        importlib.invalidate_caches()
        found.append(digest(source, caplog))
        del sys.modules["own_helper"]
    assert len(set(found)) == 3 and found[0] == found[3]


@pytest.mark.parametrize("path", ["f'{D}/a/w.npy'", "os.path.join(D, 'a', 'w.npy')"])
def test_a_file_whose_path_is_joined_counts_and_its_neighbours_do_not(tmp_path, caplog, path):
    source, found = f"import os\nD = {str(tmp_path)!r}\ndef f(x): return np.load({path})", []
    (tmp_path / "a").mkdir()
    for name, weight in ("w", 1), ("other", 1), ("w", 2):
        np.save(tmp_path / "a" / name, weight)
        found.append(digest(source, caplog))
    assert found[0] == found[1] != found[2]


def test_it_is_the_same_in_another_process():
    code = "from fastcdfg.support.fingerprint import fingerprint; import numpy as np\n"
    code += (
        "K = {'a', 'b', 'c', 'd'}\nprint(fingerprint(lambda x: np.mean(x) in K or x in {'p', 'q', 'r'}, 'f'))"
    )
    printed = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(printed) == 1


def test_what_cannot_be_read_is_never_reused(caplog):
    lock = threading.Lock()
    assert len({fingerprint(lambda: lock, "mine") for _ in range(2)}) == 2
    assert "warning: there is no telling whether mine has changed" in caplog.text
