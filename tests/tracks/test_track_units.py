"""Input that is not what the model was fitted on is converted, or refused with its cause."""

import io
from datetime import datetime

import numpy as np
import polars as pl
import pytest
import shapely

from fastcdfg import InputError, NaryTreeClassifier
from fastcdfg.support.tables import read_table, write_csv
from fastcdfg.tracks.marks import read_marks
from fastcdfg.tracks.reading import read_tracks

POINTS = ["frame", "id", "x", "y"]
SHARES = [pl.col("x") / 640, pl.col("y") / 480]


@pytest.fixture(scope="module")
def rows(unseen):
    return unseen.select(POINTS).filter(pl.col("id") <= 40)


@pytest.fixture(scope="module")
def sized(street):
    return NaryTreeClassifier(slice_frames=10, frame_size="640x480", fps=25).fit(
        street[0].select(POINTS), street[1]
    )


def test_a_stream_refuses_one_id_in_two_places_at_once(fitted, rows):
    mirrored = rows.with_columns(x=640 - pl.col("x"))
    with pytest.raises(InputError, match="two distant places"):
        watched(fitted, pl.concat([rows, mirrored]).sort("frame"))


@pytest.mark.parametrize("odd", ["nan", "inf", "1e18"])
def test_one_impossible_time_does_not_change_the_unit_of_the_others(odd):
    tracks = read_tracks({"time": [odd, "0.1", "0.2", "0.3"], "id": [1] * 4, "x": [5] * 4, "y": [5] * 4})
    assert (tracks.fps, tracks.frames.tolist()) == (10, [2, 3, 4])


def test_times_and_names_as_spreadsheets_save_them():
    rows = {"id": [1] * 3, "x": [5] * 3, "y": [5] * 3, "camera": ["caf\u00e9", "cafe\u0301", "caf\u00e9"]}
    tracks = read_tracks(rows | {"time": [f"2026/03/01 22:00:00.{tenth}" for tenth in range(3)]})
    assert (tracks.fps, len(tracks)) == (10, 1)
    with pytest.raises(InputError, match="days"):
        read_tracks(rows | {"time": 46082.9 + np.arange(3) / 86400})


def verdicts(tree, rows):
    return tree.classify(rows)["verdict"].to_list()


def watched(tree, rows, **options):
    messages = tree.stream(**options).follow(io.BytesIO(rows.write_csv().encode()), "input")
    last = {each["id"]: each["verdict"] for batch in messages for each in batch}
    return [last[name] for name in sorted(last)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (SHARES, "units from 0 to 1"),
        ([pl.col("x", "y") / 25], "metres"),
        ([pl.col("x", "y") * 30], "metres"),
        ([pl.col("x", "y") / 2], "multiplied by about 2"),
        ([pl.col("x", "y") * 1.5], r"multiplied by about 0\.6"),
        ([pl.col("frame") * 40], "milliseconds"),
    ],
)
@pytest.mark.parametrize("judge", [verdicts, watched])
def test_other_units_are_refused(fitted, rows, change, message, judge):
    with pytest.raises(InputError, match=message):
        judge(fitted, rows.with_columns(change))


def test_a_crowd_that_runs_is_flagged_and_fewer_samples_are_no_other_unit(fitted, rows, caplog):
    assert verdicts(fitted, rows.filter(pl.col("frame") % 5 == 0)).count("abnormal") == verdicts(
        fitted, rows
    ).count("abnormal")
    assert not caplog.text
    running = rows.filter(pl.col("frame") % 3 == 0).with_columns(pl.col("frame") // 3)
    assert "normal" not in verdicts(fitted, running)
    assert "times the speed that was learned" in caplog.text


def test_stated_sizes_and_rates_are_converted(fitted, sized, rows, tmp_path):
    expected, shares = verdicts(fitted, rows), rows.with_columns(SHARES)
    fitted.save(tmp_path / "bare")
    sized.save(tmp_path / "sized")
    assert verdicts(sized, shares) == watched(sized, shares) == expected
    assert verdicts(NaryTreeClassifier.load(tmp_path / "bare", frame_size=(640, 480)), shares) == expected
    other = rows.with_columns(pl.col("x") / 2, pl.col("y") / 4, pl.col("frame") * 2)
    tree = NaryTreeClassifier.load(tmp_path / "sized", frame_size="320x120", fps=50)
    assert verdicts(tree, other) == watched(sized, other, frame_size=(320, 120), fps=50) == expected


SECONDS = (pl.col("frame") - 1) / 25
DATES = pl.lit(datetime(2026, 3, 1, 22)) + pl.duration(milliseconds=40 * pl.col("frame"))


@pytest.mark.parametrize(
    "time",
    [
        SECONDS.alias("time"),
        (1000 * SECONDS).alias("Timestamp (ms)"),
        (1.77e12 + 1000 * SECONDS).cast(pl.Int64).alias("timestamp"),
        DATES.alias("timestamp"),
        DATES.dt.strftime("%F %T%.f+01:00").alias("timestamp"),
        DATES.dt.strftime("%T%.3f").alias("time"),
    ],
)
def test_times_serve_in_place_of_frames(fitted, sized, rows, time, tmp_path):
    timed = rows.select(time, "id", "x", "y")
    timed.write_csv(tmp_path / "t.csv")
    assert verdicts(fitted, tmp_path / "t.csv") == verdicts(fitted, timed) == verdicts(fitted, rows)
    assert watched(sized, timed) == verdicts(fitted, rows)
    assert read_tracks(timed).fps == 25


def test_times_of_no_known_unit_or_rate_are_refused(fitted, rows):
    with pytest.raises(InputError, match="timestamp_ms"):
        fitted.classify(rows.select((1000 * SECONDS).alias("time"), "id", "x", "y"))
    with pytest.raises(InputError, match="--fps"):
        watched(fitted, rows.select(SECONDS.alias("time"), "id", "x", "y"))
    with pytest.raises(InputError, match="row 0: time '01/02/2026 10:00:00'"):
        read_tracks({"time": ["01/02/2026 10:00:00"], "id": [1], "x": [1], "y": [1]})


@pytest.mark.parametrize("scale", [1 / 640, 1 / 25, 50])
def test_one_zone_file_of_two_in_other_units_is_refused(street, rows, tmp_path, scale):
    for name, factor in ("good.json", 1), ("bad.json", scale):
        (tmp_path / name).write_text(str((np.array(street[1]["polygons"]) * factor).tolist()))
    with pytest.raises(InputError, match=r"bad\.json.*units differ"):
        NaryTreeClassifier().fit(rows, [tmp_path / "good.json", tmp_path / "bad.json"])


def test_zones_are_scaled_where_they_say_how(rows):
    drawn = {
        "imageWidth": 320,
        "imageHeight": 240,
        "shapes": [{"shape_type": "rectangle", "points": [[20, 20], [100, 75]]}],
    }
    for zones in drawn, shapely.box(40 / 640, 40 / 480, 200 / 640, 150 / 480):
        tree = NaryTreeClassifier(frame_size=(640, 480)).fit(rows, zones)
        assert tree.model_.zone.bounds == pytest.approx((40, 40, 200, 150))
    with pytest.raises(InputError, match="drawn on a picture of 320x240"):
        NaryTreeClassifier().fit(rows, drawn)


@pytest.mark.parametrize("column", ["video", "clip", "camera"])
def test_videos_that_reuse_ids_are_kept_apart(fitted, rows, column):
    other = rows.with_columns((41 - pl.col("id")).alias("id"), pl.col("frame") + 10**6)
    both = pl.concat(
        [part.with_columns(pl.lit(name).alias(column)) for name, part in (("b", other), ("a", rows))]
    )
    result = fitted.classify(both)
    assert result["video"].to_list() == ["a"] * 40 + ["b"] * 40
    assert result["verdict"].to_list() == verdicts(fitted, rows) + verdicts(fitted, other)
    stream, mixed = fitted.stream(), both.sort(pl.col("frame") % 10**6, maintain_order=True)
    last = {(each["video"], each["id"]): each["verdict"] for each in stream.push(mixed) + stream.close()}
    assert [last[key] for key in result["video", "id"].rows()] == result["verdict"].to_list()


def test_joined_videos_without_a_column_are_refused(fitted, rows):
    with pytest.raises(InputError, match="two distant places at once"):
        fitted.classify(pl.concat([rows, rows.with_columns(pl.col("id") + 1)]))


def test_marks_name_their_video(street, line, tmp_path):
    tree = NaryTreeClassifier().fit(street[0].select(POINTS))
    odd = pl.concat(line(1, (100, y), (600, y), 150).with_columns(video=pl.lit(str(y))) for y in (600, 900))
    write_csv(tree.explain(odd).with_columns(verdict=pl.Series(["normal", "unusual"])), tmp_path / "v.csv")
    assert verdicts(tree.review(odd, read_marks(tmp_path / "v.csv")), odd) == ["normal", "unusual"]
    with pytest.raises(InputError, match="name its video"):
        tree.review(odd, {1: "normal"})


def test_unknown_types_are_named_and_count_for_nothing(street, unseen, caplog):
    tree = NaryTreeClassifier(slice_frames=10).fit(*street)
    renamed = unseen.with_columns(pl.col("type").replace({"human": "person", "vehicle": "car"}))
    assert verdicts(tree, renamed) == watched(tree, renamed) == verdicts(tree, unseen)
    assert caplog.text.count("'car', 'person'") == 2


def test_ultralytics_labels(tmp_path):
    (labels := tmp_path / "labels").mkdir()
    (labels / "my_yard_2.txt").write_text("0 0.25 0.5 0.1 0.2 0.9 7\n2 0.5 0.5 0.1 0.1 0.4\n")
    (labels / "my_yard_10.txt").write_text("0 0.5 0.5 0.1 0.2 7\n")
    tracks = NaryTreeClassifier(frame_size="200x100")._read_for_fitting(tmp_path)
    assert tracks.to_frame().rows() == [
        (2, 7, 50, 50, pytest.approx(400), pytest.approx(80), "0"),
        (10, 7, 100, 50, pytest.approx(400), pytest.approx(80), "0"),
    ]
    for name in "my_yard_2.txt", "my_yard_10.txt":
        with pytest.raises(InputError, match="no frame numbers"):
            read_tracks(labels / name)
    (labels / "gate_2.txt").write_text("0 0.9 0.5 0.1 0.2 7\n")
    assert read_tracks(labels).videos.to_list() == ["gate", "my_yard"]


def test_six_columns_need_a_header(tmp_path):
    (tmp_path / "t.txt").write_text("1,1,10,20,30,40\n")
    with pytest.raises(InputError, match="add a header row"):
        read_tracks(tmp_path / "t.txt")


@pytest.mark.parametrize(
    ("name", "ends", "count"),
    [
        ("result.txt", ["0,-1,-1,-1", "1,-1,-1,-1"], 2),
        ("result.txt", ["0", "0"], 2),
        ("result.txt", ["0,1,1", "0.9,1,1"], 2),
        ("truth.txt", ["0,7,0.5", "1,1,1"], 1),
        ("truth.txt", ["0,-4.1,-7.3,0", "1,-4.2,-7.3,0"], 1),
        ("gt.txt", ["0,-1,-1,-1", "1,-1,-1,-1"], 1),
    ],
)
def test_only_ground_truth_has_an_ignore_flag(tmp_path, name, ends, count):
    (tmp_path / name).write_text("".join(f"1,{number},5,5,5,5,{end}\n" for number, end in enumerate(ends)))
    assert len(read_tracks(tmp_path / name)) == count


def test_figures_from_few_tracks_come_with_a_caution(fitted, unseen, caplog):
    fitted.evaluate(unseen)
    assert not caplog.text
    fitted.evaluate(unseen.filter(pl.col("id") <= 6))
    assert caplog.messages[0].startswith("warning: tracks: the figures rest on")


@pytest.mark.parametrize("before", [0, 100_000])
def test_a_long_row_is_refused_wherever_it_lies(tmp_path, before):
    (tmp_path / "t.csv").write_text("id\n" + "1\n" * before + "x" * 2_000_000 + "\n1\n")
    with pytest.raises(InputError, match="longer than the limit"):
        read_table(tmp_path / "t.csv", {"id": str})


def test_the_public_faults(data):
    tree = NaryTreeClassifier.load(data / "faults/street.model")
    with pytest.raises(InputError, match="units"):
        tree.classify(data / "faults/normalized_xy.csv")
    assert tree.classify(data / "faults/two_videos_reused_ids.csv")["video"].unique_counts().to_list() == [
        10,
        10,
    ]
    assert verdicts(tree, data / "faults/types_renamed.csv").count("unusual") <= 1
    tracks = read_tracks(data / "faults/ultralytics/labels")
    assert (len(tracks), tracks.frames.min(), tracks.frames.max()) == (2, 1, 12)
