"""A dismissal silences events like that one in that place, and no others."""

from types import SimpleNamespace

import numpy as np
import pytest

from bench.loopback import until
from fastcdfg.events import Box
from fastcdfg.live.site.dismissals import Dismissals
from fastcdfg.live.site.replay import write_h264
from fastcdfg.live.site.traces import observe, resembles
from fastcdfg.video import ArrayPixels, Frame
from tests.live.site.helpers import coloured, having, with_vehicle

NUISANCE = {"left": 30, "top": 50, "step": 4, "count": 12}


@pytest.fixture
def watch(open_site, plaza, tmp_path):
    """Runs the site afresh on these frames, after any marks, and gives the events that it sends."""

    def run(frames, marks=()):
        video = write_h264(tmp_path / "video.mp4", coloured(frames), 10)
        site = open_site(cameras={"gate": {"stream": str(video), "model": plaza.model}})
        for event, mark in marks:
            site.mark(site.services.events.get(event["id"]), mark)
        run.health = site.run()["cameras"]["gate"]
        ends = having(site.messages, "event_end")
        assert sorted(each["id"] for each in having(site.messages, "event_start")) == sorted(
            each["id"] for each in ends
        )
        return ends

    return run


def test_its_like_is_silenced_after_a_restart_until_it_is_undone(watch, plaza):
    [event] = watch(with_vehicle(plaza.frames[:40], 10, **NUISANCE))
    again = with_vehicle(plaza.frames[100:140], 15, **NUISANCE | {"left": 33, "top": 52})
    assert not watch(again, [(event, "false")]) and watch.health["silenced"] == 1
    assert not watch(again)
    assert len(watch(again, [(event, None)])) == 1


@pytest.mark.parametrize(
    "difference",
    [{"left": 150}, {"top": 130}, {"left": 74, "step": -4}, {"step": 8, "count": 7}, {"count": 35}],
    ids=["beside", "below", "the other way", "faster", "goes further"],
)
def test_other_events_are_still_sent(watch, plaza, difference):
    [event] = watch(with_vehicle(plaza.frames[:30], 10, **NUISANCE))
    assert len(watch(with_vehicle(plaza.frames[:50], 10, **NUISANCE | difference), [(event, "false")])) == 1


def test_a_nuisance_that_never_stops_hides_nothing_else(watch, plaza):
    frames = plaza.frames[:170]
    for start in range(5, 155, 10):
        frames = with_vehicle(frames, start, **NUISANCE | {"count": 5})
        frames = with_vehicle(frames, start + 5, **NUISANCE | {"left": 50, "step": -4, "count": 5})
    marks = [(event, "false") for event in watch(frames[:60])]
    [event] = watch(with_vehicle(frames, 90, left=130, top=130, step=5), marks)
    assert 90 < event["first"] < 103 and event["last"] < 125 and event["box"][0] > 110 and event["clip"]


def dismissals(box, peak_score):
    """Those of one event at noon on the first day, and its trace."""
    trace = np.array([[0, 0, 1, 1, 0, 0, 0]], np.float32)
    message = {"box": box, "peak_score": peak_score}
    event = SimpleNamespace(
        family="a", mark="false", started=43200, ended=43260, trace=trace, message=message
    )
    return Dismissals([event]), trace


@pytest.mark.parametrize(
    ("threshold", "peak", "highest_silenced"), [(1, 1.1, 1.15), (1, 3, 4), (-2, -1, -0.5)]
)
def test_a_dismissal_covers_scores_by_how_far_it_passed_the_threshold(threshold, peak, highest_silenced):
    marks, trace = dismissals([0, 0, 9, 9], peak)
    alarm = SimpleNamespace(threshold=threshold, scores=[highest_silenced - 0.01, highest_silenced + 0.01])
    assert marks.silence("a", trace[[0, 0]], 0, alarm).tolist() == [True, False]


def test_an_event_with_no_place_is_silenced_only_at_its_time_of_day():
    marks, trace = dismissals(None, 1)
    hours = np.arange(48.5, 72)
    assert [hour - 48 for hour in hours if marks.silence("a", trace, 3600 * hour, None)] == [11.5, 12.5]


def test_an_event_that_is_dismissed_while_under_way_keeps_its_peak_so_far(open_site, plaza, tmp_path):
    video = write_h264(tmp_path / "a.mp4", coloured(with_vehicle(plaza.frames[:25], 10, **NUISANCE)), 10)
    site, peaks = open_site(cameras={"gate": {"stream": str(video), "model": plaza.model}}), []
    read = site.cameras[0].source.read

    def read_and_dismiss():
        yield from read()
        event = site.services.events.get(until(lambda: having(site.messages, "event_start"))[0]["id"])
        site.mark(event, "false")
        peaks.extend(each.message["peak_score"] for each in (event, site.services.events.get(event.id)))

    site.cameras[0].source.read = read_and_dismiss
    site.run()
    assert peaks[0] < peaks[1] == pytest.approx(having(site.messages, "event_end")[0]["peak_score"])


def test_an_ignored_area_and_a_sensitivity_survive_a_restart(open_site, plaza):
    def events(changes):
        site = open_site(cameras={"gate": {"stream": plaza.video, "model": plaza.model}})
        site.cameras[0].adjust(changes)
        site.run()
        return having(site.messages, "event_end")

    assert not events({"ignored": [[[0, 0.4], [0.9, 0.4], [0.9, 0.85], [0, 0.85]]]}) and not events({})
    [usual] = events({"ignored": [[[0.8, 0], [1, 0], [1, 0.2]]]})
    assert events({"false_alarm_rate": 0.5})[0]["first"] < 50 < usual["first"]


@pytest.mark.parametrize("step", [-6, 2, 9])
def test_a_trace_holds_the_true_speed_and_direction(plaza, step):
    images = with_vehicle(plaza.frames[[0, 0]], 0, left=100, top=45, step=step, count=2)
    previous, frame = (Frame(n + 1, n / 10, ArrayPixels(image)) for n, image in enumerate(images))
    moving, still = trace = observe([Box(96, 40, 144, 64), Box(0, 0, 24, 16)], frame, previous)
    assert moving[:4] == pytest.approx([0.4, 0.25, 0.6, 0.4]) and not still[4:].any()
    assert moving[4] == pytest.approx(abs(step) * 10 / 160, rel=0.15) and moving[5] * np.sign(step) > 0.7
    assert resembles(trace, trace[:1]).tolist() == [True, False]
