"""A user's features, estimators and scores in a sweep; our detector; and limits on the target's frames."""

import shutil

import numpy as np
import polars as pl
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastcdfg import (
    TCA,
    Detector,
    InputError,
    OneClassSVM,
    evaluate,
    features,
    load_results,
    score_clips,
    sweep,
    sweep_size,
)
from fastcdfg.datasets.domains import open_domains
from fastcdfg.descriptors import own
from fastcdfg.detector.score_table import score_table
from fastcdfg.learn.pipeline import fit_vectors
from fastcdfg.learn.settings import Settings
from fastcdfg.support.cache import cache_entries
from fastcdfg.sweeps import whole_methods
from fastcdfg.sweeps.whole_methods import DetectorJob
from fastcdfg.video.clip import ClipPart
from tests.samples import noise_frames, write_images


def bands(frames):
    return frames[:, :96].reshape(len(frames), 12, -1).std(axis=2)


def cell(swept, **columns):
    found = swept.results.with_row_index().filter(**columns)
    assert found.height == 1 and found["error"].item() is None, found["error"].to_list()
    return swept.scores[found["index"].item()]


@pytest.fixture(scope="module")
def pair(scenes):
    return scenes[:2]


@pytest.fixture(scope="module")
def rows(pair):
    """The source's training rows, and the target's training and test rows."""
    return [features(folder, bands) for folder in (pair[0] / "train", pair[1] / "train", pair[1] / "test")]


@pytest.fixture
def across(pair):
    return {"source": pair[0].name, "target": pair[1].name}


@pytest.fixture
def feature_folder(pair, tmp_path):
    for domain in open_domains(pair):
        for part, clips in ("train", domain.train), ("test", domain.test):
            (folder := tmp_path / "features" / domain.name / part).mkdir(parents=True)
            for clip in clips:
                np.save(folder / f"{clip.name}.npy", features(clip, bands))
    return tmp_path / "features"


def test_files_and_a_function_give_the_same_cells(pair, rows, across, feature_folder):
    options = {"transfer": ["none", "coral"], "scorer": ["knn", "gaussian"]}
    swept = sweep(pair, descriptor=[feature_folder, {"mine": bands}], **options)
    for transfer, scorer in ("none", "knn"), ("coral", "gaussian"):
        expected = fit_vectors(Settings(transfer, scorer=scorer), *rows[:2]).anomaly_scores(rows[2])
        for name in str(feature_folder), "mine":
            found = cell(swept, **across, descriptor=name, transfer=transfer, scorer=scorer)
            np.testing.assert_allclose(found, expected)
    labels = open_domains(pair[1])[0].labels([20] * 3)
    row = swept.results.filter(**across, descriptor="mine", transfer="coral", scorer="gaussian").row(
        0, named=True
    )
    clips = zip(labels.reshape(3, -1), expected.reshape(3, -1), strict=True)
    assert row["ap"] == pytest.approx(100 * average_precision_score(labels, expected))
    assert row["macro_auc"] == pytest.approx(100 * np.mean([roc_auc_score(*c) for c in clips if c[0].std()]))
    assert row["nu"] is None and swept.generalization["g_comp_auc"].null_count() == 0
    gaps = swept.differences.filter(**across)
    same = gaps.filter(
        pl.col("method").str.replace("mine", str(feature_folder))
        == pl.col("other").str.replace("mine", str(feature_folder))
    )
    assert gaps.height == 28 and same.height == 4 and same["undecided"].all()
    assert same.select("auc_difference_low", "auc_difference_high").unique().rows() == [(0, 0)]
    assert (gaps["auc_difference_high"] > gaps["auc_difference_low"]).any()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[1:], "has 20 frames"),
        (lambda rows: rows[:, 1:], "11 features"),
        (lambda rows: rows * np.where(np.arange(20) == 4, np.nan, 1)[:, None], "frame 5 holds NaN"),
        (lambda rows: rows.astype(object), "not a whole .npy file"),
        (lambda rows: rows.astype(str), "real numbers"),
    ],
)
def test_bad_feature_files(pair, feature_folder, change, cause):
    file = feature_folder / pair[0].name / "test/clip02.npy"
    np.save(file, change(np.load(file)))
    with pytest.raises(InputError, match=cause):
        sweep(pair[0], descriptor=feature_folder)
    file.unlink()
    with pytest.raises(InputError, match=r"clip02\.npy: no such file"):
        sweep(pair[0], descriptor=feature_folder)


class MeanShift(BaseEstimator):
    """A transformer in skada's manner."""

    def fit(self, X, y=None, sample_domain=None):
        self.shift_ = X[sample_domain < 0].mean(axis=0) - X[sample_domain > 0].mean(axis=0)

    def transform(self, X, sample_domain=None):
        return X + self.shift_ * (sample_domain > 0)[:, None]


def test_estimators_keep_their_signs_and_see_the_right_rows(pair, rows, across):
    source, target, test = rows
    lof = LocalOutlierFactor(novelty=True)
    scorers = {"lof": lof, "ours": OneClassSVM(), "piped": make_pipeline(StandardScaler(copy=False), lof)}
    transfers = {"own tca": TCA(4), "own pca": PCA(4), "shift": MeanShift()}
    swept = sweep(
        pair, descriptor=bands, scorer=["svm", scorers], transfer=["none", "tca", transfers], components=4
    )
    assert not hasattr(lof, "offset_") and not swept.failures.height
    pca = PCA(4).fit(source)
    moved = source - source.mean(axis=0) + target.mean(axis=0)
    expected = {
        ("none", "lof"): -lof.fit(source).score_samples(test),
        ("none", "piped"): -scorers["piped"].fit(source.copy()).score_samples(test.copy()),
        ("own pca", "lof"): -lof.fit(pca.transform(source)).score_samples(pca.transform(test)),
        ("shift", "lof"): -lof.fit(moved).score_samples(test),
        ("own tca", "ours"): cell(swept, **across, transfer="tca", scorer="svm"),
    }
    for (transfer, scorer), scores in expected.items():
        np.testing.assert_allclose(cell(swept, **across, transfer=transfer, scorer=scorer), scores, rtol=2e-3)


def test_pyod_and_skada_agree_with_the_built_in_methods(pair, across):
    knn = pytest.importorskip("pyod.models.knn").KNN()
    with config_context():  # Importing skada turns metadata routing on for everyone.
        coral = pytest.importorskip("skada").CORALAdapter(reg=0.1)
    scorers = ["knn", {"pyod": knn, "piped": make_pipeline("passthrough", knn)}]
    swept = sweep(pair, descriptor=bands, scorer=scorers, transfer=["coral", {"skada": coral}])
    expected = cell(swept, **across, transfer="coral", scorer="knn")
    for scorer in "pyod", "piped":
        np.testing.assert_allclose(
            cell(swept, **across, transfer="skada", scorer=scorer), expected, rtol=1e-4
        )


def test_changed_methods_are_computed_again_and_unchanged_ones_are_kept(pair, feature_folder, tmp_path):
    def reused(power=1, neighbours=5, components=3):
        return sweep(
            pair[0],
            out=tmp_path / "out",
            descriptor=[feature_folder, {"mine": lambda frames: bands(frames) ** power}],
            scorer={"lof": LocalOutlierFactor(neighbours, novelty=True)},
            transfer={"few": PCA(components)},
        ).run["reused_cells"]

    assert [reused(), reused(), reused(power=2), reused(neighbours=6), reused(components=4)] == [
        0,
        2,
        1,
        0,
        0,
    ]
    file = feature_folder / pair[0].name / "train/clip01.npy"
    np.save(file, np.load(file) + 1)
    assert reused() == 1


def test_a_function_gets_whole_clips_in_colour_and_shares_the_cache(pair, empty_cache, monkeypatch):
    frames = noise_frames(7, shape=(8, 6, 3))
    np.testing.assert_allclose(
        features(frames, lambda f: f.mean(axis=(1, 2)), colour=True), frames.mean(axis=(1, 2))
    )
    features([pair[0] / "train", pair[0] / "test"], {"mine": bands})
    sweep(pair[0], descriptor=bands, transfer="none")
    assert sum(entry.kind == "bands" for entry in cache_entries()) == 6
    monkeypatch.setattr(own, "MAX_CALL_BYTES", 3 * 48)
    assert features(frames, lambda f: np.full(len(f), len(f))).ravel().tolist() == [3] * 6 + [1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"descriptor": lambda frames: frames.mean(axis=0)}, "a row for each of 20 frames"),
        ({"descriptor": lambda frames: 1 / 0}, "raised ZeroDivisionError"),
        ({"descriptor": lambda frames: None}, "real numbers"),
        ({"descriptor": [lambda frames: 1, lambda frames: 2]}, "two of the descriptors"),
        ({"descriptor": 3}, "descriptor must be"),
        ({"scorer": {"lof": LocalOutlierFactor()}}, "novelty=True"),
        ({"scorer": {"lof": LocalOutlierFactor}}, "is a class"),
        ({"scorer": ["knn", {"knn": OneClassSVM()}]}, "two of the scorers"),
        ({"scorer": "forest"}, "svm, knn, gaussian, detector"),
        ({"scorer": {}}, "at least one"),
        ({"transfer": {"sa": OneClassSVM()}}, "needs the methods fit and transform"),
        ({"transfer": {"wide": PCA(500)}}, "n_components=500"),
        ({"target_frames": 0}, "target_frames must be"),
        ({"scores": {"svm": "."}}, "named svm already"),
        ({"scores": {"theirs": "nowhere"}}, "holds no scores"),
        ({"descriptor": lambda frames: np.ones((len(frames), 3))}, "all the same"),
    ],
)
def test_bad_methods(pair, options, cause):
    with pytest.raises(InputError, match=cause):
        sweep(pair, **{"descriptor": bands} | options)


def test_target_frames_cut_only_the_target(pair, rows, across):
    source, target, test = rows
    options = {"transfer": ["none", "tca", "coral"], "components": 4, "target_frames": [25, 1000, "all"]}
    swept = sweep(pair, descriptor=bands, **options)
    assert sweep_size(pair, descriptor=bands, **options).cells == swept.results.height == 36
    assert set(swept.results.select("target_frames", "target_frames_used").rows()) == {
        (25, 25),
        (1000, 60),
        (None, 60),
    }
    for transfer in options["transfer"]:
        for name, parts in (pair[0].name, [source, target[:25]]), (pair[1].name, [target[:25]]):
            found = cell(swept, source=name, target=pair[1].name, transfer=transfer, target_frames=25)
            np.testing.assert_allclose(
                found, fit_vectors(Settings(transfer, 4), *parts).anomaly_scores(test), 2e-3
            )


def test_the_detector_is_the_one_that_fit_builds_and_its_scores_can_come_back(
    pair, across, tmp_path, monkeypatch, command
):
    out, (source, target) = tmp_path / "out", open_domains(pair)
    swept = sweep(pair, out=out, scorer="detector", target_frames=[30, None])
    assert swept.results.height == 8 and set(swept.results["descriptor"]) == {"motion"}
    few = Detector().fit([target.train[0], ClipPart(target.train[1], 0, 10)])
    expected = np.concatenate([few.score(clip).score for clip in target.test])
    np.testing.assert_array_equal(
        cell(swept, source=target.name, target=target.name, target_frames=30), expected
    )
    lent = Detector().fit(pair[1], source=pair[0])
    table = score_table([lent.score(clip) for clip in target.test])
    whole = (
        swept.results.with_row_index().filter(pl.col("target_frames").is_null(), **across).row(0, named=True)
    )
    np.testing.assert_array_equal(swept.scores[whole["index"]], table["score"])

    (folder := tmp_path / "theirs" / source.name).mkdir(parents=True)
    table.reverse().write_csv(folder / f"{target.name}.csv")
    done = command(
        "sweep", *pair, "--scorer", "detector", "--scores", f"theirs={folder.parent}", "--out", out, status=1
    )
    assert "4 of 8 cells are kept" in done.stderr and "no such file of scores" in done.stderr
    loaded = load_results(out)
    assert loaded.results.filter(**across, scorer="theirs")["auc_low"].item() == whole["auc_low"]
    assert loaded.differences.select("auc_difference", "undecided").rows() == [(0, True)]
    table.with_columns(-pl.col("score")).write_csv(folder / f"{target.name}.csv")
    alone = sweep(pair, out=out, scores={"theirs": folder.parent}).results
    assert alone.height == 4 and alone.filter(**across)["auc"].item() == pytest.approx(100 - whole["auc"])

    monkeypatch.setattr(whole_methods.detector, "REVISION", -1)
    assert sweep(pair[0], out=out, scorer="detector").run["reused_cells"] == 0


def test_a_calm_scene_is_a_source_for_motion_and_fails_throughout_for_other_features(pair, tmp_path):
    calm = shutil.copytree(pair[0], tmp_path / "calm", ignore=shutil.ignore_patterns("train"))
    still = np.repeat([next(open_domains(pair[0])[0].train[0].grey_frames())[::-1]], 60, axis=0)
    write_images(calm / "train/still", still)
    options = {
        "transfer": ["none", "pca", "tca", "coral"],
        "scorer": ["svm", "knn"],
        "svm_kernel": ["rbf", "linear"],
    }
    swept = sweep([calm, pair[1]], descriptor=["motion", bands], fps=10, **options)
    from_calm = swept.results.filter(source="calm")
    assert from_calm.filter(descriptor="bands")["error"].str.contains("the same").all(ignore_nulls=False)
    assert (
        from_calm.filter(descriptor="motion", target=pair[1].name, svm_kernel="rbf")["auc"].fill_null(0).min()
        > 70
    )
    assert swept.similarity.filter(descriptor="bands")["mean_auc"].null_count() == 2
    for transfer in options["transfer"]:
        detector = Detector(transfer=transfer).fit(pair[1], source=still, fps=10)
        detector.save(tmp_path / "model")
        measures = evaluate(score_clips(Detector.load(tmp_path / "model"), pair[1]), pair[1])
        assert measures["false_alarm_rate"] < 5 and measures["detection_rate"] > 25, (transfer, measures)


def test_detector_cells_are_the_same_from_a_worker(pair, sharing_every_job):
    alone = sweep(pair, scorer="detector", threads=1)
    shared = sweep(pair, scorer="detector")
    assert any(isinstance(job, DetectorJob) for job in sharing_every_job)
    assert all(map(np.array_equal, alone.scores, shared.scores))
