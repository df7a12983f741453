import copy
import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from bench import tracks as benchmark
from fastcdfg import InputError, NaryTreeClassifier, generate_tracks
from fastcdfg.support.modelfile import load_model, save_model
from fastcdfg.tracks import model as model_module
from fastcdfg.tracks.evaluation import rank_auc
from fastcdfg.tracks.first_fit import run_mixture_kernels, run_tree_kernels
from fastcdfg.tracks.marks import read_ids
from fastcdfg.tracks.storage import VERSION
from fastcdfg_kernels import em, gaussians, tree_walk

POINT_COLUMNS = ["frame", "id", "x", "y"]


def verdicts(classifier, rows):
    return classifier.classify(rows)["verdict"].to_list()


def assert_events_match(events, batch):
    expected = {
        (row["id"], verdict, row[column])
        for row in batch.to_dicts()
        for verdict, column in [("unusual", "first_unusual_frame"), ("abnormal", "first_alarm_frame")]
        if row[column] is not None
    }
    assert {(e["id"], e["verdict"], e["frame"]) for e in events if e["verdict"] != "normal"} == expected
    assert {e["id"]: e["verdict"] for e in events} == dict(batch["id", "verdict"].rows())


def test_violators_are_warned_early_and_safe_tracks_left_alone(fitted, unseen):
    figures = fitted.evaluate(unseen)
    assert (figures["violators"], figures["halfway_auc"], figures["warned"]) == (20, 1, 1)
    assert figures["median_lead_frames"] > 100
    assert figures["safe_called_abnormal"] == 0
    assert figures["safe_called_unusual"] <= 0.08


def test_history_decides_where_paths_share_a_stretch(street):
    """Two paths merge and later part, so only the tree knows which of the merged tracks will turn."""
    shared = [[100, 300], [400, 300]]
    paths = [[[0, 400], *shared, [500, 400]], [[0, 200], *shared, [500, 200]]]
    scene = {
        "polygons": [[[480, 380], [520, 380], [520, 420], [480, 420]]],
        "paths": [{"points": p, "speed": 4} for p in paths],
    }
    train, test = (generate_tracks(count=100, violators=50, scene=scene, seed=seed)[0] for seed in (0, 1))
    tree = NaryTreeClassifier(slice_frames=10).fit(train.drop("alarm"), scene["polygons"])
    assert tree.evaluate(test)["halfway_auc"] > 0.99


def test_strange_tracks_are_unusual_even_with_no_abnormal_track_to_learn_from(street, line):
    tree = NaryTreeClassifier().fit(street[0].select(POINT_COLUMNS))
    usual, wrong_way = line(0, (0, 250), (640, 250), 86), line(1, (640, 250), (0, 250), 86)
    sprint, elsewhere = line(2, (640, 330), (0, 330), 30), line(3, (1e9, 0), (1e9 + 600, 0), 86)
    result = tree.classify(pl.concat([usual, wrong_way, sprint, elsewhere]))
    assert result["verdict"].to_list() == ["normal", "unusual", "unusual", "unusual"]
    assert result["unusualness"].arg_min() == 0
    assert result["p_abnormal"].to_list() == [0] * 4


def test_type_and_size_count(street, unseen):
    tree = NaryTreeClassifier(slice_frames=10).fit(*street)
    walkers = unseen.filter(pl.col("alarm").max().over("id") == 0, type="human")
    assert verdicts(tree, walkers).count("normal") > 0.8 * walkers["id"].n_unique()
    for changed in walkers.with_columns(type=pl.lit("vehicle")), walkers.with_columns(pl.col("area") * 6):
        assert "normal" not in verdicts(tree, changed)
    with pytest.raises(InputError, match="fitted with area and perimeter and type"):
        tree.classify(walkers.select(POINT_COLUMNS))


@pytest.mark.parametrize("flag", [pl.col("alarm"), pl.col("alarm").max().over("id")])
def test_an_alarm_column_serves_in_place_of_a_zone(unseen, flag):
    rows = generate_tracks(violators=20, velocity_noise=0.2)[0].with_columns(flag)
    figures = NaryTreeClassifier().fit(rows).evaluate(unseen.with_columns(flag))
    assert (figures["violators"], figures["warned"], figures["safe_called_abnormal"]) == (20, 1, 0)


def test_a_track_inside_a_zone_is_abnormal_from_that_frame(fitted):
    result = fitted.classify(
        [[7, 0, 100, 100], [3, 1, 30, 100], [4, 1, 40, 100], [5, 1, 30, 100], [0, 2, 9, 250]]
    )
    assert result["verdict", "first_alarm_frame"].rows() == [
        ("abnormal", 7),
        ("abnormal", 4),
        ("normal", None),
    ]
    assert result["p_abnormal"][:2].to_list() == [1, 1]


def test_an_alarm_rests_on_no_later_row(fitted, unseen):
    alarms = fitted.classify(unseen).drop_nulls("first_alarm_frame")
    rows = unseen.join(alarms, on="id")
    assert set(verdicts(fitted, rows.filter(pl.col("frame") <= pl.col("first_alarm_frame")))) == {"abnormal"}


def test_explanations_name_the_path_and_its_tracks(fitted, unseen):
    explained = fitted.explain(unseen).filter(verdict="abnormal")
    assert set(explained["path_tracks", "path_abnormal"].rows()) == {(30, 30)}
    assert explained["path"].str.contains(r"^L1\.\d+$").all()


def test_row_order_batches_and_threads_change_nothing(street, fitted, unseen, tmp_path, monkeypatch):
    fitted.save(tmp_path / "first")
    shuffled = street[0].select(POINT_COLUMNS).sample(fraction=1, shuffle=True, seed=0)
    NaryTreeClassifier(slice_frames=10, threads=1).fit(shuffled, street[1]).save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    expected = fitted.classify(unseen)
    monkeypatch.setattr(model_module, "_BATCH_ROWS", 700)
    loaded = NaryTreeClassifier.load(tmp_path / "first")
    assert_frame_equal(loaded.classify(unseen.reverse()), expected, check_exact=True)


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 50), (1000, 4e9)])
def test_units_change_nothing(street, fitted, unseen, scale, offset):
    moved = pl.col("x", "y") * scale + offset
    zone = np.array(street[1]["polygons"]) * scale + offset
    tree = NaryTreeClassifier(slice_frames=10).fit(street[0].select("frame", "id", moved), zone)
    assert verdicts(tree, unseen.with_columns(moved)) == verdicts(fitted, unseen)


def test_the_slice_follows_the_sampling_rate(street):
    rows = street[0].filter(pl.col("id") < 30)
    chosen = NaryTreeClassifier().fit(rows).slice_frames_
    assert 10 <= chosen <= 25
    assert NaryTreeClassifier().fit(rows.with_columns(pl.col("frame") * 20)).slice_frames_ == 20 * chosen


@pytest.fixture(scope="module")
def unchecked():
    """Lets nonsense through to the pipeline, which the checks of units and places would refuse."""
    with pytest.MonkeyPatch.context() as patch:
        for module in "classifier", "stream":
            patch.setattr(f"fastcdfg.tracks.{module}.check_units", lambda *_, **__: None)
        patch.setattr("fastcdfg.tracks.unit_checks._check_zone", lambda *_: None)
        patch.setattr(
            "fastcdfg.tracks.trackset.Tracks.require_one_place_at_a_time", lambda _, **_options: None
        )
        yield


ROUGH_ROWS = st.lists(
    st.tuples(
        st.integers(0, 60) | st.just(10**12),
        st.integers(0, 4),
        *[st.sampled_from([0, 1, 100, 250, 1e14])] * 2,
    ),
    min_size=1,
    max_size=60,
)


@settings(derandomize=True, deadline=None, max_examples=60, phases=[Phase.generate])
@given(ROUGH_ROWS, ROUGH_ROWS, st.booleans(), st.none() | st.integers(1, 9), st.integers(1, 20))
def test_rough_tracks_give_sound_results_in_batch_and_stream(
    unchecked, street, tmp_path_factory, train, test, paper, length, batch
):
    path = tmp_path_factory.getbasetemp() / "rough.model"
    NaryTreeClassifier(paper=paper, slice_frames=length).fit(train, street[1]).save(path)
    tree, test = NaryTreeClassifier.load(path), sorted(test)
    result = tree.classify(test)
    assert result["id"].to_list() == sorted({row[1] for row in test})
    assert result["p_abnormal"].is_between(0, 1).all()
    assert result["unusualness"].is_finite().all()
    stream = tree.stream(forget_after=10**13)
    events = [event for at in range(0, len(test), batch) for event in stream.push(test[at : at + batch])]
    assert_events_match(events + stream.close(), result)


def test_a_stream_gives_the_batch_verdicts_and_forgets_ended_tracks(fitted, unseen, line):
    surprising = line(999, (640, 250), (0, 250), 86)
    rows = pl.concat([unseen.select(POINT_COLUMNS), surprising], how="vertical_relaxed").sort("frame")
    stream, events, most = fitted.stream(forget_after=20), [], 0
    for part in rows.iter_slices(97):
        events += stream.push(part)
        most = max(most, len(stream))
    assert_events_match(events + stream.close(), fitted.classify(rows))
    assert {event["verdict"] for event in events} == {"normal", "unusual", "abnormal"}
    assert most < 25
    assert len(stream) == 0


def test_a_stream_counts_late_rows_and_starts_a_returning_id_afresh(fitted):
    stream = fitted.stream(forget_after=50)
    events = stream.push([[10, 1, 100, 100], [9, 1, 0, 250], [500, 1, 0, 250]])
    assert [(e["frame"], e["verdict"], e["in_zone"]) for e in events] == [
        (10, "abnormal", True),
        (500, "normal", False),
    ]
    assert stream.set_aside.total() == 1


@settings(derandomize=True, deadline=None, max_examples=25, phases=[Phase.generate])
@given(ROUGH_ROWS, st.integers(1, 30), st.integers(1, 9))
def test_batches_change_no_event_even_with_late_rows_and_returning_ids(
    unchecked, fitted, rows, forget_after, batch
):
    def events(size):
        stream = fitted.stream(forget_after=forget_after)
        found = [event for at in range(0, len(rows), size) for event in stream.push(rows[at : at + size])]
        return sorted(map(str, found + stream.close()))

    assert events(batch) == events(len(rows))


def test_a_track_is_the_same_when_text_ids_join_the_stream(fitted):
    stream = fitted.stream()
    stream.push([[1, 7, 35, 100]])
    events = stream.push({"frame": [2, 2], "id": ["7", "car"], "x": [41, 0], "y": [100, 250]})
    assert {(event["id"], event["verdict"]) for event in events} == {(7, "abnormal"), ("car", "normal")}


def test_events_start_and_end_on_time_in_an_empty_scene(fitted):
    stream = fitted.stream(forget_after=20, fps=10)
    [start] = stream.update([[11, 7, 100, 100], [12, 7, 101, 100], [13, 7, 102, 100]], frame=13)
    assert (start.kind, start.track, start.first, start.start_seconds) == ("abnormal_track", 7, 11, 1.0)
    assert "zone" in start.reason
    assert stream.update(frame=33) == []
    [end] = stream.update(frame=34)
    assert (end.id, end.has_ended, end.last, end.end_seconds, len(stream)) == (start.id, True, 13, 1.2, 0)


def test_a_frame_with_no_object_changes_nothing(street):
    stream = NaryTreeClassifier().fit(street[0].head(3000)).stream()
    assert stream.push([]) == stream.push(np.empty((0, 4))) == stream.close() == []


def test_one_listed_id_is_not_read_as_its_digits(fitted, unseen):
    assert fitted.evaluate(unseen, unusual="12")["anomalies"] == 1


def test_a_report_does_not_overwrite_its_tracks(fitted, unseen, tmp_path):
    unseen.write_csv(tmp_path / "t.csv")
    with pytest.raises(InputError, match="overwrite"):
        fitted.report(tmp_path / "t.csv", tmp_path / "t.csv")


def test_text_is_read_however_it_arrives(fitted, unseen):
    class Trickle(io.BytesIO):
        def read1(self, size):
            return super().read1(11 if self.tell() < 200 else 5000)

    rows = unseen.filter(pl.col("id") < 20)
    text = b"Frame\n" + rows.write_csv().encode()
    events = [event for batch in fitted.stream().follow(Trickle(text), "input") for event in batch]
    assert_events_match(events, fitted.classify(rows))
    with pytest.raises(InputError, match=f"line {rows.height + 3}: x 'oops'"):
        list(fitted.stream().follow(Trickle(text + b"1,1,oops,1,1,1,a,0\n"), "input"))


@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("mark", ["normal", "abnormal"])
def test_marks_carry_over_to_similar_tracks_and_survive_saving(
    street, fitted, unseen, line, tmp_path, paper, mark
):
    tree = copy.copy(fitted)
    if paper:
        tree = NaryTreeClassifier(slice_frames=10, paper=True).fit(street[0].select(POINT_COLUMNS))
    marked, similar = (line(seed, (640, 440), (300, 30), 100, seed) for seed in (1, 2))
    other = line(3, (640, 440), (640, 30), 220)
    both, before = pl.concat([marked, similar]), verdicts(tree, unseen)
    assert verdicts(tree, both) == ["unusual"] * 2
    tree.review(both, {1: mark}).save(tmp_path / "model")
    tree = NaryTreeClassifier.load(tmp_path / "model")
    assert verdicts(tree, both) == [mark] * 2
    assert tree.review(both, {1: mark}).nodes()["normal", "abnormal"][0].sum_horizontal().item() == 241
    if not paper:
        assert verdicts(tree, other) == ["unusual"]
        assert all(old in (new, "unusual") for old, new in zip(before, verdicts(tree, unseen), strict=True))
        opposite = "normal" if mark == "abnormal" else "abnormal"
        assert verdicts(tree.review(both, {1: opposite}), marked) == [opposite]


@pytest.mark.parametrize(
    "call",
    [
        lambda rows, _: NaryTreeClassifier().classify(rows),
        lambda rows, _: NaryTreeClassifier().fit(rows.clear()),
        lambda rows, _: NaryTreeClassifier(slice_frames=0).fit(rows),
        lambda rows, _: NaryTreeClassifier(false_alarm_rate=5).fit(rows),
        lambda rows, _: NaryTreeClassifier(seed=-1).fit(rows),
        lambda rows, _: NaryTreeClassifier(anchor="top").fit(rows),
        lambda rows, _: NaryTreeClassifier().evaluate_split(rows, fold=3),
        lambda rows, tree: tree.review(rows, {1: "fine"}),
        lambda rows, tree: tree.review(rows, {10**6: "normal"}),
        lambda rows, tree: tree.evaluate(rows, unusual=[10**6]),
        lambda *_: generate_tracks(count=5, violators=6),
        lambda *_: generate_tracks(count=10**9),
        lambda *_: generate_tracks(scene={"paths": []}),
    ],
)
def test_bad_calls_are_refused(fitted, unseen, call):
    with pytest.raises(InputError):
        call(unseen, fitted)


def test_no_rows_give_no_verdicts(fitted, unseen):
    assert fitted.explain(unseen.clear()).shape == (0, 11)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("tree.parents", lambda a: a + 5),
        ("tree.parents", lambda a: np.append(a[:-1], len(a))),
        ("tree.clusters", lambda a: a + 10**6),
        ("tree.normal", lambda a: a[:-1]),
        ("layers.starts", lambda a: a * 2),
        ("layers.starts", lambda a: a[::-1]),
        ("layers.means", lambda a: a[:, :3]),
        ("scene0.normal_model.covariances", lambda a: a * np.nan),
        ("moments.risk", lambda a: a * 0),
        ("slice_frames", lambda _: 0),
        ("types", lambda _: ["a", "b"]),
        ("zone", lambda _: "zz"),
        ("risk_scales", lambda _: [10**9] * 6),
        ("training.folds", lambda a: a + 9),
        ("training.counted_as", lambda a: a + 9),
        ("dwell.frames", lambda a: a[:0]),
    ],
)
def test_inconsistent_models_are_refused(fitted, tmp_path, name, spoil):
    fitted.save(path := tmp_path / "model")
    file = load_model(path, "tracks", VERSION)
    part = file.arrays if name in file.arrays else file.metadata
    part[name] = spoil(part[name])
    save_model(path, "tracks", VERSION, file.metadata, file.arrays)
    with pytest.raises(InputError, match="inconsistent"):
        NaryTreeClassifier.load(path)


def test_a_version_1_model_still_gives_its_verdicts():
    """The stored files must never be made again: they stand for the models that users hold."""
    folder = Path(__file__).parent / "version1"
    result = NaryTreeClassifier.load(folder / "street.model").explain(folder / "tracks.csv")
    expected = pl.read_csv(folder / "verdicts.csv")
    assert_frame_equal(result.select(expected.columns), expected, rel_tol=1e-3, abs_tol=1e-3)


def test_a_version_2_model_opens_whole_and_gives_its_verdicts(tmp_path):
    """The stored files must never be made again. The model has zones, types, units and marks."""
    folder = Path(__file__).parent / "version2"
    tree = NaryTreeClassifier.load(folder / "street.model")
    expected = pl.read_csv(folder / "verdicts.csv")
    assert_frame_equal(tree.explain(folder / "tracks.csv"), expected, rel_tol=1e-3, abs_tol=1e-3)
    tree.save(tmp_path / "again")
    stored, again = (load_file(path) for path in (folder / "street.model", tmp_path / "again"))
    assert all(np.array_equal(values, again[name]) for name, values in stored.items())
    assert (tree.model_.frame_size, tree.model_.fps, tree.anchor) == ((640, 480), 25, "bottom")


def test_the_second_core_compiles_the_signatures_that_fitting_uses(fitted):
    kernels = [each for module in (em, gaussians, tree_walk) for each in vars(module).values()]
    before = [len(getattr(each, "signatures", ())) for each in kernels]
    run_mixture_kernels()
    run_tree_kernels()
    assert [len(getattr(each, "signatures", ())) for each in kernels] == before


def test_the_generator_makes_the_papers_set():
    rows, _ = generate_tracks()
    tracks = rows.group_by("id").agg(pl.max("alarm"), pl.first("x", "y"), pl.len())
    assert (tracks.height, tracks["alarm"].sum()) == (180, 10)
    assert tracks.filter(alarm=1).select(((pl.col("x") < 100) & (pl.col("y") > 450)).all()).item()
    lane = rows.filter(pl.col("y").is_between(230, 270), type="vehicle")
    assert lane["y"].std() == pytest.approx(2, rel=0.1)
    assert lane["area"].std() == pytest.approx(180, rel=0.1)
    assert_frame_equal(rows, generate_tracks()[0])


def test_auc_is_scikit_learns():
    rng = np.random.default_rng(0)
    scores, labels = rng.integers(5, size=99), rng.random(99) < 0.3
    assert rank_auc(pl.Series(scores), labels) == pytest.approx(roc_auc_score(labels, scores))


def test_the_quick_benchmark_agrees_with_its_peers_and_with_table_1():
    with threadpool_limits(1):
        hold_outs = benchmark.run(None, quick=True)[0].rows
    assert [(row["safe tracks flagged"], row["violators missed"]) for row in hold_outs] == [(0, 0)] * 3


@pytest.mark.parametrize(("scene", "length"), [("edinburgh", 10), ("grand-central", 100)])
def test_early_warning_on_real_tracks(data, scene, length):
    folder = data / "tracks" / scene
    figures = NaryTreeClassifier(slice_frames=length).evaluate_split(
        folder / "tracks.csv", folder / "zone.json"
    )
    assert figures["halfway_auc"] >= 0.975
    assert figures["warned"] >= 0.85
    assert max(figures["safe_called_abnormal"], figures["safe_called_unusual"]) <= 0.05


def test_real_anomalies_are_found(data):
    folder = data / "tracks" / "casia-vmt"
    unusual = read_ids(folder / "unusual.csv")
    figures = NaryTreeClassifier(slice_frames=10).evaluate_split(folder / "tracks.csv", unusual=unusual)
    assert figures["anomaly_auc"] >= 0.95
    assert figures["found_at_5_percent"] >= 0.8
