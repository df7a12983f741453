"""The page's addresses."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from flask import Flask, Response, abort, jsonify, render_template, request, send_file
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from werkzeug.exceptions import HTTPException

from fastcdfg.errors import InputError
from fastcdfg.live.site import media
from fastcdfg.live.site.adjustments import SENSITIVITIES
from fastcdfg.live.site.camera import SiteCamera
from fastcdfg.live.site.config import WebConfig, camera_key
from fastcdfg.live.site.health import camera_health, prometheus_metrics, site_health
from fastcdfg.live.site.store import FILTERS, StoredEvent
from fastcdfg.live.site.web.access import Access

if TYPE_CHECKING:
    from fastcdfg.live.site.supervisor import Site

EVENTS_PER_PAGE = 24
TILE_WIDTH, PICTURE_WIDTH = 480, 1280  # pixels


def make_app(site: "Site", config: WebConfig) -> Flask:
    app = Flask(__name__)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters |= {
        "camera_key": camera_key,
        "utc": lambda seconds: datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds"),
    }
    views = _Views(site, Access(app, config))
    pages: dict[str, Any] = {
        "/": views.overview,
        "/events": views.events,
        "/events/<event_id>": views.event,
        "/events/<event_id>/snapshot.jpg": views.snapshot,
        "/events/<event_id>/clip.mp4": views.clip,
        "/cameras/<key>": views.camera,
        "/cameras/<key>/latest.jpg": views.picture,
        "/api/events": views.list_events,
        "/healthz": views.healthz,
        "/metrics": views.metrics,
    }
    for address, view in pages.items():
        app.get(address)(view)
    app.post("/api/events/<event_id>")(views.mark)
    app.post("/api/cameras/<key>")(views.adjust)
    app.post("/api/cameras/<key>/learn")(views.learn_again)
    app.register_error_handler(HTTPException, lambda error: _refusal(error.description, error.code))
    app.register_error_handler(InputError, lambda error: _refusal(str(error), 400))
    app.register_error_handler(
        OSError, lambda error: _refusal(f"The disk failed: {error.strerror or error}", 507)
    )
    return app


def _refusal(text: str, status: int) -> tuple[Response | str, int]:
    is_api = request.path.startswith("/api/")
    return jsonify(error=text) if is_api else render_template("refusal.html", text=text), status


def _body() -> dict[str, Any]:
    if not isinstance(body := request.get_json(), dict):
        raise InputError("send a JSON object")
    return body


class _Views:
    def __init__(self, site: "Site", access: Access) -> None:
        self._site, self._access, self._events = site, access, site.services.events
        self._cameras = {camera.key: camera for camera in site.cameras}

    def _camera(self, key: str) -> SiteCamera:
        return self._cameras.get(key) or abort(404, "There is no such camera.")

    def _event(self, event_id: str) -> StoredEvent:
        return self._events.get(event_id) or abort(404, "There is no such event.")

    def _chosen_events(self) -> list[StoredEvent]:
        show, key, before = (
            request.args.get("show", "all"),
            request.args.get("camera"),
            request.args.get("before", type=int),
        )
        if show not in FILTERS or not 0 <= (before or 0) < 2**63:
            raise InputError(f"show must be one of {', '.join(FILTERS)}, and before an event's number")
        camera = self._camera(key).name if key else None
        return self._events.latest(EVENTS_PER_PAGE, camera=camera, show=show, before=before)

    def overview(self) -> str:
        events = self._events.latest(EVENTS_PER_PAGE // 2)
        return render_template("overview.html", health=site_health(self._site), events=events)

    def events(self) -> str:
        events = self._chosen_events()
        older = events[-1].number if len(events) == EVENTS_PER_PAGE else None
        return render_template("events.html", events=events, older=older, cameras=self._site.cameras)

    def list_events(self) -> Response:
        stored = ("number", "started", "ended", "snapshot", "clip", "mark")
        return jsonify(
            [each.message | {name: getattr(each, name) for name in stored} for each in self._chosen_events()]
        )

    def event(self, event_id: str) -> str:
        event = self._event(event_id)
        return render_template(
            "event.html", event=event, has_camera=camera_key(event.camera) in self._cameras
        )

    def _evidence(self, path: str | None) -> Any:
        file = self._site.config.data / (path or "")
        return file if file.is_file() else abort(404, "This evidence was deleted, or never written.")

    def snapshot(self, event_id: str) -> Response:
        return send_file(self._evidence(self._event(event_id).snapshot), "image/jpeg")

    def clip(self, event_id: str) -> Response:
        return send_file(media.playable(self._evidence(self._event(event_id).clip)), "video/mp4")

    def camera(self, key: str) -> str:
        camera = self._camera(key)
        height, width = camera.latest.frame.pixels.shape if camera.latest else (1, 1)
        areas = camera.adjustments.model_dump(include={"zones", "ignored"})
        areas["fixed"] = [[[x / width, y / height] for x, y in corners] for corners in camera.zones.fixed]
        return render_template(
            "camera.html",
            camera=camera,
            facts=camera_health(camera),
            areas=areas,
            sensitivities=SENSITIVITIES,
            dismissed=self._events.latest(EVENTS_PER_PAGE, camera=camera.name, show="false"),
        )

    def picture(self, key: str) -> Response:
        latest = self._camera(key).latest or abort(404, "The camera has sent no picture yet.")
        width = TILE_WIDTH if "small" in request.args else PICTURE_WIDTH
        return Response(media.jpeg(latest.frame, max_width=width), mimetype="image/jpeg")

    def mark(self, event_id: str) -> Response:
        self._site.mark(self._event(event_id), _body().get("mark", ""))
        return jsonify({})

    def adjust(self, key: str) -> Response:
        self._camera(key).adjust(_body())
        return jsonify({})

    def learn_again(self, key: str) -> Response:
        self._camera(key).learn_again()
        return jsonify({})

    def healthz(self) -> tuple[Response, int]:
        """Without the token it gives the status alone, which is all that a probe needs."""
        health = site_health(self._site)
        shown = health if self._access.is_granted() else {"status": health["status"]}
        return jsonify(shown), 503 if health["status"] == "down" else 200

    def metrics(self) -> Response:
        return Response(prometheus_metrics(self._site), content_type=CONTENT_TYPE_PLAIN_0_0_4)
