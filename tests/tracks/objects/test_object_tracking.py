import cv2
import numpy as np
import polars as pl
import pytest
from scipy import ndimage

from fastcdfg import InputError, NaryTreeClassifier, TrackAnalyzer, extract_tracks
from fastcdfg.datasets.courtyard import LAWN, Walker, courtyard_frames, crowd
from fastcdfg.tracks.objects.detections import Detection
from fastcdfg.tracks.objects.following import ObjectTracker
from fastcdfg.video import ArrayPixels, Frame
from fastcdfg_kernels import appearance, blobs
from fastcdfg_kernels.kalman import DETECTION
from fastcdfg_kernels.subtraction import marked_pixels

RED, BLUE = (210, 30, 30), (30, 60, 210)
EAST = Walker((1, 11), ((-10, 80), (330, 80)), RED)
WEST = Walker((1, 11), ((330, 84), (-10, 84)), BLUE)


def film(walkers, seconds, fps=10):
    return np.array(list(courtyard_frames(walkers, seconds, fps)))


def timed(images, fps=10, first=0):
    return (Frame(n + 1, n / fps, ArrayPixels(image)) for n, image in enumerate(images, first))


def errors(rows, walker, fps, scale=1):
    """The distance of each row's feet from the walker's, away from the edges."""
    truth = np.array([walker.box((frame - 1) / fps) or (-99,) * 4 for frame in rows["frame"]])
    found = rows["left", "top", "width", "height"].to_numpy() / scale
    gaps = found[:, :2] + found[:, 2:] * (0.5, 1) - truth[:, :2] - truth[:, 2:] * (0.5, 1)
    return np.hypot(*gaps.T)[(truth[:, 0] > 10) & (truth[:, 0] < 300)]


@pytest.mark.parametrize(("fps", "scale", "grey"), [(5, 1, False), (25, 1, True), (8, 3, False)])
def test_two_who_cross_keep_their_ids_at_any_rate_and_size(fps, scale, grey):
    images = [cv2.resize(image, None, fx=scale, fy=scale) for image in film([EAST, WEST], 12, fps)]
    images = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images] if grey else images
    rows = extract_tracks(np.array(images), fps=fps)
    east, west = sorted(rows.partition_by("id"), key=lambda track: track["left"][0])
    for track, walker in (east, EAST), (west, WEST):
        assert track.height > 8.5 * fps
        assert np.quantile(errors(track, walker, fps, scale), 0.9) < 4
        assert track["type"].mode().to_list() == ["human"]
        assert 130 < track["area"].median() / scale**2 < 330


def test_rows_depend_on_past_frames_only():
    images = film([EAST, WEST], 8)
    assert extract_tracks(images[:61], fps=10).equals(
        extract_tracks(images, fps=10).filter(pl.col("frame") <= 61)
    )


def test_someone_who_stands_for_two_minutes_keeps_one_track():
    waiting = Walker((1, 5, 125, 130), ((-10, 80), (120, 80), (120, 80), (330, 80)), RED)
    rows = extract_tracks(film([waiting], 131, 4), fps=4)
    assert rows["id"].n_unique() == 1
    assert rows.height > 125 * 4


def test_a_track_survives_a_pillar_and_a_shaking_camera():
    images, random = film([EAST], 12), np.random.default_rng(0)
    images[:, :, 150:180] = images[0, :, 150:180]
    shifts = random.integers(-3, 4, (len(images), 2))
    shaken = np.array([np.roll(image, shift, (1, 0)) for image, shift in zip(images, shifts, strict=True)])
    rows = extract_tracks(shaken, fps=10).filter(pl.col("top").is_between(30, 70), pl.col("height") > 15)
    assert rows["id"].n_unique() == 1
    across, down = shifts[rows["frame"].to_numpy() - 1].T
    assert np.median(errors(rows.with_columns(pl.col("left") - across, pl.col("top") - down), EAST, 10)) < 2


def test_a_shadow_in_sunlight_is_not_part_of_the_box():
    images = film([EAST], 12)
    for index, image in enumerate(images):
        if box := EAST.box(index / 10):
            cv2.line(image, (round(box[0] + 5), 78), (round(box[0] + 35), 80), (40, 40, 50), 5)
    rows = extract_tracks(images, fps=10)
    assert rows["width"].median() < 16
    assert rows["type"].mode().to_list() == ["human"]


def test_a_vehicle_among_people_is_one_vehicle():
    images = film([EAST, WEST], 18)
    for index, image in enumerate(images[120:]):
        cv2.rectangle(image, (8 * index - 80, 70), (8 * index - 10, 100), (40, 40, 120), cv2.FILLED)
    rows = extract_tracks(images, fps=10).filter(pl.col("frame") > 135)
    assert rows["id"].n_unique() == 1
    assert rows["type"].mode().to_list() == ["vehicle"]
    assert rows["width"].median() == pytest.approx(71, abs=3)


def test_a_new_view_is_learned_again():
    images = np.concatenate([255 - film([], 4)[:, ::-1], film([], 5), film([EAST], 12)])
    rows = extract_tracks(images, fps=10).filter(pl.col("frame") > 90)
    assert rows["id"].n_unique() == 1


def test_a_still_video_has_no_tracks_and_fitting_says_so():
    assert extract_tracks(film([], 2), fps=10).columns[-3:] == ["area", "perimeter", "type"]
    with pytest.raises(InputError, match="no moving object"):
        NaryTreeClassifier(fps=10).fit(film([], 2))


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (37, 5)])
def test_noise_of_any_shape_gives_boxes_inside_the_frame(shape):
    tracker, random = ObjectTracker(), np.random.default_rng(0)
    for frame in timed(255 * (random.random((40, *shape)) < 0.3).astype(np.uint8)):
        for row in tracker.push(frame):
            assert 0 <= row.left < row.left + row.width <= shape[1] + 0.1


def test_a_zone_gives_one_event_that_ends_on_time_without_a_tree():
    ended, walker = [], Walker((1, 9), ((330, 170), (-10, 170)), RED)
    analyzer = TrackAnalyzer(zones=[LAWN], on_track=ended.append, first_id=7)
    events = [(frame.seconds, event) for frame in timed(film([walker], 15)) for event in analyzer.push(frame)]
    (started_at, start), (ended_at, end) = events
    assert (start.kind, start.track, end.id, end.has_ended) == ("abnormal_track", 7, start.id, True)
    assert started_at == start.start_seconds == pytest.approx(2.9, abs=0.3)
    assert start.box.left < 250 < start.box.right + 5
    assert ended_at < 13.5
    assert [rows["id"][0] for rows in ended] == [7]
    assert analyzer.close() == []


def test_the_tree_judges_a_camera_across_an_outage():
    images = film(crowd(60), 60, 5)
    tree = NaryTreeClassifier(fps=5).fit(images, [LAWN])
    abnormal = tree.classify(images).filter(verdict="abnormal")["id"].to_list()
    analyzer = TrackAnalyzer(tree, [LAWN])
    events = [event for frame in timed(images, 5) for event in analyzer.push(frame)] + analyzer.close()
    starts = [event for event in events if not event.has_ended]
    assert abnormal
    assert [event.track for event in starts if event.kind == "abnormal_track"] == abnormal
    assert all(event.box and event.reason for event in events)
    assert sorted(event.id for event in events if event.has_ended) == sorted(event.id for event in starts)
    # The background is remembered, so someone who is there in the very first frame is found.
    for frame in timed(film([Walker((0, 9), ((200, 80), (230, 80)), RED)], 0.6, 5), 5, first=1000):
        analyzer.push(frame)
    assert [row.id > max(abnormal) for row in analyzer.objects] == [True]


@pytest.mark.parametrize(("width", "share"), [(1, 0.5), (16, 0.3), (45, 0.4), (45, 0.9), (40, 1), (7, 0)])
def test_region_kernels_match_scipy(width, share):
    random = np.random.default_rng(0)
    labels = random.integers(1, 3, (31, width), np.uint8) * (random.random((31, width)) < share)
    assert np.array_equal(marked_pixels(labels), np.argwhere(labels))
    mask, (regions, found) = labels.clip(0, 1), ndimage.label(labels, np.ones((3, 3)))
    runs, count = blobs.find_runs(mask)
    areas = np.bincount(regions.ravel())
    blobs.measure_regions(runs, mask, table := np.zeros((count, 6)))
    boxes = [[x.start, y.start, x.stop, y.stop] for y, x in ndimage.find_objects(regions)]
    assert (count, table[1:, :4].tolist(), table[1:, 4].tolist()) == (found + 1, boxes, areas[1:].tolist())
    blobs.count_overlaps(runs, np.array([[5.0, 10, 20, 8]]), overlaps := np.zeros((1, count)))
    assert np.array_equal(overlaps[0, 1:], np.bincount(regions[6:14, :15].ravel(), minlength=count)[1:])
    is_grey = np.bincount(regions[labels == 2], minlength=count) < blobs.MIN_CASTER_SHARE * areas
    blobs.drop_shadows(runs, labels, np.zeros((count, 2), np.int32), mask)
    assert np.array_equal(mask, (labels == 2) | ((labels == 1) & is_grey[regions]))


def test_a_disc_has_the_perimeter_of_a_circle():
    disc = cv2.circle(np.zeros((99, 99), np.uint8), (50, 50), 40, (1,), cv2.FILLED)
    blobs.measure_regions(blobs.find_runs(disc)[0], disc, table := np.zeros((2, 6)))
    assert table[1, blobs.PERIMETER] == pytest.approx(2 * np.pi * 40.5, rel=0.01)


def test_a_template_is_found_where_an_exhaustive_search_finds_it():
    image, mask = np.zeros((80, 80, 3), np.uint8), np.zeros((80, 80), np.uint8)
    image[20:40, 30:40], image[40:60, 30:40], image[20:60, 40:50], mask[20:60, 30:50] = RED, BLUE, 99, 1
    template, truth = np.zeros(appearance.TEMPLATE_SHAPE, np.float32), (35.0, 40.0, 10.0, 40.0)
    appearance.learn_template(template, image, mask, truth, 1.0)
    scene, places = (
        (template, image, mask),
        [(float(x), float(y), 10.0, 40.0) for x in range(25, 50) for y in range(30, 50)],
    )
    best = max(appearance.template_match(*scene, place, 0.7)[0] for place in places)
    found = appearance.find_template(*scene, (41.0, 36.0, 10.0, 40.0), (9.0, 9.0), 0.0, 0.7)
    assert appearance.template_match(*scene, found, 0.7)[0] == pytest.approx(best) == 1
    assert found == pytest.approx(truth, abs=1)
    boxes = np.array([Detection(box, 0, 0, "human").record() for box in (truth, (45, 40, 10, 40))], DETECTION)
    same, other = histograms = np.zeros((2, appearance.HISTOGRAM_SIZE), np.float32)
    appearance.colour_histograms(image, mask, boxes, histograms)
    assert same @ same == pytest.approx(1)
    assert same @ other < 0.5
