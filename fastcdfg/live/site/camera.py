"""One camera of a site: a thread that takes its frames through the analyzers."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from fastcdfg.errors import InputError
from fastcdfg.live.site.adjustments import Adjustments, in_pixels
from fastcdfg.live.site.alarm import Alarm
from fastcdfg.live.site.camera_model import CameraModel
from fastcdfg.live.site.config import camera_key, naming_key
from fastcdfg.live.site.frame_timer import FrameTimer
from fastcdfg.live.site.messages import site_message
from fastcdfg.live.site.packets import PacketBuffer
from fastcdfg.live.site.reporting import PRE_ROLL_SECONDS, CameraFrame, EventReporter
from fastcdfg.live.site.services import Services
from fastcdfg.live.site.zones import CameraZones
from fastcdfg.video.camera import Camera, Outage, PacketLoss, Recovery
from fastcdfg.video.frame import Frame
from fastcdfg.video.timing import FALLBACK_INTERVAL

LATE_REPORT_SECONDS = 5.0  # An analyzer may report an event this long after its start, `still` aside.
RESTART_SECONDS = 15.0  # After an internal error, a live camera is opened again this much later.


class SiteCamera(threading.Thread):
    """Making one checks what its config names. A live camera connects `start_delay` seconds late."""

    def __init__(
        self,
        name: str,
        services: Services,
        open_source: Callable[..., Camera] = Camera,
        start_delay: float = 0,
    ) -> None:
        super().__init__(name=name, daemon=True)
        self.key, self.config, self._services = camera_key(name), services.config.cameras[name], services
        config = self.config
        self._start_delay = 0 if config.is_file else start_delay
        self._packets = PacketBuffer(PRE_ROLL_SECONDS + LATE_REPORT_SECONDS + config.still)
        self.reporter = EventReporter(name, services.writer, services.events, self._packets)
        self.adjustments = Adjustments.model_validate(services.database.setting(name, "adjustments") or {})
        self._adjusting = threading.Lock()
        self._applied: tuple[object, ...] = ()
        self.latest: CameraFrame | None = None
        self.state = "connecting"
        self.reason: str | None = None
        self.frames, self._failed_at, self.timer = 0, 0.0, FrameTimer()

        with naming_key("cameras", name, "stream"):
            self.source = open_source(
                config.stream.get_secret_value(),
                stop=services.stop,
                fps=config.fps,
                force_fps=config.force_fps,
                certificate=config.certificate,
                on_packet=self._packets.add,
            )
        self.zones = CameraZones(name, services, has_drawn_zones=bool(self.adjustments.zones))
        self._model = CameraModel(name, services, self.source, self._packets)
        self.learner = self._model.learner
        last_event = services.database.value("SELECT max(ended) FROM events WHERE camera = ?", name) or 0
        self.file_origin = max(time.time(), *([self.learner.sampled_at, last_event] if self.learner else [0]))
        """When a file's first frame is taken to be. A file outruns the clock, so it follows the last run."""

    def adjust(self, changes: dict[str, Any]) -> None:
        """Store the operator's changes. They apply from the next frame."""
        with self._adjusting:
            adjustments, database = self.adjustments.changed(changes), self._services.database
            database.write(database.to_set(self.name, "adjustments", adjustments.model_dump()))
            self.adjustments = adjustments

    def learn_again(self) -> None:
        """Forget what belongs to the old view: the model, the samples, the dismissals and the tracks."""
        if self.config.model or not (learner := self.learner):
            raise InputError("this camera has a model in the config; remove that to let it learn again")

        def forget() -> None:
            learner.forget()
            self._model.offer(None)
            self.zones.forget_tracks()
            self._services.events.undo_dismissals(self.name)
            self.reporter.load_marks()

        self._services.fitter.submit(forget)

    def run(self) -> None:
        self._services.stop.wait(self._start_delay)
        while not self._follow_source() and not self._services.stop.wait(RESTART_SECONDS):
            pass
        if self.learner:
            self.learner.finish()

    def _follow_source(self) -> bool:
        """False if a live camera met an internal error, after which it is worth another try."""
        try:
            with closing(self.source.read()) as items:
                for item in items:
                    if isinstance(item, Frame):
                        self._take(item)
                    else:
                        self._note(item)
            self.state = "finished"
        except Exception as error:
            self._fail(error)
            return self.config.is_file or isinstance(error, InputError)
        finally:
            self._end_events()
        return True

    def _send_outage(self, text: str, reason: str, frame: int) -> None:
        self._send("outage_start", f"{text} ({reason})", reason=reason, frame=frame, state=self.state)

    def _send_recovery(self, seconds: float, frame: int) -> None:
        self._send("outage_end", "The picture is back", seconds=round(seconds, 3), frame=frame)

    def _send(self, message_type: str, text: str, /, **content: Any) -> None:
        self._services.writer.send(site_message(message_type, self.name, text, **content))

    def _note(self, item: Outage | Recovery | PacketLoss) -> None:
        if isinstance(item, Outage):
            self._end_events()
            self._packets.clear()
            self.state, self.reason = "outage", item.reason
            self._send_outage("No picture", item.reason, item.frame)
        elif isinstance(item, Recovery):
            self._send_recovery(item.seconds, item.frame)
        else:
            self._send("damage", "Packets were lost, so some frames are damaged", frame=item.frame)

    def _fail(self, error: Exception) -> None:
        # Another library's error may quote the address.
        reason = str(error) if isinstance(error, InputError) else f"an internal error, {type(error).__name__}"
        if self.state != "failed":
            self.state, self.reason, self._failed_at = "failed", reason, time.time()
            self._send_outage("Not watched", reason, self.frames)
            self._services.writer.warn(self.name, f"not watched ({reason})")

    def _take(self, frame: Frame) -> None:
        services, is_file = self._services, self.config.is_file
        if frame.seconds is None:
            frame = replace(frame, seconds=(frame.number - 1) * FALLBACK_INTERVAL)
        previous = self.latest.frame if self.latest and self.state != "outage" else None
        if previous and previous.pixels.shape != frame.pixels.shape:
            previous = None
        now = self.file_origin + (frame.seconds or 0) if is_file else time.time()
        self.latest = current = CameraFrame(frame, previous, now, self.source.dropped)
        try:
            self._prepare(frame)
            with services.cores:
                self._analyse(current)
        except Exception as error:
            # A live picture that does not suit the model may yet change back.
            if is_file:
                raise
            self._end_events()
            return self._fail(error)
        self.frames += 1
        self.timer.add(None if is_file else self.source.arrival)
        if is_file and services.writer.is_busy:
            services.writer.flush()
        if self.state != (state := "watching" if self._model.analyzer else "learning"):
            if self.state == "failed":
                self._send_recovery(now - self._failed_at, frame.number)
            self.state, self.reason = state, None
            minutes = f"Learning from the first {self.config.learn_minutes:g} minutes"
            self._send(state, "Watching" if self._model.analyzer else minutes, state=state)
        if self.learner:
            self.learner.push(current)

    def _prepare(self, frame: Frame) -> None:
        """Take up what other threads have changed."""
        model, adjustments, shape = self._model, self.adjustments, frame.pixels.shape
        if model.is_swap_due(has_open_events=bool(self.reporter.under_way)):
            self._end_events(tracks=False)
            model.swap()
        if self._applied == (wanted := (adjustments, shape, model.analyzer, self.zones.resets)):
            return
        if model.analyzer:
            model.analyzer.false_alarm_rate = adjustments.false_alarm_rate or model.configured_rate
            model.analyzer.exclude = in_pixels(adjustments.ignored, shape) or None
        self.zones.apply(adjustments, shape, end_events=partial(self._end_events, detector=False))
        self._applied = wanted

    def _analyse(self, current: CameraFrame) -> None:
        events, alarm, analyzer = [], None, self._model.analyzer
        if analyzer:
            events += analyzer.push(current.frame)
            if analyzer.latest.alarm:
                alarm = Alarm(analyzer.latest, analyzer.threshold, current.frame.pixels.shape)
        if self.zones.watcher:
            events += self.zones.watcher.push(current)
        self.reporter.update(events, current, alarm)

    def _end_events(self, *, detector: bool = True, tracks: bool = True) -> None:
        for analyzer in self._model.analyzer if detector else None, self.zones.watcher if tracks else None:
            if analyzer and self.latest:
                self.reporter.update(analyzer.close(), self.latest)
