"""The operator's page, through Flask's test client and in Chromium."""

import logging
import os
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from bench.loopback import until
from fastcdfg.live.site.config import camera_key
from fastcdfg.live.site.web.views import make_app
from tests.live.site.helpers import having, require

NAME = '<img src=x onerror="document.title=1">Gate/ü'
KEY, TOKEN = camera_key(NAME), "a-token-of-some-length"


@pytest.fixture
def serve(open_site, plaza):
    def start(**web):
        cameras = {NAME: {"stream": plaza.video, "model": plaza.model}}
        site = open_site(background=True, cameras=cameras, web={"listen": "127.0.0.1:0", **web})
        site.event_id = until(lambda: having(site.messages, "event_end"))[0]["id"]
        until(lambda: site.cameras[0].state == "finished")
        site.client = make_app(site, site.config.web).test_client()
        site.stored_mark = lambda: site.services.events.get(site.event_id).mark
        return site

    return start


def addresses(site):
    event, camera = f"/events/{site.event_id}", f"/cameras/{KEY}"
    return [
        "/",
        "/events",
        event,
        f"{event}/snapshot.jpg",
        f"{event}/clip.mp4",
        camera,
        f"{camera}/latest.jpg",
        "/api/events",
        "/metrics",
    ]


def test_other_sites_can_neither_read_nor_change(serve):
    site = serve()
    client, mark = site.client, partial(site.client.post, f"/api/events/{site.event_id}")
    foreign = [
        {"Host": "other.example"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ]
    for address in addresses(site):
        answer = client.get(address)
        assert answer.status_code == 200 and "default-src 'none'" in answer.headers["Content-Security-Policy"]
        assert b"<img src=x" not in answer.data or not answer.content_type.startswith("text/html")
        assert [client.get(address, headers=headers).status_code for headers in foreign] == [403] * 4
    assert [mark(json={"mark": "false"}, headers=headers).status_code for headers in foreign] == [403] * 4
    assert mark(data='{"mark": "false"}', content_type="text/plain").status_code == 415
    assert site.stored_mark() is None
    assert mark(json={"mark": "false"}, headers={"Origin": "http://localhost"}).status_code == 200
    assert site.stored_mark() == "false"


def test_a_token_guards_everything_but_the_bare_status(serve):
    site = serve(token=TOKEN, url="https://cameras.example")
    client = site.client
    for headers in {}, {"Authorization": "Bearer wröng"}, {"Authorization": f"Bearer {TOKEN[:-1]}"}:
        assert {client.get(address, headers=headers).status_code for address in addresses(site)} == {401}
        assert (
            client.post(f"/api/events/{site.event_id}", json={"mark": "real"}, headers=headers).status_code
            == 401
        )
    assert client.get("/healthz").json == {"status": "ok"}
    assert NAME in client.get("/healthz", headers={"Authorization": f"Bearer {TOKEN}"}).json["cameras"]
    assert client.post("/api/login", json={"token": "wrong"}).status_code == 403
    cookie = client.post("/api/login", json={"token": TOKEN}).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and TOKEN not in cookie
    assert all(
        client.get(each).status_code == 200 and TOKEN.encode() not in client.get(each).data
        for each in addresses(site)
    )
    assert having(site.messages, "event_start")[0]["url"] == f"https://cameras.example/events/{site.event_id}"


def test_metrics_and_bad_requests(serve):
    site = serve()
    families = text_string_to_metric_families(site.client.get("/metrics").text)
    values = {
        each.name: each.value
        for family in families
        for each in family.samples
        if each.labels.get("camera") == NAME
    }
    counts = [values[f"fastcdfg_{name}_total"] for name in ("frames", "dropped", "outages", "events")]
    assert counts == [130, 0, 0, 1] and {"fastcdfg_latency_seconds", "fastcdfg_frames_per_second"} <= set(
        values
    )
    line = [[0, 0], [0.5, 0.5], [1, 1]]
    for body in (
        [],
        {"zones": [line]},
        {"ignored": [[[0, 0], [2, 0], [1, 1]]]},
        {"false_alarm_rate": 1},
        {"stream": "x"},
    ):
        assert site.client.post(f"/api/cameras/{KEY}", json=body).status_code == 400
    for body in {}, {"mark": "maybe"}, {"mark": 1}:
        assert site.client.post(f"/api/events/{site.event_id}", json=body).status_code == 400
    for address, status in {
        "/events/none": 404,
        "/cameras/none": 404,
        "/events?show=1": 400,
        f"/events?before={10**30}": 400,
    }.items():
        assert site.client.get(address).status_code == status


@pytest.fixture(scope="module")
def phone(tmp_path_factory):
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = require("chromium")
    features = "gpu", "quic", "background-networking", "component-update", "sync"
    flags = ["headless", f"user-data-dir={tmp_path_factory.mktemp('chromium')}"]
    for flag in flags + [f"disable-{name}" for name in features] + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_experimental_option(
        "mobileEmulation", {"deviceMetrics": {"width": 360, "height": 740, "pixelRatio": 2, "touch": False}}
    )
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(require("chromedriver"))) as browser:
        yield browser


def test_what_the_web_libraries_log_is_a_warning_of_one_line(open_site, plaza, caplog):
    open_site(
        background=True,
        cameras={"gate": {"stream": plaza.video, "model": plaza.model}},
        web={"listen": "127.0.0.1:0"},
    )
    logging.getLogger("waitress").error("too many\nconnections", exc_info=OSError("a secret"))
    assert caplog.messages[-1] == "warning: the operator's page: too many connections (OSError)"


def test_an_operator_on_a_phone(serve, phone):
    site = serve(token=TOKEN)
    camera, script = site.cameras[0], phone.execute_script

    def find(text):
        return until(
            lambda: phone.find_elements("xpath", f"//*[self::button or self::a][contains(., '{text}')]")
        )[0]

    def check_page():
        until(lambda: script("return [...document.images].every(image => image.naturalWidth > 0)"))
        assert script("return document.documentElement.scrollWidth") <= 360
        assert NAME in phone.find_element("tag name", "main").text and phone.title != "1"
        fetched = script("return performance.getEntriesByType('resource').map(entry => entry.name)")
        assert all(name.startswith(site.server.address) for name in fetched)

    phone.get(site.server.address)
    phone.find_element("id", "token").send_keys(TOKEN, "\n")
    find("False alarm").click()
    find("Undo")
    assert site.stored_mark() == "false"
    assert all(re.search("401", entry["message"]) for entry in phone.get_log("browser"))
    check_page()
    find("Undo").click()
    find("False alarm")
    assert site.stored_mark() is None

    find("Unusual").click()
    until(lambda: script("return document.querySelector('video')?.currentTime > 0"))
    find("Real").click()
    until(lambda: site.stored_mark() == "real")
    check_page()

    find("Gate").click()
    until(lambda: phone.find_elements("css selector", "#sensitivity option[value='0.001']"))[0].click()
    until(lambda: camera.adjustments.false_alarm_rate == 0.001)
    check_page()
    from selenium.webdriver import ActionChains

    for button, kind in ("Draw a zone", "zones"), ("Draw an ignored area", "ignored"):
        find(button).click()
        picture, corners = (
            phone.find_element("css selector", ".canvas svg"),
            [(0.1, 0.2), (0.6, 0.2), (0.6, 0.9)],
        )
        for x, y in corners:
            offset = (x - 0.5) * picture.size["width"], (y - 0.5) * picture.size["height"]
            ActionChains(phone, duration=0).move_to_element_with_offset(picture, *offset).click().perform()
        find("Save").click()
        until(find(button).is_displayed)
        assert np.allclose(getattr(camera.adjustments, kind), [corners], atol=0.015)
    phone.refresh()
    find("Remove zone 1").click()
    until(lambda: not camera.adjustments.zones)
    assert len(camera.adjustments.ignored) == 1 and not phone.get_log("browser")


def test_a_page_of_another_site_gets_nothing_through_the_browser(serve, phone, tmp_path):
    site = serve()
    (tmp_path / "index.html").write_text("<body>Another site")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as other:
        threading.Thread(target=other.serve_forever, args=(0.02,), daemon=True).start()
        phone.get(f"http://127.0.0.1:{other.server_port}/")
        other.shutdown()
    attempts = """
        const [base, id, done] = arguments, image = new Image();
        const headers = {"Content-Type": "application/json"}, event = `${base}api/events/${id}`;
        const post = {method: "POST", body: '{"mark": "false"}', headers};
        image.src = `${base}events/${id}/snapshot.jpg`;
        fetch(event, {...post, mode: "no-cors"}).catch(() => {})
          .then(() => Promise.allSettled([image.decode(), fetch(`${base}api/events`), fetch(event, post)]))
          .then(results => done(results.map(result => result.status)));
    """
    assert phone.execute_async_script(attempts, site.server.address, site.event_id) == ["rejected"] * 3
    assert site.stored_mark() is None
    phone.get(site.server.address)
    assert phone.execute_async_script(attempts, site.server.address, site.event_id) == ["fulfilled"] * 3
