"""What dismissals silence on real footage, and what they leave."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fastcdfg
from bench.record import Section
from bench.site_simulation import ScheduledCamera
from fastcdfg.datasets.domains import Domain
from fastcdfg.live.site.config import read_config
from fastcdfg.live.site.replay import write_h264
from fastcdfg.live.site.sinks.local import FunctionSink
from fastcdfg.live.site.supervisor import Site
from fastcdfg.video import Clip

FALSE_ALARM_RATE = 0.1


def _events(
    folder: Path, clips: Sequence[Clip], dismiss: Sequence[dict[str, Any]] = ()
) -> list[dict[str, Any]]:
    """The events that a site sends for these clips, after any dismissals."""
    messages: list[dict[str, Any]] = []
    camera = {
        "stream": str(folder / "any.mp4"),
        "model": str(folder / "model"),
        "refit": False,
        "false_alarm_rate": FALSE_ALARM_RATE,
    }
    config = read_config({"data": str(folder / "data"), "cameras": {"camera": camera}})
    source = partial(ScheduledCamera, [(1000.0 * index, clip) for index, clip in enumerate(clips)])
    site = Site(config, [FunctionSink(messages.append)], open_source=source)
    for message in dismiss:
        if event := site.services.events.get(message["id"]):
            site.mark(event, "false")
    site.run()
    return [message for message in messages if message["type"] == "event_end"]


def _row(domain: Domain, folder: Path) -> dict[str, Any]:
    fitted, reviewed = domain.train[:1], domain.train[1:]
    fastcdfg.Detector().fit(fitted).save(folder / "model")
    write_h264(folder / "any.mp4", np.zeros((1, 16, 16), np.uint8), 10)
    labels = domain.labels([clip.length for clip in domain.test]).astype(bool)

    anomalies = np.cumsum(np.diff(labels, prepend=False) & labels) * labels

    def reported_anomalies() -> str:
        reported = np.zeros_like(labels)
        for event in _events(folder, domain.test):
            reported[event["first"] - 1 : event["last"]] = True
        shares = (
            f"{reported[labels].mean():.0%} of anomalous and {reported[~labels].mean():.0%} of normal frames"
        )
        return f"{len(np.unique(anomalies[reported & labels]))}, with {shares}"

    before, false_alarms = reported_anomalies(), _events(folder, reviewed)
    return {
        "domain": domain.name,
        "false events dismissed": len(false_alarms),
        "sent again": len(_events(folder, reviewed, false_alarms)),
        "labelled anomalies": int(anomalies.max()),
        "reported before": before,
        "after": reported_anomalies(),
    }


def run(domains: Sequence[Domain], scratch: Path, quick: bool) -> list[Section]:
    chosen = [domain for domain in domains if len(domain.train) > 1][: 1 if quick else None]
    method = (
        f"A poor model, fitted on one training clip and set to a false-alarm rate of {FALSE_ALARM_RATE:.0%}, "
        "watches the other training clips. Every event in those is dismissed, and they are played again. The "
        "test clips are played before and after, to see whether real anomalies were silenced too."
    )
    return [
        Section("Dismissals", method, [_row(each, scratch / "dismissals" / each.name) for each in chosen])
    ]
