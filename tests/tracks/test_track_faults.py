"""Verdicts under a real tracker's faults, and what a verdict says."""

import io

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from bench import tracks_robustness
from fastcdfg import NaryTreeClassifier, generate_tracks
from fastcdfg.geometry import read_zones
from fastcdfg.tracks.thresholds import MAX_UNUSUAL_FACTOR, unusual_level

POINTS = ["frame", "id", "x", "y"]


@pytest.fixture(scope="module")
def safe(unseen):
    return unseen.filter(pl.col("alarm").max().over("id") == 0).select(POINTS)


def flagged(verdicts):
    return (verdicts["verdict"] != "normal").mean()


def last_verdicts(stream, rows, batch):
    messages = [each for part in rows.iter_slices(batch) for each in stream.push(part)] + stream.close()
    return {each["id"]: each["verdict"] for each in messages}


def test_a_slip_changes_nothing_at_all(street, fitted, safe):
    slipped = tracks_robustness.FAULTS["three samples do"](safe, read_zones(street[1]), None)
    assert_frame_equal(fitted.classify(slipped), fitted.classify(slipped.join(safe, on=POINTS)))
    assert "abnormal" not in fitted.classify(slipped)["verdict"]


@pytest.mark.parametrize(
    "fault",
    [
        "the first sample does",
        "a gap of 30% of the track",
        "a new id from the middle",
        "ids swapped in the middle",
    ],
)
def test_broken_and_swapped_tracks_stay_normal_in_files_and_streams(street, fitted, safe, fault):
    rows = tracks_robustness.FAULTS[fault](safe, read_zones(street[1]), np.random.default_rng(0))
    verdicts = fitted.classify(rows)
    assert flagged(verdicts) <= 0.1
    assert last_verdicts(fitted.stream(), rows.sort("frame"), 301) == dict(verdicts["id", "verdict"].rows())


IN_ZONE, LANE = (100, 100), [(8 * step, 250) for step in range(12)]


@pytest.mark.parametrize("batch", [1, 2, 100])
@pytest.mark.parametrize(
    ("places", "alarm_frame"),
    [
        ([IN_ZONE, *LANE], None),
        ([IN_ZONE, *LANE[:2]], None),
        ([*LANE, *[None] * 99, IN_ZONE, *LANE], None),
        ([IN_ZONE], 0),
        ([IN_ZONE, IN_ZONE, *LANE], 0),
        ([IN_ZONE, LANE[0], IN_ZONE], 0),
        ([IN_ZONE, *[None] * 99, *LANE], 0),
        ([*LANE, *[None] * 99, IN_ZONE, IN_ZONE], 111),
    ],
)
def test_a_lone_sample_in_a_zone_is_an_entry_unless_the_next_ones_contradict_it(
    fitted, places, alarm_frame, batch
):
    rows = [[frame, 1, *place] for frame, place in enumerate(places) if place]
    assert fitted.classify(rows)["first_alarm_frame"].item() == alarm_frame
    stream = fitted.stream(forget_after=500)
    messages = [each for at in range(0, len(rows), batch) for each in stream.push(rows[at : at + batch])]
    changes = [(each["verdict"], each["frame"]) for each in messages + stream.close()]
    assert changes == [("normal", 0)] * (alarm_frame != 0) + [("abnormal", alarm_frame)] * (
        alarm_frame is not None
    )


def test_a_path_that_cuts_a_zones_corner_enters_it_unless_it_jumps_or_is_unseen(fitted):
    cut = [[1, 1, 195, 153], [2, 1, 203, 145]]
    jump = [[frame, 2, 20 if frame < 3 else 230, 100] for frame in range(9)]
    unseen_for_long = [[1, 3, 20, 100], [200, 3, 230, 100]]
    verdicts = fitted.classify(cut + jump + unseen_for_long)
    assert verdicts["first_alarm_frame"][0] == 2
    assert (verdicts["reason"] == "zone: entered a restricted zone").fill_null(False).to_list() == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("late", [[999, 1, 41, 100], [5, 1, 41, 100], [5, 2, 100, 100]])
def test_a_late_row_raises_no_alarm_and_ends_no_track(fitted, late):
    stream = fitted.stream(forget_after=50)
    stream.push([[1000, 1, 38, 100]])
    assert "abnormal" not in [each["verdict"] for each in stream.push([late])]
    assert 1 not in [each["id"] for each in stream.push([[1001, 1, 37, 100]])]


def test_a_frame_count_that_begins_again_starts_new_tracks(fitted):
    stream = fitted.stream(forget_after=50)
    stream.push([[1000, 1, 600, 250]])
    messages = stream.push([[frame, 1, 100, 100] for frame in range(1, 9)])
    assert (messages[-1]["verdict"], len(stream)) == ("abnormal", 1)


def test_a_row_with_only_a_frame_ends_tracks_in_an_empty_scene(fitted):
    stream = fitted.stream(forget_after=20)
    next(stream.follow(io.BytesIO(b"frame,id,x,y\n1,7,0,250\n2,7,8,250\n30,,,\n"), "input"))
    assert (len(stream), stream.set_aside.total()) == (0, 0)


def standing(name, place, frames):
    x, y = (np.array(place) + np.random.default_rng(name).normal(0, 2, (frames, 2))).T
    return pl.DataFrame({"frame": 15 * name + np.arange(frames), "id": np.full(frames, name), "x": x, "y": y})


def test_a_long_stay_is_unusual_except_where_others_wait(street):
    waiting = [standing(1000 + number, (600, 440), 2000) for number in range(8)]
    tree = NaryTreeClassifier().fit(pl.concat([street[0].select(POINTS), *waiting]))
    verdicts = tree.classify(pl.concat([standing(1, (600, 440), 1800), standing(2, (330, 335), 1800)]))
    assert verdicts["reason"].to_list() == [None, "dwell: stays in one place far longer than others do"]


def test_each_flagged_track_says_why(street, line):
    tree = NaryTreeClassifier().fit(street[0].select(POINTS))
    tracks = {
        "direction": ((640, 250), (0, 250), 86),
        "place": ((100, 600), (600, 600), 150),
        "speed: faster": ((640, 330), (0, 330), 30),
        "speed: slower": ((150, 250), (450, 250), 300),
    }
    rows = pl.concat([line(name, *track) for name, track in tracks.items()])
    for name, reason in tree.classify(rows)["id", "reason"].rows():
        assert reason.startswith(name)
    stream = tree.stream()
    events = stream.update(rows.sort("frame")) + stream.end_tracks()
    assert [event.reason.startswith(event.track) for event in events] == [True] * 8


def test_anomalies_among_the_training_tracks_are_found(line, tmp_path):
    rows = generate_tracks(count=25, violators=0, velocity_noise=0.2)[0].select(POINTS)
    rows = pl.concat([rows, line(99, (100, 600), (600, 600), 150)], how="vertical_relaxed")
    NaryTreeClassifier().fit(rows).save(tmp_path / "model")
    tree = NaryTreeClassifier.load(tmp_path / "model")
    verdicts = tree.classify(rows)
    assert verdicts.filter(id=99)["verdict"].item() == "unusual"
    assert flagged(verdicts) < 0.2
    assert last_verdicts(tree.stream(), rows.sort("frame"), 500) == dict(verdicts["id", "verdict"].rows())


def test_a_clearly_odd_last_slice_is_judged_when_the_track_ends(fitted, line):
    swerve = line(1, (296, 256), (300, 360), 9).with_columns(pl.col("frame") + 40)
    rows = pl.concat([line(1, (0, 250), (292, 250), 40), swerve])
    assert fitted.classify(rows)["verdict", "first_unusual_frame"].row(0) == ("unusual", 48)
    stream = fitted.stream(forget_after=20)
    assert [each["verdict"] for each in stream.push(rows) + stream.push(frame=69)] == ["normal", "unusual"]


def test_drift_between_blocks_of_time_raises_the_threshold():
    peaks, blocks = np.random.default_rng(0).exponential(size=2000), np.arange(2000) // 400
    nobody, drifted = np.zeros(2000, bool), peaks * np.where(blocks == 4, 2, 1)
    assert (peaks > unusual_level(peaks, nobody, blocks, 0.03)).mean() == pytest.approx(0.03, abs=0.002)
    assert (drifted[blocks == 4] > unusual_level(drifted, nobody, blocks, 0.03)).mean() < 0.06


def test_a_stream_follows_drift_within_limits_however_it_is_batched(fitted):
    rows = generate_tracks(count=500, violators=0, position_noise=2.9, velocity_noise=0.2)[0].select(POINTS)
    stream = fitted.stream()
    followed, fixed = (
        last_verdicts(stream, rows, 10**6),
        last_verdicts(fitted.stream(fixed_thresholds=True), rows, 10**6),
    )
    assert fixed == dict(fitted.classify(rows)["id", "verdict"].rows())
    assert followed == last_verdicts(fitted.stream(), rows, 3001)
    last_verdicts(never_forgets := fitted.stream(forget_after=10**9), rows, 10**6)
    assert never_forgets.thresholds.current[1] > fitted.model_.scene.thresholds[0, 1]
    now, before = (
        sum(verdicts[name] != "normal" for name in range(300, 500)) for verdicts in (followed, fixed)
    )
    assert now < 0.7 * before
    assert 1 < stream.thresholds.current[1] / fitted.model_.scene.thresholds[0, 1] <= MAX_UNUSUAL_FACTOR


def test_the_quick_benchmark_flags_loiterers():
    assert tracks_robustness.run(None, quick=True)[2].rows[0]["with the reason dwell %"] >= 90


def test_the_lawn_crossers_of_pets_stand_out_in_their_own_training_set(data):
    path = data / "objects/PETS09-S2L1/gt.txt"
    found = set(NaryTreeClassifier().fit(path).classify(path).filter(verdict="unusual")["id"])
    assert {3, 4} <= found
    assert len(found) <= 4
