import numpy as np
import pytest
from scipy.stats import percentileofscore

from fastcdfg.tracks.objects.detections import objects_from_boxes
from fastcdfg.tracks.objects.tracker import Tracker
from fastcdfg_kernels import kalman, linking

IMAGE = np.full((200, 400, 3), 100, np.uint8)


def step(tracker, seconds, boxes, types):
    tracker.predict(seconds)
    view = objects_from_boxes(IMAGE, np.array(boxes, float), (400, 200), np.array(types), np.ones(len(boxes)))
    return tracker.update(view, IMAGE.shape[:2])


def test_the_filter_is_the_textbook_kalman_filter():
    random, tracker, area, seconds = np.random.default_rng(0), Tracker(), 30 * 20, 0.0
    step(tracker, seconds, [(50, 100, 30, 20)], [2])
    state, spread = np.array([50.0, 0]), area * np.diag([kalman.POSITION_NOISE**2, kalman.FIRST_SPEED**2])
    for elapsed in random.uniform(0.05, 0.2, 30):
        seconds, move = seconds + elapsed, np.array([[1, elapsed], [0, 1]])
        seen = 50 + 30 * seconds + random.normal()
        drift = np.array([[elapsed**3 / 3, elapsed**2 / 2], [elapsed**2 / 2, elapsed]])
        state, spread = move @ state, move @ spread @ move.T + kalman.ACCELERATION**2 * area * drift
        gain = spread[:, 0] / (spread[0, 0] + kalman.POSITION_NOISE**2 * area)
        state, spread = state + gain * (seen - state[0]), spread - np.outer(gain, spread[0])
        step(tracker, seconds, [(seen, 100, 30, 20)], [2])
        (track,) = tracker.tracks
        assert [track["x"], track["velocity_x"], track["position_variance"]] == pytest.approx(
            [*state, spread[0, 0]]
        )


def test_the_commonest_type_wins_among_more_types_than_are_kept():
    tracker = Tracker()
    for frame, kind in enumerate([3, 4, 5, 6, 7, 9, 9, 9, 8, 10, 9, 11, 12]):
        rows = step(tracker, frame / 10, [(50, 100, 30, 20)], [kind])
    assert rows.tolist() == [[1, 9, 35, 90, 30, 20, 600, 100]]


def test_many_objects_keep_their_ids_in_any_order_while_others_end():
    random, tracker, names = np.random.default_rng(0), Tracker(), {}
    for frame in range(80):
        lanes = random.permutation([lane for lane in range(9) if frame < 10 * (lane + 1)])
        boxes = [(20 + 3 * frame, 15 + 20 * lane, 12, 12) for lane in lanes]
        for name, _, _, top, *_ in step(tracker, frame / 10, boxes, [2] * len(lanes)).tolist():
            assert names.setdefault(round(top), name) == name
    assert len(set(names.values())) == 9
    assert len(tracker.tracks) < 9


def test_ranks_are_scipys():
    values = np.random.default_rng(0).integers(9, size=50).astype(float)
    linking.rank_among(values[40:], values, ranks := np.empty(10))
    assert ranks == pytest.approx(percentileofscore(values, values[40:], "mean") / 100)
