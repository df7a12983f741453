import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat
from sklearn.metrics import roc_auc_score

from fastcdfg import Detector, InputError, evaluate, score_clips
from fastcdfg.datasets.domains import open_domains
from fastcdfg.datasets.label_arrays import read_frame_flags
from fastcdfg.datasets.synthetic import write_video
from fastcdfg.video import find_clips
from tests.samples import noise_frames, write_images

TRUTH = {"01": [0, 0, 1, 1, 0], "02": [1, 0, 0, 0]}
SCORES = {"01": [0.1, 0.6, 0.9, 0.4, 0.2], "02": [0.7, 0.3, 0.4, 0.0]}
ROWS = [f"{clip},{n},{s},{int(s > 0.5)}" for clip in SCORES for n, s in enumerate(SCORES[clip], 1)]


def write_scores(folder, rows=ROWS):
    (folder / "scores.csv").write_text("\n".join(["clip,frame,score,alarm", *rows]))
    return folder / "scores.csv"


def masks(flags):
    return np.array([np.diag([0, 255 * flag, 0, 0]) for flag in flags], np.uint8)


def write_labels(form, folder, truth=TRUTH):
    folder.mkdir()
    if form == "csv":
        lines = [f"{clip},{n},{n}" for clip in truth for n, flag in enumerate(truth[clip], 1) if flag]
        (folder / "labels.csv").write_text("\n".join(["clip,first,last", *lines]))
    elif form == "m":
        entries = [f"F{{end+1}}.gt_frame = {np.flatnonzero(flags) + 1};" for flags in truth.values()]
        (folder / "labels.m").write_text("\n".join(entries))
    for clip, flags in truth.items():
        if form == "masks":
            write_images(folder / f"{clip}_gt", masks(flags))
        elif form == "mat":
            cells = np.empty((1, len(flags)), object)
            cells[0, :] = list(masks(flags) > 0)
            savemat(folder / f"{int(clip)}_label.mat", {"volLabel": cells})
        elif form in ("npy", "pixel npy"):
            np.save(folder / f"{clip}.npy", flags if form == "npy" else masks(flags))
    return folder


FORMS = ["csv", "m", "masks", "mat", "npy", "pixel npy"]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_labels_gives_the_same_measures(tmp_path, form):
    found = evaluate(write_scores(tmp_path, ROWS[::-1]), write_labels(form, tmp_path / "labels"))
    area = 100 * roc_auc_score(TRUTH["01"] + TRUTH["02"], SCORES["01"] + SCORES["02"])
    expected = {"auc": area, "eer": 200 / 9, "false_alarm_rate": 100 / 6, "detection_rate": 200 / 3}
    expected |= {"frames": 9, "anomalous_frames": 3, "macro_auc": 1100 / 12, "ap": 2600 / 30}
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("form", FORMS)
def test_labels_past_the_last_row_are_refused(tmp_path, form):
    with pytest.raises(InputError, match=r"1 to 4|the 4 frames"):
        evaluate(
            write_scores(tmp_path), write_labels(form, tmp_path / "labels", TRUTH | {"02": [1, 0, 0, 0, 1]})
        )


@pytest.mark.parametrize("form", FORMS)
def test_files_for_other_clips_are_counted_and_rows_for_them_are_refused(tmp_path, form):
    scores, labels = write_scores(tmp_path), write_labels(form, tmp_path / "labels", TRUTH | {"03": [1]})
    if form in ("csv", "m"):
        with pytest.raises(InputError, match=r"not among the test clips|labels 3 clips"):
            evaluate(scores, labels)
    else:
        assert evaluate(scores, labels)["unused_label_files"] == 1


@pytest.fixture
def domain(tmp_path):
    folder = write_labels("csv", tmp_path / "camera")
    for clip, flags in TRUTH.items():
        write_video(folder / f"test/{clip}.mp4", noise_frames(len(flags)))
    return folder


@pytest.mark.parametrize("part", [".", "labels.csv"])
def test_the_domain_shows_missing_rows_and_clips(tmp_path, domain, part, caplog):
    with pytest.raises(InputError, match=r"3 rows of scores for the 4 frames of .*02\.mp4"):
        evaluate(write_scores(tmp_path, ROWS[:-1]), domain / part)
    write_video(domain / "test/03.mp4", noise_frames(2))
    assert evaluate(write_scores(tmp_path), domain / part)["unscored_clips"] == 1
    assert "03.mp4" in caplog.text


def test_an_unreadable_clip_is_counted_and_hides_no_missing_rows_of_the_others(tmp_path, domain):
    (domain / "test/03.mp4").touch()
    with (domain / "labels.csv").open("a") as labels:
        labels.write("\n03,1,2")
    assert evaluate(write_scores(tmp_path), domain)["unscored_clips"] == 1
    with pytest.raises(InputError, match="3 rows of scores for the 4 frames"):
        evaluate(write_scores(tmp_path, ROWS[:-1]), domain)


def test_a_clip_that_the_domain_lacks_is_named(tmp_path, domain, caplog):
    assert evaluate(write_scores(tmp_path, [*ROWS, "extra,1,0,0"]), domain)["frames"] == 10
    assert "clip extra is not among" in caplog.text


def test_frame_numbers_past_a_missing_image_are_refused(tmp_path):
    for seed, part in enumerate(["train", "test"]):
        write_images(tmp_path / part / "a", noise_frames(20, seed))
    (tmp_path / "test/a/010.png").unlink()
    scores = write_scores(tmp_path, [f"a,{n},{int(2 < n < 10)},0" for n in range(1, 20)])
    (tmp_path / "labels.csv").write_text("clip,first,last\na,3,9")
    assert evaluate(scores, tmp_path)["auc"] == 100
    (tmp_path / "labels.csv").write_text("clip,first,last\na,3,12")
    for read in open_domains, lambda folder: evaluate(scores, folder):
        with pytest.raises(InputError, match=r"missing before 011\.png"):
            read(tmp_path)


def test_masks_beside_a_script_show_missing_rows(tmp_path):
    labels = write_labels("m", tmp_path / "labels")
    write_images(labels / "02_gt", masks(TRUTH["02"]))
    with pytest.raises(InputError, match="3 rows of scores for the 4 masks"):
        evaluate(write_scores(tmp_path, ROWS[:-1]), labels)


def test_false_events_an_hour_take_their_time_from_the_domain_the_rate_or_the_events(tmp_path, domain):
    alarms = [f"{row[:-1]}{int(row.startswith(('01,1', '01,2', '02,1', '02,3')))}" for row in ROWS]
    scores, bare = write_scores(tmp_path, alarms), write_labels("csv", tmp_path / "labels")
    (events := tmp_path / "events.csv").write_text("clip,first,last\n01,1,2\n02,1,3\n")
    found = evaluate(scores, bare, events=events)
    assert [found[f"{kind}_events"] for kind in ("labelled", "detected", "false")] == [2, 1, 1]
    assert found["false_events_per_hour"] is None
    assert evaluate(scores, bare, fps=3)["false_events_per_hour"] == pytest.approx(1800)
    rate = find_clips(domain / "test")[0].fps
    assert evaluate(scores, domain, events=events)["false_events_per_hour"] == pytest.approx(600 * rate)
    events.write_text("clip,first,last,end_seconds\n01,1,1,0\n01,5,5,2\n")
    found = evaluate(scores, bare, events=events)
    assert (found["detected_events"], found["false_events_per_hour"]) == (0, pytest.approx(2400))
    events.write_text("clip,first,last\n02,4,5\n")
    with pytest.raises(InputError, match="line 2: frames 4 to 5"):
        evaluate(scores, bare, events=events)


@pytest.mark.parametrize(
    ("scores", "false_events"),
    [
        ("9", 0),
        ("99", 0),
        ("999", 1),
        ("999" + "1" * 15 + "999", 1),
        ("999" + "1" * 25 + "999", 2),
        ("999" + "6" * 25 + "999", 1),
    ],
)
def test_alarms_make_events_by_the_detectors_rule(tmp_path, scores, false_events):
    rows = [f"a,{n},{score},{int(score == '9')}" for n, score in enumerate(scores.ljust(99, "1"), 1)]
    labels = write_labels("csv", tmp_path / "labels", {"a": [0] * 98 + [1]})
    assert evaluate(write_scores(tmp_path, rows), labels, fps=10)["false_events"] == false_events


def test_scores_give_the_same_counts_with_and_without_their_events(scenes, tmp_path):
    out, events = tmp_path / "scores.csv", tmp_path / "events.csv"
    results = score_clips(Detector().fit(scenes[0]), scenes[0], out=out, events=events)
    found = evaluate(out, scenes[0])
    assert found["detected_events"] and found == evaluate(out, scenes[0], events=events)
    assert evaluate(results, scenes[0] / "labels.csv") == evaluate(out, scenes[0] / "labels.csv")


def test_a_mat_file_is_unpacked_once_until_it_or_its_cache_entry_changes(tmp_path, empty_cache, monkeypatch):
    file, other = sorted(write_labels("mat", tmp_path / "labels").iterdir())
    read_frame_flags(file)
    with monkeypatch.context() as patch:
        patch.delattr("scipy.io.loadmat")
        assert read_frame_flags(file).tolist() == TRUTH["01"]
    np.save(next(empty_cache.glob("*/*.npy")), np.ones(5, bool))
    assert read_frame_flags(file).tolist() == TRUTH["01"]
    assert read_frame_flags(other.replace(file)).tolist() == TRUTH["02"]


def test_one_label_file_serves_one_clip_only(tmp_path):
    file = write_labels("mat", tmp_path / "labels") / "1_label.mat"
    assert evaluate(write_scores(tmp_path, ROWS[:5]), file)["auc"] == pytest.approx(500 / 6)
    with pytest.raises(InputError, match="no labels for clip 02"):
        evaluate(write_scores(tmp_path), file)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no rows"),
        (ROWS[:2] + ROWS[3:], "clip 01 has no row for frame 3"),
        ([*ROWS, ROWS[1]], "line 11: frame 2 of clip 01 is there twice"),
        (["01,0,0.5,0", *ROWS], "line 2: frame 0 .* below 1"),
        ([*ROWS, "02,5,nan,0"], "line 11: score"),
        ([*ROWS, "02,5,0.5,maybe"], "line 11: alarm"),
    ],
)
def test_a_faulty_table_of_scores_is_refused(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        evaluate(write_scores(tmp_path, rows), write_labels("csv", tmp_path / "labels"))


@pytest.mark.parametrize("array", [np.array([{}], object), np.array([0.3, 1]), np.eye(3), np.array(["a"]), 1])
def test_arrays_that_are_not_labels_are_refused(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=r"a\.npy"):
        read_frame_flags(tmp_path / "a.npy")


@pytest.mark.parametrize("form", ["mat", "npy"])
def test_a_label_file_cut_anywhere_is_refused(tmp_path, form):
    file = min(write_labels(form, tmp_path / "labels").iterdir())
    whole = file.read_bytes()
    for size in range(0, len(whole) - 8, 7):
        file.write_bytes(whole[:size])
        with pytest.raises(InputError):
            read_frame_flags(file)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_pixel_measures_agree_with_every_pixel_ranked(tmp_path_factory, seed):
    folder, random = tmp_path_factory.mktemp("pixels"), np.random.default_rng(seed)
    truth = (random.random((5, 12, 16)) < 0.3) & np.array(TRUTH["01"], bool)[:, None, None]
    heat = (random.integers(0, 30, (5, 3, 4)) / 8).astype(np.float16)
    write_images(folder / "01_gt", truth.astype(np.uint8) * 255)
    (folder / "heat").mkdir()
    np.save(folder / "heat" / "01.npy", heat)
    found = evaluate(write_scores(folder, ROWS[:5]), folder, heat=folder / "heat")
    pixels = heat.repeat(4, axis=1).repeat(4, axis=2).astype(float)
    found_at = [
        max(level for level in frame.flat if (frame[mask] >= level).sum() >= 0.4 * mask.sum())
        for frame, mask in zip(pixels, truth, strict=True)
    ]
    assert found["pixel_auc"] == pytest.approx(100 * roc_auc_score(truth.ravel(), pixels.ravel()))
    assert found["localized_auc"] == pytest.approx(100 * roc_auc_score(TRUTH["01"], found_at))


@pytest.mark.parametrize(
    ("name", "frames", "anomalous"), [("avenue-21_label.mat", 76, 53), ("shanghaitech-01_0014.npy", 265, 76)]
)
def test_published_label_files(data, name, frames, anomalous):
    flags = read_frame_flags(data / "formats" / name)
    assert (len(flags), flags.sum()) == (frames, anomalous)
