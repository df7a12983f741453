import subprocess
import sys

import polars as pl
import pytest
from PIL import Image

import fastcdfg

HEAVY = {"numpy", "numba", "polars", "sklearn", "onnxruntime", "cv2", "av", "matplotlib", "torch"}


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fastcdfg", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "sweep" in done.stdout and "typer" in imported and not imported & HEAVY


def test_the_version_and_whole_summaries(command):
    assert command("--version").stdout == f"fastcdfg {fastcdfg.__version__}\n"
    for group in [], ["tracks"], ["export"], ["cache"]:
        assert "..." not in command(*group, "-h").stdout.partition("Commands:")[2]


def test_every_public_name_resolves():
    assert all(callable(getattr(fastcdfg, name)) for name in fastcdfg.__all__)


def test_the_demo_runs_and_its_second_run_compiles_nothing(command, tmp_path, monkeypatch):
    done = command("demo", cwd=tmp_path)
    assert "motion" in done.stderr and "G_part" in done.stdout
    results = pl.read_csv(tmp_path / "fastcdfg-demo/results.csv")
    assert results.height == 27 and results.filter(pl.col("source") == pl.col("target"))["auc"].min() > 80
    assert (tmp_path / "fastcdfg-demo/report.html").stat().st_size > 10_000
    monkeypatch.setenv("NUMBA_DEBUG_CACHE", "1")
    again = command("demo", "--out", "again", cwd=tmp_path).stdout
    assert "data loaded from" in again and "data saved to" not in again


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sweep", "nowhere", "--out", "o"], "nowhere: no such folder"),
        (["sweep", "--out", "o"], "no domain"),
        (["sweep", "{}"], "--out"),
        (["sweep", "{}", "--out", "taken"], "taken: is a file"),
        (["sweep", "{}", "--out", "o", "--device", "tpu"], "device must be"),
        (["sweep", "--config", "no.toml", "--out", "o"], "no.toml: No such file"),
        (["features", "{}/train", "--out", "."], "is a folder"),
        (["export", "backbone", "resnet18", "--out", "a.pt"], ".onnx"),
    ],
)
def test_bad_input_gets_one_line(command, scenes, tmp_path, arguments, cause):
    (tmp_path / "taken").touch()
    [line] = command(
        *(part.format(scenes[0]) for part in arguments), cwd=tmp_path, status=1
    ).stderr.splitlines()
    assert line.startswith("error: ") and cause in line


def test_a_librarys_warning_begins_like_the_products_own(command, tmp_path):
    (tmp_path / "clip").mkdir()
    for number in range(3):
        Image.new("L", (32, 32)).save(file := tmp_path / f"clip/{number}.tif", compression="tiff_lzw")
    file.write_bytes(file.read_bytes()[:-60])
    line = (
        "features",
        tmp_path / "clip",
        "--descriptor",
        "motion",
        "--device",
        "cpu",
        "--out",
        tmp_path / "f.npy",
    )
    said = [line for line in command(*line).stderr.splitlines() if "━" not in line]
    assert any("EXIF" in line for line in said) and all(line.startswith("warning: ") for line in said)
