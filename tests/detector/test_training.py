import numpy as np
import pytest
from typer.testing import CliRunner

from fastcdfg import Detector, InputError
from fastcdfg.cli import app
from fastcdfg.detector import training
from fastcdfg.learn.threshold import alarm_threshold
from tests.detector.walkway import Thing, film, with_cyclist
from tests.samples import write_images


@pytest.mark.parametrize("blocks", [3, 10, 200])
def test_the_threshold_keeps_its_rate_however_few_the_independent_scores(blocks):
    random, rates = np.random.default_rng(0), []
    for _ in range(300):
        scores = np.repeat(random.normal(size=blocks), 50) + 0.3 * random.normal(size=50 * blocks)
        later = np.hypot(1, 0.3) * random.normal(size=2000)
        rates.append([(later > alarm_threshold(scores, 0.01, count)).mean() for count in (blocks, None)])
    widened, plain = np.mean(rates, axis=0)
    assert 0.001 < widened < 0.02 and (plain > 0.03 or blocks == 200)


def test_for_independent_scores_the_threshold_is_an_order_statistic():
    assert alarm_threshold(np.arange(99.0, 0, -1), 0.1) == 90
    assert alarm_threshold(np.arange(5.0), 0.01) == 4


def test_another_rate_needs_no_refit(detector, normal_clips, tmp_path):
    detector.save(tmp_path / "model")
    loaded, refitted = (
        Detector.load(tmp_path / "model"),
        Detector(false_alarm_rate=0.2).fit(normal_clips, fps=10),
    )
    assert loaded.with_false_alarm_rate(0.2).threshold_ == pytest.approx(refitted.threshold_, rel=0.01)
    thresholds = [loaded.with_false_alarm_rate(rate).threshold_ for rate in (0.2, 0.01, 1e-3, 1e-5)]
    assert thresholds == sorted(set(thresholds)) and thresholds[1] == loaded.threshold_
    assert (
        loaded.score(film(80, 9), false_alarm_rate=0.5).alarm.mean()
        > 0.2
        > loaded.score(film(80, 9)).alarm.mean()
    )
    with pytest.raises(InputError, match="false_alarm_rate"):
        loaded.score(film(2), false_alarm_rate=5)


def test_an_incident_among_the_training_clips_is_set_aside_and_listed(detector, normal_clips):
    untidy = [*normal_clips[:2], with_cyclist(70, seed=7), *normal_clips[2:]]
    fitted = Detector().fit(untidy, fps=10)
    ((clip, first, last),) = [each for each in fitted.summary_.set_aside if each.last - each.first > 10]
    assert clip == "array3" and first <= 15 and last >= 58
    assert fitted.threshold_ < 1.1 * detector.threshold_ and fitted.score(with_cyclist()).alarm[17:].all()
    assert detector.summary_.set_aside == []


def test_a_trusted_clip_is_never_set_aside(normal_clips):
    fitted = Detector().fit(normal_clips, trusted=with_cyclist(70, seed=7), fps=10)
    assert fitted.summary_.set_aside == [] and fitted.score(with_cyclist()).alarm.mean() < 0.3


def test_activity_in_an_empty_scene_is_normal_only_if_it_recurs():
    def visit(seed):
        return film(200, seed, [Thing(-200, 40, 4)], walkers=0)

    once = Detector().fit([visit(0), film(200, 1, walkers=0)], fps=10)
    often = Detector().fit([visit(seed) for seed in range(4)], fps=10)
    assert once.summary_.set_aside and once.score(visit(9)).events
    assert not often.summary_.set_aside and not often.score(visit(9)).events


@pytest.mark.parametrize("transfer", ["none", "pca", "tca"])
def test_a_calm_camera_with_a_busy_source_has_a_threshold_that_holds(normal_clips, transfer):
    detector = Detector(transfer=transfer, device="cpu").fit(film(60, walkers=0), normal_clips[:2], fps=10)
    assert not detector.score(film(30, 1, walkers=0)).alarm.any()
    assert detector.score(with_cyclist(walkers=0)).alarm[17:].all()


@pytest.mark.parametrize("rate", [1e-2, 1e-3, 1e-5])
def test_a_calm_source_does_not_put_the_threshold_past_the_highest_score_of_tca(rate):
    detector = Detector(transfer="tca", device="cpu", false_alarm_rate=rate)
    detector.fit(film(40, 0), film(60, walkers=0), fps=10)
    assert detector.score(with_cyclist()).alarm[17:].all()
    assert not detector.score(film(30, 1, walkers=0)).alarm.any()


def test_false_events_an_hour_are_given_once_there_is_enough_footage(detector, normal_clips, monkeypatch):
    assert detector.summary_.false_events_per_hour is None and detector.summary_.seconds == pytest.approx(40)
    monkeypatch.setattr(training, "MIN_EVENT_RATE_SECONDS", 30)
    strict, lax = (Detector(false_alarm_rate=rate).fit(normal_clips, fps=10).summary_ for rate in (1e-4, 0.3))
    assert strict.false_events_per_hour == pytest.approx(0.5 * 3600 / 40)
    assert lax.false_events_per_hour >= 1.5 * 3600 / 40


def test_fit_says_that_an_empty_scene_alarms_at_anything_and_that_seconds_are_too_few(tmp_path):
    write_images(tmp_path / "clip", film(20, walkers=0))
    printed = (
        CliRunner().invoke(app, ["fit", str(tmp_path / "clip"), "--out", str(tmp_path / "model")]).output
    )
    assert "any activity will raise an alarm" in printed and "too short to tell" in printed
