import itertools
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist

from fastcdfg import sweep
from fastcdfg.support.vector import VectorDrawing
from fastcdfg.sweeps import views
from fastcdfg.sweeps.figures import source_colour
from fastcdfg.sweeps.findings import findings
from fastcdfg.sweeps.similarity import distances, rank_agreement, similarity_table
from fastcdfg.sweeps.summary import Summary

SVG = "{http://www.w3.org/2000/svg}"
FIGURES = ["auc", "g_part", "methods", "roc", "sources", "target_frames"]


@pytest.fixture(scope="module")
def reported(scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    options = {"descriptor": "motion", "transfer": ["none", "tca"], "target_frames": [10, 30, 60]}
    return sweep(scenes, out=out, **options), out


def with_aucs(results, auc):
    """The same sweep with these AUCs. A cell whose AUC is null has failed."""
    table = results.results.with_columns(auc=auc.cast(pl.Float64))
    return Summary(
        replace(results, results=table.with_columns(error=pl.when(pl.col("auc").is_null()).then(pl.lit("x"))))
    )


def test_the_maps_and_matrices_have_sources_as_rows(reported):
    results, out = reported
    method = Summary(results).methods[0]
    cells = results.results.filter(transfer=method.replace("no transfer", "none"), target_frames=60)
    expected = [f"{auc:.1f}" for auc in cells["auc"]]
    texts = [text.text for text in ElementTree.parse(out / "figures/auc.svg").iter(f"{SVG}text")]
    assert [text for text in texts if text[0].isdigit()][:9] == expected
    assert f"{method} & plaza & {' & '.join(expected[:3])} & " in (out / "tables/matrix_auc.tex").read_text()


def test_a_source_has_one_colour_in_every_figure(reported):
    assert len(set(map(source_colour, range(100)))) == 100
    for name in ("auc", "roc", "sources", "target_frames"):
        shapes = list(ElementTree.parse(reported[1] / f"figures/{name}.svg").getroot())
        keys = [
            key.get("stroke") or key.get("fill")
            for key, text in itertools.pairwise(shapes)
            if text.text == "street" and not text.get("transform")
        ]
        assert set(keys) == {source_colour(1)}


def test_figures_that_a_later_sweep_lacks_are_removed(reported, scenes, tmp_path):
    out = shutil.copytree(reported[1], tmp_path / "out")
    assert sorted(file.name for file in (out / "figures").iterdir()) == [
        f"{name}.{suffix}" for name in FIGURES for suffix in ("pdf", "svg")
    ]
    sweep(scenes[0], descriptor="motion", out=out)
    assert {file.stem for file in (out / "figures").iterdir()} == {"auc", "roc"}


def test_no_mean_skips_a_failed_cell(reported):
    is_tca, is_failed = (
        pl.col("transfer") == "tca",
        (pl.col("source") == "night") & (pl.col("target") == "plaza"),
    )
    summary = with_aucs(
        reported[0], pl.when(is_tca & is_failed).then(None).when(is_tca).then(99).otherwise(70)
    )
    assert summary.methods == ["no transfer", "tca"]
    assert [summary.mean_across(method) for method in summary.methods] == [70, None]
    assert views.matrix_view(summary, "auc").rows[-1] == ["", "night", "failed", "99.0", "99.0", "–"]
    first, second, *_ = findings(summary)
    assert (
        first.startswith("3 of the 54 cells failed") and "“no transfer”. It has a mean AUC of 70.0" in second
    )


def test_the_video_that_a_camera_needs(reported):
    frames = pl.col("target_frames")
    alone = frames.replace_strict({10: 95, 30: 70, 60: 90})
    auc = (
        pl.when(pl.col("source") == pl.col("target"))
        .then(alone)
        .otherwise(frames.replace_strict({10: 80.0, 30: 89.5, 60: 92.0}, return_dtype=pl.Float64))
    )
    summary = with_aucs(reported[0], auc)
    assert summary.video_needed("tca", "plaza") == (90, 60, 30)
    assert "needs 60 frames" in findings(summary)[-1] and "sooner on 3 of the 3" in findings(summary)[-1]


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not installed")
def test_a_pdf_holds_its_text_in_any_european_alphabet(tmp_path):
    drawing = VectorDrawing("title")
    drawing.width, drawing.height = 200, 40
    drawing.text(100, 20, "Łódź (Вход) <b>", "middle")
    drawing.write_pdf(tmp_path / "a.pdf")
    assert "Łódź (Вход) <b>" in subprocess.check_output(
        ["pdftotext", tmp_path / "a.pdf", "-"], encoding="utf-8"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="TeX is not installed")
def test_the_tables_and_figures_compile(reported, tmp_path):
    out = reported[1]
    body = [rf"\input{{{file}}}" for file in out.glob("tables/*.tex")]
    body += [rf"\includegraphics[width=\linewidth]{{{file}}}" for file in out.glob("figures/*.pdf")]
    preamble = r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{lmodern,booktabs,graphicx}"
    (tmp_path / "a.tex").write_text("\n\n".join([preamble, r"\begin{document}", *body, r"\end{document}"]))
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "a.tex"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stdout


def test_the_distance_is_the_root_mean_square_over_all_pairs_of_rows():
    random = np.random.default_rng(0)
    first, second = random.normal(1, 2, (30, 5)), random.normal(0, 1, (40, 5))
    assert distances(first, second)[1] == pytest.approx(np.sqrt(cdist(first, second, "sqeuclidean").mean()))


def test_agreement_counts_only_the_pairs_that_the_labels_tell_apart():
    aucs, far = {"a": 90, "b": 89.9, "c": 70, "d": None}, {"a": 3, "b": 1, "c": 2, "d": 0}
    rows = [
        {"descriptor": "x", "transfer": "none", "target": "t", "source": s, "auc": v} for s, v in aucs.items()
    ]
    random = np.random.default_rng(0)
    resamples = [random.normal(auc or np.nan, 1, (2, 1000)) for auc in aucs.values()]
    table = similarity_table(
        {("x", "t", name): np.array([0, value]) for name, value in far.items()}, rows, resamples
    )
    assert rank_agreement(table) == (1, 2)
    assert table.select("source", "labelled_rank").rows() == [("d", None), ("b", 2), ("c", 3), ("a", 1)]


def test_a_domain_with_too_few_events_for_its_intervals_is_named(reported, scenes, network, tmp_path, caplog):
    assert not any("anomalous events" in sentence for sentence in findings(Summary(reported[0])))
    camera = shutil.copytree(scenes[0], tmp_path / "rare")
    (camera / "labels.csv").write_text("clip,first,last\nclip01,15,20\nclip02,1,5\n")
    results = sweep(camera, descriptor=network, transfer="none")
    assert results.run["domains"]["rare"]["events"] == 2
    assert "warning: The test clips of rare hold fewer than 3" in caplog.text
    assert "too narrow" in findings(Summary(results))[-1]
