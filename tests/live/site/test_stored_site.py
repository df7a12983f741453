"""`version1` is the data folder of a site that release 0.3.0 ran on the yard. Never write it again."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import av
import pytest

from bench.loopback import until
from bench.site_simulation import ScheduledCamera
from fastcdfg import InputError
from fastcdfg.live.site import fitting, tracking
from fastcdfg.live.site.config import WebConfig
from fastcdfg.live.site.web.views import make_app
from fastcdfg.support.modelfile import load_model, save_model
from tests.live.site.helpers import having
from tests.live.site.yard import write_yard


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return write_yard(tmp_path_factory.mktemp("yard"))


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(Path(__file__).parent / "version1", tmp_path / "site")


@pytest.fixture
def open_stored(open_site, data, videos):
    def make(schedule=()):
        camera = {"stream": str(videos["empty"]), "learn_minutes": 0.15}
        return open_site(open_source=partial(ScheduledCamera, schedule), cameras={"yard": camera})

    return make


def test_its_events_evidence_and_settings_are_all_there(open_stored, data):
    site = open_stored()
    page = make_app(site, WebConfig()).test_client()
    events = page.get("/api/events").json
    assert [(each["kind"], each["mark"], round(each["start_seconds"])) for each in events] == [
        ("abnormal_track", "real", 3704),
        ("unusual_track", "real", 3703),
        ("unusual_track", "false", 103),
    ]
    for event in events:
        assert page.get(f"/events/{event['id']}").status_code == 200
        with page.get(f"/events/{event['id']}/snapshot.jpg") as snapshot:
            assert snapshot.data == (data / event["snapshot"]).read_bytes()
        with av.open(data / event["clip"]) as clip:
            assert len(list(clip.decode(video=0))) > 10
    adjustments = site.cameras[0].adjustments
    assert adjustments.false_alarm_rate == 0.03 and adjustments.ignored == [[(0, 0), (0.1, 0), (0.1, 0.1)]]
    evidence_bytes = sum(path.stat().st_size for path in data.glob("evidence/*/*/*"))
    assert site.run()["storage"]["evidence_bytes"] == evidence_bytes
    assert site.messages[0]["text"] == "yard: No picture (the stream ended)"


def test_it_watches_with_what_it_learned_and_refits_on_what_it_kept(open_stored, videos, monkeypatch):
    monkeypatch.setattr(fitting.Fitter, "fit", lambda _, in_background, **task: fitting._fit(task))
    monkeypatch.setattr(tracking, "MIN_TRACKS", 40)

    def schedule():
        yield 0, videos["empty"]
        until(lambda: site.cameras[0].zones.watcher.has_tree)
        yield from [(100, videos["stray"]), (200, videos["trespasser"]), (90_000, videos["empty"])]
        until(lambda: len(having(site.messages, "refitted")) == 2)

    site = open_stored(schedule())
    site.cameras[0].file_origin = site.cameras[0].learner.sampled_at + 60
    site.run()
    assert not having(site.messages, "warning") and not having(site.messages, "learning")
    tracks = [each for each in having(site.messages, "event_end") if each["track"]]
    assert tracks and all(each["start_seconds"] > 200 and each["track"] > 44 for each in tracks)
    refits = having(site.messages, "refitted")
    assert max(each.get("tracks", 0) for each in refits) >= 42 and having(refits, "refitted", recurring=0)


@pytest.mark.parametrize("name", ["events.sqlite", "cameras/yard/learned.model", "cameras/yard/tree.model"])
def test_what_a_later_release_wrote_is_refused_and_left_alone(open_stored, data, name):
    if name == "events.sqlite":
        with closing(sqlite3.connect(data / name)) as database:
            database.execute("PRAGMA user_version = 99")
    else:
        kind = "tracks" if "tree" in name else "detector"
        stored = load_model(data / name, kind, 98)
        save_model(data / name, kind, 99, stored.metadata, stored.arrays)
    content = (data / name).read_bytes()
    with pytest.raises(InputError, match=f"{name}: .* format version 99, .*upgrade fastcdfg"):
        open_stored()
    assert (data / name).read_bytes() == content


def test_learning_again_forgets_the_old_view_but_no_event(open_stored, data, videos):
    def schedule():
        yield 0, videos["empty"]
        site.cameras[0].learn_again()
        site.services.fitter.submit(lambda: None).wait()
        yield 100, videos["empty"]

    site = open_stored(schedule())
    site.cameras[0].file_origin = site.cameras[0].learner.sampled_at + 60
    site.run()
    with closing(sqlite3.connect(data / "events.sqlite")) as database:
        assert database.execute("SELECT mark FROM events").fetchall() == [(None,), ("real",), ("real",)]
        assert not database.execute("SELECT * FROM tracks").fetchall()
    assert having(site.messages, "learning") and not list(data.glob("cameras/yard/*.model"))
