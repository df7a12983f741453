"""Days are simulated: short videos stand hours apart on the camera's clock."""

from functools import partial

import numpy as np
import pytest

from bench.loopback import until
from bench.site_simulation import ScheduledCamera
from fastcdfg import Detector
from fastcdfg.live.site import fitting
from fastcdfg.live.site.database import SiteDatabase
from fastcdfg.live.site.replay import write_h264
from fastcdfg.live.site.samples import SampleFolder
from tests.live.site.helpers import having, with_vehicle

HOUR, NOON = 3600, 1_800_014_400


@pytest.fixture(scope="module")
def videos(plaza, tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("days"), plaza.frames
    noise = np.random.default_rng(0).normal(0, 2, frames[:65].shape)
    scenes = {
        "normal": frames[:200],
        "van": with_vehicle(frames[:65], 20, top=50, step=5, count=20),
        "thief": with_vehicle(frames[:65], 20, left=190, top=135, step=-5, count=20),
        "once": with_vehicle(frames[:65], 20, left=190, top=50, step=-8, count=15),
        "night": np.clip(
            with_vehicle(frames[:65] // 4, 0, left=100, top=10, step=0, count=65) + noise, 0, 255
        ).astype(np.uint8),
        "black": np.zeros_like(frames[:65]),
    }
    return {name: write_h264(folder / f"{name}.mp4", scene, 10) for name, scene in scenes.items()}


@pytest.fixture
def live_through(open_site, videos, monkeypatch):
    """Runs the site over pairs of an hour and a video's name, and gives the hours in which events started."""
    # A child process for each fit would only add its start-up time.
    monkeypatch.setattr(fitting.Fitter, "fit", lambda _, in_background, **task: fitting._fit(task))

    def run(schedule, real=(), after=None, origin=None, **keys):
        def videos_in_time():
            until(lambda: after is None or having(site.messages, after))
            yield from ((hour * HOUR, videos[name]) for hour, name in schedule)

        source = partial(ScheduledCamera, videos_in_time())
        camera = {"stream": str(videos["normal"]), "learn_minutes": 0.3} | keys
        site = open_site(open_source=source, cameras={"gate": camera})
        if origin:
            site.cameras[0].file_origin = origin
        for event in real:
            site.mark(site.services.events.get(event["id"]), "real")
        site.run()
        run.messages = site.messages
        return {int(event["start_seconds"] // HOUR): event for event in having(site.messages, "event_start")}

    return run


def test_what_recurs_becomes_normal_and_one_off_and_confirmed_events_never_do(live_through):
    def day(number):
        return [(24 * number + hour, name) for hour, name in ((2, "van"), (4, "thief"), (12, "night"))]

    first = live_through([(0, "normal"), *day(0), (15, "black"), *day(1), (30, "once"), *day(2)])
    assert {2, 4, 26, 28, 30, 50, 52} <= set(first)
    assert len(having(live_through.messages, "refitted")) == 2 and not having(
        live_through.messages, "warning"
    )

    later = live_through(
        [(13, "normal"), (16, "van"), (18, "thief"), (20, "once"), (26, "night")], real=[first[28]]
    )
    assert having(live_through.messages, "refitted") and not having(live_through.messages, "learning")
    assert set(later) == {18, 20}


def test_an_event_that_is_confirmed_after_it_was_learned_is_unlearned(live_through):
    events = live_through(
        [(0, "normal"), *((hour, "van") for hour in (2, 26, 50, 52)), (75, "normal"), (76, "van")]
    )
    assert set(events) == {2, 26, 50, 52}
    assert 4 in live_through([(4, "van")], real=[events[2]], after="refitted")


def test_a_live_camera_learns_across_a_restart_and_then_watches(open_site, live_address):
    cameras = {"gate": {"stream": live_address, "learn_minutes": 0.06}}
    site = open_site(background=True, cameras=cameras)
    until(lambda: site.cameras[0].learner.progress > 0.35)
    site.end()
    assert site.messages[0]["type"] == "learning"
    site = open_site(background=True, cameras=cameras)
    assert site.cameras[0].learner.progress > 0.35
    until(lambda: having(site.messages, "watching"))
    assert (site.config.data / "cameras/gate/learned.model").exists()
    site.cameras[0].learn_again()
    until(lambda: having(site.messages[-1:], "learning"))
    assert not (site.config.data / "cameras/gate/learned.model").exists()


def test_a_black_camera_says_that_it_cannot_learn(open_site, videos):
    site = open_site(cameras={"gate": {"stream": str(videos["black"])}})
    site.run()
    assert "black or blank" in having(site.messages, "warning")[0]["text"] and not having(
        site.messages, "watching"
    )


def test_restarts_and_a_clock_that_is_set_back_do_not_stop_the_daily_refit(live_through):
    def refits(hour, *schedule):
        live_through(schedule or [(0, "van")], origin=NOON + hour * HOUR)
        return len(having(live_through.messages, "refitted"))

    assert [refits(0, (0, "normal")), refits(13), refits(26), refits(39)] == [0, 0, 1, 0]
    assert [refits(-1000), refits(-975)] == [0, 1]


def test_a_configured_model_serves_until_an_event_recurs_and_is_never_written(live_through, videos, tmp_path):
    corner = [[0, 0], [30, 0], [30, 30], [0, 30]]
    Detector(exclude=corner, false_alarm_rate=0.02).fit(videos["normal"]).save(
        model := tmp_path / "gate.model"
    )
    content, days = model.read_bytes(), [(0, "van"), (25, "van"), (50, "van"), (52, "van"), (54, "van")]
    events = live_through([*days, (75, "black"), (76, "van"), (77, "thief")], model=str(model))
    assert {0, 25, 50, 52, 54, 77} == set(events) - {75} and model.read_bytes() == content
    assert len(having(live_through.messages, "refitted")) == 1
    refitted = Detector.load(tmp_path / "site/cameras/gate/refitted.model").model_
    assert refitted.view.excluded[:30, :30].all() and refitted.recipe.false_alarm_rate == 0.02

    assert not live_through([(1, "van")], model=str(model))
    assert live_through([(1, "van")], model=str(model), refit=False)
    Detector.load(model).with_false_alarm_rate(0.01).save(model)
    assert live_through([(1, "van")], model=str(model))


def test_the_samples_of_a_camera_that_left_the_config_stay_within_keep_gb(open_site, plaza, tmp_path):
    (tmp_path / "site").mkdir()
    folder = SampleFolder(tmp_path / "site", SiteDatabase(tmp_path / "site/events.sqlite"), "old", 1000)
    for number in range(10):
        folder.add("first", number, number + 1, 1, ".mp4", bytes(100))
    open_site(cameras={"new": {"stream": plaza.video}}, keep_gb=2000e-9)
    assert len(folder.all()) == len(list(tmp_path.glob("site/cameras/old/samples/*"))) == 5


@pytest.mark.parametrize(("keep_bytes", "count"), [(10**6, 7 * 24 + 1), (4800, 48), (2400, 24)])
def test_samples_are_bounded_and_cover_every_hour(tmp_path, keep_bytes, count):
    folder = SampleFolder(tmp_path, SiteDatabase(tmp_path / "events.sqlite"), "gate", keep_bytes)
    for hour in range(8 * 24):
        folder.add("routine", hour * HOUR, hour * HOUR + 6, 6, ".mp4", bytes(100))
    assert len(folder.all()) == len(list(tmp_path.glob("cameras/gate/samples/*"))) == count
    assert len({sample.started % (24 * HOUR) for sample in folder.all()}) == 24


def test_keep_gb_holds_even_where_it_leaves_too_little_for_a_refit(open_site, videos, monkeypatch):
    monkeypatch.setattr(fitting.Fitter, "fit", lambda _, in_background, **task: fitting._fit(task))
    schedule = [(0, videos["normal"]), *((hour * HOUR, videos["van"]) for hour in (2, 4, 6, 25))]
    camera = {"stream": str(videos["normal"]), "learn_minutes": 0.3}
    limit = 3 * videos["van"].stat().st_size
    site = open_site(
        open_source=partial(ScheduledCamera, schedule), cameras={"gate": camera}, keep_gb=limit / 1e9
    )
    site.run()
    footage = [path.stat().st_size for kind in ("mp4", "jpg") for path in site.config.data.rglob(f"*.{kind}")]
    assert 0 < sum(footage) <= limit and len(having(site.messages, "event_end")) == 4
    assert "raise keep_gb" in having(site.messages, "warning")[0]["text"]
