"""A camera with zones: its tracks raise events, teach a tree, and are reviewed."""

import json
from functools import partial

import numpy as np
import pytest

from bench.loopback import until
from bench.site_simulation import ScheduledCamera
from fastcdfg import Detector
from fastcdfg.geometry import read_zones
from fastcdfg.live.site import tracking
from fastcdfg.live.site.zones import ZoneFile, lie_outside
from tests.live.site.helpers import having
from tests.live.site.yard import ZONE, write_yard


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    videos = write_yard(folder := tmp_path_factory.mktemp("yard"))
    Detector().fit(videos["normal"]).save(folder / "model")
    (folder / "zones.json").write_text(json.dumps({"polygons": [ZONE]}))
    return (
        videos,
        {"stream": str(videos["crowd"]), "model": str(folder / "model")},
        str(folder / "zones.json"),
    )


def test_a_drawn_zone_raises_an_event_with_no_tree(open_site, yard):
    videos, camera, _ = yard
    site = open_site(cameras={"yard": camera | {"stream": str(videos["trespasser"])}})
    site.cameras[0].adjust({"zones": [(np.array(ZONE) / [240, 160]).tolist()]})
    site.run()
    [event] = having(site.messages, "event_end", kind="abnormal_track")
    assert 38 <= event["first"] <= 44 and event["box"][2] >= 200 and event["clip"] and event["snapshot"]


def test_a_zone_is_scaled_to_the_stream_and_keeps_its_hole(tmp_path):
    rings = [
        [[0, 0], [0.5, 0], [0.5, 1], [0, 1], [0, 0]],
        [[0.1, 0.1], [0.2, 0.1], [0.2, 0.5], [0.1, 0.5], [0.1, 0.1]],
    ]
    (tmp_path / "a.json").write_text(json.dumps({"type": "Polygon", "coordinates": rings}))
    polygons = ZoneFile(tmp_path / "a.json").polygons((100, 200))
    zone = read_zones(polygons)
    assert zone.bounds == (0, 0, 100, 100) and zone.area == pytest.approx(100 * 100 - 20 * 40)
    assert not lie_outside(polygons, (100, 200)) and lie_outside(polygons, (40, 200))


def test_a_tree_is_learned_and_its_unusual_tracks_are_reviewed(open_site, yard, monkeypatch):
    monkeypatch.setattr(tracking, "MIN_TRACKS", 40)
    videos, camera, zones = yard

    def watch(first, event=None, mark=None):
        """The tracks' events for a stray, who comes once the tree is there, and the number silenced."""

        def schedule():
            yield 0, videos[first]
            until(lambda: site.cameras[0].zones.watcher.has_tree)
            yield 100, videos["stray"]

        cameras = {"yard": camera | {"zones": zones}}
        site = open_site(open_source=partial(ScheduledCamera, schedule()), cameras=cameras)
        if event:
            site.mark(site.services.events.get(event["id"]), mark)
        silenced = site.run()["cameras"]["yard"]["silenced"]
        assert not having(site.messages, "warning")
        ends = having(site.messages, "event_end")
        return [each for each in ends if each["track"] and each["start_seconds"] > 100], silenced

    [stray], _ = watch("crowd")
    assert stray["kind"] == "unusual_track"
    # Nothing is left to silence, as the tree itself has learned the mark.
    assert watch("empty", stray, "false") == ([], 0)
    [again], _ = watch("empty", stray, None)
    assert again["kind"] == "unusual_track" and again["track"] > stray["track"]
    assert [each["kind"] for each in watch("empty", stray, "real")[0]] == ["abnormal_track"]
