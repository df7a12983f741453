import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastcdfg import Detector, InputError, auc, sweep
from fastcdfg.descriptors import open_descriptor
from fastcdfg.detector import sampling
from fastcdfg.detector.alarms import EventTracker, Evidence
from fastcdfg.detector.describing import FrameDescriber
from fastcdfg.support.runtime import Runtime
from fastcdfg.video import ArrayClip, find_clips
from tests.detector.walkway import HEIGHT, WIDTH, Thing, film, with_cyclist


def is_calm(detector, clip, **options):
    score = detector.score(clip, **options).score
    return np.isfinite(score).all() and score.max() < 1.15 * detector.threshold_


def test_a_fast_thing_makes_one_event_with_a_box_on_it(detector):
    result = detector.score(with_cyclist(), heat=True)
    event = result.events[-1]
    assert result.alarm[15:].all() and not result.alarm[:10].any()
    assert len(result.events) == 1 and 11 <= event.first <= 16 and event.last == 40
    assert event.peak_score == result.score.max() == result.heat[event.peak_frame - 1].max()
    x, y = -38 + 3 * (event.peak_frame - 1) + 4, 49
    assert event.box.left < x < event.box.right < x + 20 and y - 25 < event.box.top < y < event.box.bottom


@pytest.mark.parametrize(
    "thing", [Thing(120, 60, -1), Thing(10, 25, 1, 44, 50)], ids=["against the traffic", "large"]
)
def test_things_at_the_usual_speed_stand_out_by_heading_or_size(detector, thing):
    assert detector.score(film(30, 9, [thing], walkers=0)).alarm[5:].all()
    assert not detector.score(film(30, 9, [Thing(10, thing.top, 1)], walkers=0)).alarm.any()


def test_the_threshold_keeps_the_stated_rate_on_new_frames():
    clips = [film(20, seed) for seed in range(200)]
    detector = Detector().fit(clips[:120])
    scores = np.array([detector.score(clip).score for clip in clips[120:]])
    for rate in (0.05, 0.25):
        assert rate / 3 < (scores > detector.with_false_alarm_rate(rate).threshold_).mean() < 2 * rate


def test_a_stream_gives_exactly_the_clips_results(detector):
    clip = np.concatenate([with_cyclist(), film(15, 3)])
    whole, stream = detector.score(clip, heat=True), detector.stream()
    pushed = [stream.push(np.dstack([frame] * 3)) for frame in clip]
    assert [each.score for each in pushed] == list(whole.score)
    assert [each.alarm for each in pushed] == list(whole.alarm)
    assert (np.array([each.heat for each in pushed]) == whole.heat).all()
    assert list(filter(None, [*(each.ended for each in pushed), stream.close()])) == whole.events != []


def test_no_score_depends_on_a_later_frame(detector):
    assert list(detector.score(with_cyclist()[:17]).score) == list(detector.score(with_cyclist()).score[:17])


def test_dropped_frames_keep_motion_scaled_to_real_time(detector):
    def peak(clip, dropped):
        stream = detector.stream()
        results = [stream.push(frame, dropped=dropped * bool(n)) for n, frame in enumerate(clip[::3])]
        assert results[-1].frame == 1 + 13 * (1 + dropped)
        return max(result.score for result in results)

    assert peak(film(40, 9), 2) < 1.15 * detector.threshold_
    assert min(peak(film(40, 9), 0), peak(with_cyclist(), 2)) > 1.5 * detector.threshold_


def test_a_closed_stream_does_not_match_across_the_outage(detector):
    stream, clip = detector.stream(), film(40, 9)
    for frame in clip[:10]:
        stream.push(frame)
    stream.close()
    assert [stream.push(frame).score for frame in clip[25:]] == list(detector.score(clip[25:]).score)


@pytest.mark.parametrize("fps", [5, 20, 60])
def test_another_known_rate_is_rescaled(detector, fps):
    assert is_calm(detector, film(2 * fps, 9, step=10 / fps), fps=fps)
    assert detector.score(with_cyclist(3 * fps, step=10 / fps), fps=fps).alarm[2 * fps :].all()


def test_an_unknown_rate_is_taken_to_match(detector, normal_clips):
    clip = with_cyclist()
    expected = list(detector.score(clip, fps=10).score)
    assert list(detector.score(clip).score) == expected
    # Only the smoothing, which is set in seconds, depends on the rate then.
    np.testing.assert_allclose(
        Detector().fit(normal_clips).score(clip, fps=25).score[25:], expected[25:], rtol=0.2
    )


@pytest.mark.parametrize("scale", [0.75, 5])
def test_another_size_is_rescaled_and_boxed_in_its_own_pixels(detector, scale):
    expected = detector.score(with_cyclist())
    found = detector.score([cv2.resize(frame, None, fx=scale, fy=scale) for frame in with_cyclist()])
    np.testing.assert_allclose(found.score, expected.score, rtol=0.15)
    assert found.events[-1].box.top < 49 * scale < found.events[-1].box.bottom


def test_another_aspect_ratio_is_refused(detector):
    square = film(10)[:, :, :HEIGHT]
    for attempt in (
        lambda: detector.score(square),
        lambda: detector.stream().push(square[0]),
    ):
        with pytest.raises(InputError, match="96 × 96 has another aspect ratio than 144 × 96"):
            attempt()


def test_the_same_view_squeezed_is_accepted_and_boxed_in_its_own_pixels(detector):
    found = detector.score(
        [cv2.resize(frame, (HEIGHT, HEIGHT), interpolation=cv2.INTER_AREA) for frame in with_cyclist()]
    )
    (event,) = found.events
    assert found.alarm[16:].all() and not found.alarm[:10].any()
    assert event.box.left < (-34 + 3 * (event.peak_frame - 1)) * HEIGHT / WIDTH < event.box.right


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: film(10)[:, :, :HEIGHT], "array2: it does not show the same view as array1"),
        (lambda: film(10)[:, ::-1, ::-1], "array2: it does not show the same view as array1"),
        (lambda: film(10) // 128, "array2: every frame is black"),
    ],
)
def test_training_clips_of_another_view_or_of_nothing_are_refused_by_name(other, message):
    with pytest.raises(InputError, match=message):
        Detector().fit([film(10), other()])


def spoiled(frames, value):
    clip = film(60, 9)
    clip[frames] = value(clip)
    return clip


@pytest.mark.parametrize(
    "clip",
    [
        lambda: film(1),
        lambda: np.repeat(film(20, 9, step=2), 2, axis=0),
        lambda: spoiled(slice(10, 40), lambda clip: clip[9]),
        lambda: spoiled(slice(10, 14), lambda clip: clip[9]),
        lambda: spoiled([0, 10, 20, 21], lambda _: 0),
        lambda: spoiled(slice(10, 40), lambda _: 0),
        lambda: spoiled(slice(15, None), lambda clip: clip[15:] * 0.6),
        lambda: film(30, 9, noise=8),
        lambda: film(30, walkers=0),
    ],
    ids=["one frame", "repeats", "frozen", "stutter", "black frames", "blackout", "dusk", "noise", "empty"],
)
def test_faults_of_the_picture_are_not_taken_for_speed(detector, clip):
    assert is_calm(detector, clip())


def test_a_motion_alarm_holds_through_repeats_and_ends_when_the_picture_freezes(detector):
    assert detector.score(np.repeat(with_cyclist(20, step=2), 2, axis=0)).alarm[18:].all()
    stream = detector.stream()
    kinds = [stream.push(frame).kind for frame in with_cyclist()[np.minimum(np.arange(50), 25)]]
    assert kinds[25] == "motion" and "motion" not in kinds[36:]


def test_a_camera_that_saw_no_motion_alarms_at_any():
    detector = Detector().fit(film(30, walkers=0))
    assert not detector.score(film(30, 1, walkers=0)).alarm.any()
    assert detector.score(film(20)).alarm[2:].all()


@pytest.mark.parametrize("form", ["array", "corners", "png", "jpg", "json", "two"])
def test_an_excluded_region_raises_no_alarm(normal_clips, tmp_path, form):
    mask, corners = np.zeros((HEIGHT, WIDTH), np.uint8), [[0, 36], [WIDTH, 36], [WIDTH, 62], [0, 62]]
    mask[36:62] = 255
    exclude = {
        "array": mask > 0,
        "corners": corners,
        "two": [mask[:, :] * (np.arange(WIDTH) < 9), corners],
    }.get(form)
    if exclude is None:
        exclude = tmp_path / f"mask.{form}"
        exclude.write_text(str([corners])) if form == "json" else cv2.imwrite(str(exclude), mask)
    Detector(exclude=exclude).fit(normal_clips[:2]).save(tmp_path / "model")
    detector = Detector.load(tmp_path / "model")
    assert (detector.model_.view.excluded == (mask > 0)).all()
    assert list(detector.score(with_cyclist()).score) == list(detector.score(film(40, 9)).score)
    assert detector.score(film(20, 9, [Thing(10, 70, 3)])).alarm[3:].all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": np.ones((HEIGHT, WIDTH))}, "whole picture"),
        ({"exclude": np.eye(50)}, "aspect ratio"),
        ({"exclude": [[500, 500], [600, 500], [600, 600]]}, "excludes nothing"),
        ({"false_alarm_rate": 1}, "false_alarm_rate"),
        ({"scorer": "peak", "nu": 0.1}, "no use for nu"),
        ({"scorer": "peak", "descriptor": "vgg16"}, "needs the heat map"),
        ({"descriptor": "flow"}, "descriptor must be"),
        ({"transfer": "lda"}, "transfer must be"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(InputError, match=message):
        Detector(**options).fit(film(10))


def test_misuse_is_named(detector):
    with pytest.raises(InputError, match="not fitted"):
        Detector().score(film(2))
    with pytest.raises(InputError, match="at least 8 frames"):
        Detector().fit(film(5))
    with pytest.raises(InputError, match="one clip"):
        detector.score([film(6), film(6)])


def test_a_setting_without_effect_is_reported(caplog):
    Detector(transfer="pca", mu=2, precision="int8", device="cpu").fit(film(40))
    assert "no use for mu" in caplog.text and "no use for precision" in caplog.text


def test_a_rate_that_no_clip_needs_is_reported(detector, caplog):
    detector.score(ArrayClip(film(2), fps=10), fps=25)
    assert "fps 25 is not used" in caplog.text


def test_a_poor_source_does_no_harm(normal_clips):
    clip, snow = with_cyclist(), np.random.default_rng(0).integers(0, 256, (20, 50, 50), np.uint8)
    alone = Detector().fit(normal_clips[0])
    for source in (snow, with_cyclist(60).transpose(0, 2, 1), np.zeros_like(snow)):
        lent = Detector().fit(normal_clips[0], source)
        assert 0.97 < lent.threshold_ / alone.threshold_ < 1.18
        assert lent.score(clip).alarm[15:].all()


@pytest.mark.parametrize("uses_network", [False, True])
def test_the_svm_gives_the_sweeps_scores(scenes, network, tmp_path, uses_network):
    descriptor = str(network) if uses_network else "motion"
    results = sweep(scenes[:2], out=tmp_path, descriptor=descriptor, components=4, device="cpu")
    folders = {scene.name: scene for scene in scenes}
    for cell, expected in zip(results.results.iter_rows(named=True), results.scores, strict=True):
        if cell["target"] == scenes[0].name:
            source = None if cell["source"] == cell["target"] else folders[cell["source"]] / "train"
            detector = Detector(
                descriptor, transfer=cell["transfer"], components=cell["components"], device="cpu"
            )
            detector.fit(scenes[0] / "train", source)
            found = np.concatenate([detector.score(clip).score for clip in find_clips(scenes[0] / "test")])
            np.testing.assert_allclose(found, expected, atol=2e-3 * np.ptp(expected))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_the_svm_does_not_take_an_empty_scene_for_an_anomaly(normal_clips, kernel):
    detector = Detector(svm_kernel=kernel, device="cpu").fit(normal_clips)
    assert not detector.score(film(20, walkers=0)).alarm.any()
    assert detector.score(with_cyclist()).alarm[17:].all()


def test_a_network_streams_as_it_scores_and_has_no_heat(network, normal_clips):
    detector, clip = Detector(network, device="cpu").fit(normal_clips[0]), with_cyclist(20)
    stream = detector.stream()
    np.testing.assert_allclose([stream.push(f).score for f in clip], detector.score(clip).score, atol=1e-4)
    with pytest.raises(InputError, match="only motion has heat maps"):
        detector.score(clip, heat=True)


def test_a_scene_takes_grids_of_any_size(normal_clips):
    descriptor = open_descriptor("motion")

    def described(frames):
        return np.concatenate([batch for _, batch in descriptor.describe([ArrayClip(frames)])])

    scene = descriptor.fit_scene([described(clip) for clip in normal_clips])
    larger = np.array([cv2.resize(frame, None, fx=1.5, fy=1.5) for frame in with_cyclist()])
    found, expected = (scene.vectors(described(clip)) for clip in (larger, with_cyclist()))
    assert np.abs(found - expected).mean() < 0.06 and found[20:, 0].max() < 0.5


def test_long_training_keeps_a_bounded_even_sample(detector, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_FRAMES", 2 * sampling.RUN_FRAMES)
    frames = film(600)
    clips = [ArrayClip(part) for part in np.split(frames, [30, 140, 190, 430])]
    view, cues = sampling.view_of(clips, None), detector.model_.scoring_cues
    sample = sampling.read_sample(cues, clips, view, Runtime(threads=1)).described[0].frames
    whole = [
        grid
        for clip in clips
        for _, (grid, _) in FrameDescriber(view, cues, None, clip).describe(clip.frames())
    ]
    expected = [grid for index, grid in enumerate(whole) if index % 300 < sampling.RUN_FRAMES]
    assert len(sample) == 2 * sampling.RUN_FRAMES
    assert np.quantile(np.abs(np.array(sample) - expected).max(axis=3), 0.999) < 0.06


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 9), max_size=40))
def test_events_are_runs_of_two_or_more_alarms_joined_across_short_gaps(scores):
    tracker, changes = EventTracker(), []
    for frame, score in enumerate(scores, 1):
        evidence = [Evidence("motion", score, True, None)] if score > 6 else []
        changes += tracker.update(frame, frame / 2, frame / 2, evidence)
    changes += tracker.close()
    runs = [[]]
    for frame in (frame for frame, score in enumerate(scores, 1) if score > 6):
        if runs[-1] and frame - runs[-1][-1] > (4 if len(runs[-1]) > 1 else 2):
            runs.append([])
        runs[-1].append(frame)
    expected = [
        (run[0], run[-1], max(run, key=lambda frame: scores[frame - 1])) for run in runs if len(run) > 1
    ]
    starts, ends = changes[::2], changes[1::2]
    assert [(event.first, event.last, event.peak_frame) for event in ends] == expected
    assert [(event.id, False) for event in ends] == [(event.id, event.has_ended) for event in starts]
    assert all(
        (event.start_seconds, event.end_seconds) == (event.first / 2, event.last / 2) for event in ends
    )


def test_default_scoring_loads_no_heavy_library(detector, tmp_path):
    detector.save(tmp_path / "model")
    script = (
        "import sys, numpy, fastcdfg;"
        "fastcdfg.Detector.load(sys.argv[1]).score(numpy.zeros((3, 96, 144), 'u1'));"
        "print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "model"], capture_output=True, text=True)
    loaded = set(done.stdout.split())
    assert "numba" in loaded and not loaded & {
        "sklearn",
        "matplotlib",
        "onnx",
        "onnxruntime",
        "cupy",
        "polars",
    }


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("UCSDped2", 98),
        ("ped1-part", 92),
        ("avenue-part", 87),
        ("umn-lawn", 99),
        ("umn-plaza", 99),
        ("canoe", 99),
        ("office", 99),
    ],
)
def test_accuracy_on_public_data(data, name, least):
    from fastcdfg.datasets.domains import open_domains

    (domain,) = open_domains(data / "video" / name)
    detectors = {least: Detector().fit(domain.train)}
    if name == "UCSDped2":
        detectors[96] = Detector().fit(domain.train[0], data / "video" / "ped1-part" / "train")
    for bound, detector in detectors.items():
        scores = [detector.score(clip).score for clip in domain.test]
        assert auc(domain.labels(list(map(len, scores))), np.concatenate(scores)) > bound


def test_a_crop_of_the_view_is_not_taken_for_a_squeezed_one(detector):
    with pytest.raises(InputError, match="another aspect ratio"):
        detector.score(film(3)[:, :, 12:132])
