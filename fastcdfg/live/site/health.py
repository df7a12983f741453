"""How a site is doing, for the heartbeat, the page, `/healthz` and Prometheus."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

if TYPE_CHECKING:
    from fastcdfg.live.site.camera import SiteCamera
    from fastcdfg.live.site.supervisor import Site

_COUNTERS = {
    "frames": "Frames that were analysed.",
    "dropped": "Frames that came, or should have, and were not analysed.",
    "damaged": "Frames that packet loss damaged.",
    "outages": "Times that the picture was lost.",
    "events": "Events that were sent.",
    "silenced": "Events that a dismissal silenced.",
}
_DOWN = ("outage", "failed")


def camera_counts(camera: "SiteCamera") -> dict[str, Any]:
    source, reporter = camera.source, camera.reporter
    counts = (
        camera.frames,
        source.dropped,
        source.damaged,
        source.outages,
        reporter.announced,
        reporter.silenced,
    )
    return dict(zip(_COUNTERS, counts, strict=True)) | camera.timer.summary()


def camera_health(camera: "SiteCamera") -> dict[str, Any]:
    learned = round(camera.learner.progress, 3) if camera.learner and not camera.learner.has_model else None
    state = {"state": camera.state, "reason": camera.reason, "learned": learned}
    return state | camera_counts(camera) | {"under_way": camera.reporter.under_way}


def site_health(site: "Site") -> dict[str, Any]:
    """`status` is `down` if no camera is watched, `degraded` if anything is amiss, and otherwise `ok`."""
    cameras = {camera.name: camera_health(camera) for camera in site.cameras}
    sinks = {each.name: {"waiting": each.backlog, "failure": each.failure} for each in site.deliveries}
    writer = site.services.writer
    storage = {
        "evidence_bytes": writer.evidence.used_bytes,
        "lost_evidence": writer.lost_evidence,
        "failure": site.services.database.failure or writer.evidence_failure,
    }
    down = [camera["state"] in _DOWN for camera in cameras.values()]
    is_degraded = any(down) or any(part["failure"] for part in [*sinks.values(), storage])
    status = "down" if all(down) else "degraded" if is_degraded else "ok"
    uptime = round(time.monotonic() - site.started)
    return {
        "status": status,
        "uptime_seconds": uptime,
        "cameras": cameras,
        "sinks": sinks,
        "storage": storage,
    }


class _SiteCollector(Collector):
    def __init__(self, health: dict[str, Any]) -> None:
        self._health = health

    def collect(self) -> Iterator[Metric]:
        cameras, storage = self._health["cameras"], self._health["storage"]
        for name, meaning in _COUNTERS.items():
            counter = CounterMetricFamily(f"fastcdfg_{name}", meaning, labels=["camera"])
            for camera, facts in cameras.items():
                counter.add_metric([camera], facts[name])
            yield counter
        up = GaugeMetricFamily("fastcdfg_camera_up", "1 if frames are coming.", labels=["camera"])
        learning = GaugeMetricFamily("fastcdfg_learning", "1 until there is a model.", labels=["camera"])
        rate = GaugeMetricFamily("fastcdfg_frames_per_second", "Over the last 10 s.", labels=["camera"])
        latency = GaugeMetricFamily(
            "fastcdfg_latency_seconds",
            "From a packet's arrival to its verdict.",
            labels=["camera", "quantile"],
        )
        for camera, facts in cameras.items():
            up.add_metric([camera], facts["state"] in ("learning", "watching"))
            learning.add_metric([camera], facts["learned"] is not None)
            rate.add_metric([camera], facts["fps"])
            for quantile, key in ("0.5", "latency_p50_ms"), ("0.99", "latency_p99_ms"):
                latency.add_metric(
                    [camera, quantile], float("nan") if facts[key] is None else facts[key] / 1000
                )
        waiting = GaugeMetricFamily("fastcdfg_waiting_messages", "Not yet delivered.", labels=["sink"])
        for sink, facts in self._health["sinks"].items():
            waiting.add_metric([sink], facts["waiting"])
        yield from (up, learning, rate, latency, waiting)
        yield GaugeMetricFamily("fastcdfg_evidence_bytes", "Snapshots and clips.", storage["evidence_bytes"])
        yield CounterMetricFamily("fastcdfg_lost_evidence", "Files not written.", storage["lost_evidence"])


def prometheus_metrics(site: "Site") -> bytes:
    registry = CollectorRegistry()
    registry.register(_SiteCollector(site_health(site)))
    ProcessCollector(registry=registry)
    return generate_latest(registry)
