import csv
import errno
import json
import shutil
import signal
import socket
import subprocess
import sys
import time
import traceback
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import sklearn.svm
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_info

from bench.small_network import write_network
from fastcdfg import InputError, features, generalization, load_results, rank_sources, sweep, sweep_size
from fastcdfg.datasets.domains import open_domains
from fastcdfg.learn.pipeline import fit_vectors
from fastcdfg.learn.settings import Settings
from fastcdfg.support.markup import latex_text, markdown_text
from fastcdfg.sweeps import ledger, work
from fastcdfg.sweeps import results as results_module
from fastcdfg.sweeps.results import TABLES
from tests import naive
from tests.samples import write_images

AWKWARD = "=1+<b>\"Sé\" & 'x' [red]_$%"


@pytest.fixture(scope="module")
def swept(scenes, network, tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    return sweep(scenes, out=out, descriptor=network, components=[4, 10], nu=[0.25, 0.5]), out


@pytest.fixture
def fitted(monkeypatch):
    """The transfers that were really fitted."""
    calls, fit = [], work.ModelBuilder
    monkeypatch.setattr(
        work, "ModelBuilder", lambda settings, *rest: calls.append(settings.transfer) or fit(settings, *rest)
    )
    return calls


def plain_scores(transfer, source, target, test):
    """The paper's pipeline from dense linear algebra and scikit-learn, with ten components."""
    if transfer == "pca":
        axes = np.linalg.svd(source - source.mean(axis=0))[2][:10].T
        source, test = source @ axes, test @ axes
    if transfer == "tca":
        other = None if np.array_equal(source, target) else target
        pooled = source if other is None else np.vstack([source, target])
        gamma = 0.1 / pooled.var(axis=0).sum()
        embedded = naive.tca(source, other, 10, "rbf", gamma, 1.0)[1]
        weights = np.linalg.solve(naive.kernel_matrix(pooled, pooled, "rbf", gamma), embedded)
        source, test = embedded[: len(source)], naive.kernel_matrix(test, pooled, "rbf", gamma) @ weights
    svm = sklearn.svm.OneClassSVM(nu=0.25, gamma=1 / source.var(axis=0).sum(), tol=1e-8).fit(source)
    return -np.log(naive.kernel_matrix(test, svm.support_vectors_, "rbf", svm.gamma) @ svm.dual_coef_[0])


@pytest.mark.parametrize("transfer", ["none", "pca", "tca"])
@pytest.mark.parametrize("pair", [(0, 0), (0, 1), (1, 0)])
def test_cells_match_a_plain_pipeline(swept, scenes, network, transfer, pair):
    source, target = (scenes[index] for index in pair)
    rows = [features(folder, network) for folder in (source / "train", target / "train", target / "test")]
    expected = plain_scores(transfer, *(part.astype(float) for part in rows))
    cells = (
        swept[0]
        .results.with_row_index()
        .filter(source=source.name, target=target.name, transfer=transfer, nu=0.25)
    )
    cell = cells.row(-1, named=True)
    scores = swept[0].scores[cell["index"]]
    np.testing.assert_allclose(scores, expected, rtol=2e-3, atol=2e-3)
    alone = fit_vectors(Settings(transfer, 10), rows[0], None if source == target else rows[1])
    np.testing.assert_allclose(alone.anomaly_scores(rows[2]), scores, rtol=1e-3, atol=1e-3)
    labels = open_domains(target)[0].labels([20] * 3)
    assert cell["auc"] == pytest.approx(100 * roc_auc_score(labels, scores))
    assert cell["auc_low"] <= cell["auc"] <= cell["auc_high"]


def test_the_files_hold_the_tables(swept):
    results, out = swept
    assert results.results.height == 9 * 10 and results.generalization.height == 6 * 10
    loaded = load_results(out)
    for name in TABLES:
        assert_frame_equal(getattr(loaded, name), getattr(results, name))
    assert all(map(np.array_equal, loaded.scores, results.scores))
    columns = ["source", "target", "g_part_auc", "g_comp_eer", "negative_transfer"]
    assert_frame_equal(
        generalization(out / "results.csv").select(columns), results.generalization.select(columns)
    )
    run = json.loads((out / "run.json").read_text())
    assert (
        run["versions"]["numpy"] == np.__version__ and len(run["domains"]["night"]["test"][0]["sha256"]) == 64
    )


def test_a_stored_sweep_of_format_1_opens():
    loaded = load_results(Path(__file__).parent / "stored" / "sweep-1")
    assert loaded.results.shape == (8, 29) and loaded.generalization.height == 4
    assert loaded.results.select("scorer", "target_frames", "ap").unique().rows() == [("svm", None, None)]
    assert loaded.results["auc"].count() == 8 and loaded.differences.is_empty()
    assert [len(scores) for scores in loaded.scores] == [60] * 8


def test_a_stored_sweep_of_format_2_opens_whole():
    folder = Path(__file__).parent / "stored" / "sweep-2"
    loaded = load_results(folder)
    for name in TABLES:
        table = getattr(loaded, name)
        assert_frame_equal(table, pl.read_csv(folder / f"{name}.csv", schema=table.schema))
        assert table.height
    assert set(loaded.results["scorer"]) == {"svm", "detector"} and not loaded.skipped
    assert set(loaded.results["target_frames"]) == {None} and loaded.results["ap"].null_count() == 0
    labels = {
        name: np.array(flags) for name, flags in json.loads((folder / "labels.json").read_text()).items()
    }
    aucs = map(roc_auc_score, map(labels.get, loaded.results["target"]), loaded.scores)
    np.testing.assert_allclose(100 * np.array(list(aucs)), loaded.results["auc"])


def test_a_sweep_that_stops_between_its_tables_leaves_no_mixed_folder(swept, tmp_path, monkeypatch):
    out, write = shutil.copytree(swept[1], tmp_path / "out"), results_module.write_csv

    def write_first(table, path):
        if path.stem != TABLES[0]:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(table.head(1), path)

    monkeypatch.setattr(results_module, "write_csv", write_first)
    with pytest.raises(OSError, match="No space"):
        swept[0].write_tables(out)
    with pytest.raises(InputError, match="not the folder of a finished sweep"):
        load_results(out)


def test_a_schedulers_password_is_in_no_error(scenes, network):
    pytest.importorskip("distributed")
    with socket.create_server(("127.0.0.1", 0)) as server:
        mistyped = f"tpc://admin:hunter2@127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(InputError, match="no Dask scheduler") as raised:
            sweep(scenes[0], descriptor=network, scheduler=mistyped)
    assert "hunter2" not in "".join(traceback.format_exception(raised.type, raised.value, None))


def test_g_lies_in_its_interval_and_chance_never_ranks(swept):
    table, ranking = swept[0].generalization, swept[0].ranking
    for name in ("g_part_auc", "g_comp_auc"):
        assert table.select(pl.col(name).is_between(f"{name}_low", f"{name}_high").all()).item()
    assert 0 < ranking["rank"].null_count() < ranking.height
    assert (ranking["rank"].is_null() == (ranking["auc_low"] <= 50)).all()
    assert all(
        part["auc"].is_sorted(descending=True) for part in ranking.drop_nulls("rank").partition_by("target")
    )
    assert 0 < swept[0].comparisons["undecided_7"].sum() < swept[0].comparisons.height


def test_sources_rank_without_labels(swept, scenes, network):
    ranked = rank_sources(scenes[0] / "train", {path.name: path for path in scenes}, network)
    in_sweep = swept[0].similarity.filter(target="plaza")
    assert ranked["source"].to_list() == ["plaza", *in_sweep["source"]]
    np.testing.assert_allclose(ranked["mmd"], [0, *in_sweep["mmd"]], rtol=1e-3)
    np.testing.assert_allclose(ranked["distance"][1:], in_sweep["distance"], rtol=1e-3)


def test_shared_work_is_done_once_and_only_new_cells_later(scenes, network, tmp_path, fitted):
    options = {"out": tmp_path, "descriptor": network, "components": [3, 5], "nu": [0.2, 0.4]}
    first = sweep(scenes[:2], **options)
    assert sorted(fitted) == ["none"] * 2 + ["pca"] * 2 + ["tca"] * 3
    fitted.clear()
    assert_frame_equal(sweep(scenes[:2], **options).results, first.results)
    assert not fitted
    assert sweep(scenes, **options).run["reused_cells"] == 40 and fitted.count("tca") == 3
    assert sweep(scenes, **options | {"mu": [1, 2]}).run["reused_cells"] == 90


def test_jobs_side_by_side_give_the_same_cells_and_return_blas_its_threads(scenes, network):
    before = [pool["num_threads"] for pool in threadpool_info()]
    options = {"descriptor": network, "components": [4, 10], "nu": [0.25, 0.5]}
    together, in_turn = (sweep(scenes[:2], threads=count, **options) for count in (2, 1))
    np.testing.assert_allclose(together.scores, in_turn.scores, rtol=1e-3, atol=1e-3)
    assert [pool["num_threads"] for pool in threadpool_info()][: len(before)] == before


def test_changed_labels_frames_and_weights_are_never_stale(scenes, tmp_path):
    domain, network = shutil.copytree(scenes[0], tmp_path / "plaza"), write_network(tmp_path / "n.onnx")

    def run():
        results = sweep(domain, out=tmp_path / "out", descriptor=network, transfer="none")
        return results.results["auc"].item(), results.run["reused_cells"]

    first, _ = run()
    (domain / "labels.csv").write_text("clip,first,last\nclip01,1,3\n")
    relabelled, reused = run()
    assert relabelled != first and reused == 1
    for part in ("train", "test"):
        shutil.copy(scenes[1] / part / "clip01.mp4", domain / part)
        assert run()[1] == 0
    write_network(network, seed=5)
    assert run()[1] == 0


def test_a_full_disk_ends_the_sweep_and_the_next_resumes(swept, scenes, network, tmp_path, monkeypatch):
    options = {"out": tmp_path, "descriptor": network, "components": [4, 10], "nu": [0.25, 0.5]}
    save = ledger.save_model

    def save_three(path, *content):
        if len(list(path.parent.glob("*.safetensors"))) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(path, *content)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(ledger, "save_model", save_three)
        sweep(scenes, **options)
    torn, *whole = (tmp_path / "cells").glob("*.safetensors")
    torn.write_bytes(b"torn")
    kept = sum(len(ledger.load_model(path, "sweep cells", 1).arrays) for path in whole)
    assert sweep(scenes, **options).run["reused_cells"] == kept >= 12
    assert (tmp_path / "results.csv").read_bytes() == (swept[1] / "results.csv").read_bytes()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_sweep_resumes_to_the_same_results(scenes, network, tmp_path, command, how):
    mus = [0.5 + step for step in range(12)]
    arguments = [
        "sweep",
        *scenes,
        "--descriptor",
        network,
        "--transfer",
        "tca",
        *(f"--mu={mu}" for mu in mus),
    ]
    line = [sys.executable, "-m", "fastcdfg", *arguments, "--out", tmp_path / "cut"]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, preexec_fn=restore) as process:
        while not list(tmp_path.glob("cut/cells/[0-9a-f]*.safetensors")) and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(how)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode != 0
    assert "kept from an earlier run" in command(*arguments, "--out", tmp_path / "cut").stderr
    sweep(scenes, out=tmp_path / "whole", descriptor=network, transfer="tca", mu=mus)
    for name in TABLES:
        assert (tmp_path / f"cut/{name}.csv").read_bytes() == (tmp_path / f"whole/{name}.csv").read_bytes()
    assert not list(tmp_path.glob("cut/**/.partial-*"))


def test_failed_cells_are_reported_and_the_rest_go_on(scenes, network, tmp_path, command):
    broken = shutil.copytree(scenes[1], tmp_path / "broken", ignore=shutil.ignore_patterns("train"))
    write_images(broken / "train/clip09", [np.zeros((60, 80), np.uint8), np.zeros((60, 20), np.uint8)])
    arguments = [
        "--descriptor",
        network,
        "--tca-gamma",
        "default",
        "--tca-gamma",
        "1e-30",
        "--out",
        tmp_path / "out",
    ]
    done = command("sweep", scenes[0], scenes[2], broken, *arguments, status=1)
    assert (
        "20 of 36 cells failed" in done.stderr and "clip09" in done.stderr and "no component" in done.stderr
    )
    results = load_results(tmp_path / "out").results
    assert results["auc"].count() == 12 and (results["auc"].is_null() == results["error"].is_not_null()).all()
    with pytest.raises(InputError, match="clip09"):
        sweep(broken, descriptor=network)


def test_two_sweeps_share_a_cache_but_not_a_folder(scenes, network, tmp_path, empty_cache):
    line = [sys.executable, "-m", "fastcdfg", "sweep", *scenes, "--descriptor", network, "--out"]
    processes = [subprocess.Popen([*line, tmp_path / name], stdout=subprocess.DEVNULL) for name in "ab"]
    assert [process.wait() for process in processes] == [0, 0]
    assert (tmp_path / "a/results.csv").read_bytes() == (tmp_path / "b/results.csv").read_bytes()
    from filelock import FileLock

    with FileLock(tmp_path / "a/cells/lock"):
        assert (
            "another sweep" in subprocess.run([*line, tmp_path / "a"], capture_output=True, text=True).stderr
        )


def test_the_grid_from_a_file_options_and_paper(scenes, network, tmp_path, command):
    shutil.copytree(scenes[0], tmp_path / "cameras/one")
    shutil.copy(network, tmp_path / "n.onnx")
    text = 'domains = ["cameras/one"]\ndescriptor = "n.onnx"\npaper = true\n'
    text += 'nu = [0.1, 0.2]\nTCA-gamma = ["default", 1e-4]'
    (tmp_path / "grid.toml").write_text(text, encoding="utf-8-sig")
    assert command("sweep", "--config", tmp_path / "grid.toml", "--dry-run").stdout.startswith("8 cells")
    results = sweep(config=tmp_path / "grid.toml", nu=0.3, components=5).results
    assert results.select("svm_kernel", "precision", "nu").unique().rows() == [("linear-scaled", "fp32", 0.3)]
    assert results["tca_gamma"].to_list() == [None, None, "default", "0.0001"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nus = 1", "unknown key 'nus'"),
        ("nu = ", "not valid TOML"),
        ("threads = 'two'", "threads cannot be"),
        ("nu = []", "at least one value"),
        ("descriptor = 'vgg'", "descriptor must be"),
        ("nu = 2", "nu must be"),
        ("transfer = 'ica'", "transfer must be one of"),
        ("svm_gamma = 'wide'", "svm_gamma must be"),
        (f"mu = {list(range(1, 400))}\ncomponents = {list(range(1, 400))}", "past the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_grids(scenes, tmp_path, text, cause):
    (tmp_path / "grid.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        sweep_size(scenes, config=tmp_path / "grid.toml")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, text):
        self.text += text


def test_names_stay_text_everywhere(scenes, network, tmp_path, command):
    odd, out = shutil.copytree(scenes[0], tmp_path / AWKWARD), tmp_path / "out"
    assert AWKWARD in command("sweep", odd, scenes[1], "--descriptor", network, "--out", out).stdout
    page = Page((out / "report.html").read_text(encoding="utf-8"))
    assert AWKWARD in page.text and "svg" in page.tags
    assert not page.tags & {"b", "script", "link"} and not page.attributes & {"src", "href"}
    with (out / "results.csv").open(encoding="utf-8") as file:
        assert next(csv.DictReader(file))["source"] == "'" + AWKWARD
    assert load_results(out).results["source"][0] == AWKWARD
    assert markdown_text(AWKWARD) == r"""=1+\<b\>"Sé" \& 'x' \[red\]\_\$%"""
    assert latex_text("a_b & 5% {x} \\ [y]--") == r"a\_b \& 5\% \{x\} \textbackslash{} {[}y{]}-{}-"
    for suffix, escape in (("md", markdown_text), ("tex", latex_text)):
        assert escape(AWKWARD) in (out / f"tables/ranking.{suffix}").read_text(encoding="utf-8")
