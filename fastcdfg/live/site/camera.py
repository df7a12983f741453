"""One camera of a site: a thread that takes its frames through the analyzers."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcdfg.detector.analyzer import DetectorAnalyzer
from fastcdfg.detector.detector import Detector
from fastcdfg.errors import InputError, NewerFormatError
from fastcdfg.live.site.adjustments import Adjustments, in_pixels
from fastcdfg.live.site.alarm import Alarm
from fastcdfg.live.site.config import camera_key, key_name
from fastcdfg.live.site.frame_timer import FrameTimer
from fastcdfg.live.site.learning import Learner
from fastcdfg.live.site.messages import site_message
from fastcdfg.live.site.packets import PacketBuffer
from fastcdfg.live.site.reporting import PRE_ROLL_SECONDS, CameraFrame, EventReporter
from fastcdfg.live.site.services import TREE_FILE, Services
from fastcdfg.live.site.zones import ZoneFile, lie_outside
from fastcdfg.video.camera import Camera, Outage, PacketLoss, Recovery
from fastcdfg.video.frame import ArrayPixels, Frame, Shape
from fastcdfg.video.timing import FALLBACK_INTERVAL

if TYPE_CHECKING:
    from fastcdfg.live.site.tracking import ZoneWatcher

LATE_REPORT_SECONDS = 5.0  # An analyzer may report an event this long after its start, `still` aside.
MAX_SWAP_DELAY_SECONDS = 600.0  # A new model waits this long for the events under way to end.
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
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()  # from other threads
        self._analyzer: DetectorAnalyzer | None = None
        self._configured_rate = 0.0
        self._next_analyzer: tuple[DetectorAnalyzer, float] | None = None
        self.learner: Learner | None = None
        self.zone_watcher: ZoneWatcher | None = None
        self.fixed_zones: list[Any] = []  # those of the config, in the pixels of the latest frame
        self.latest: CameraFrame | None = None
        self.state = "connecting"
        self.reason: str | None = None
        self.frames, self._failed_at, self.timer = 0, 0.0, FrameTimer()

        self.source = self._checked(
            "stream",
            lambda: open_source(
                config.stream.get_secret_value(),
                stop=services.stop,
                fps=config.fps,
                force_fps=config.force_fps,
                certificate=config.certificate,
                on_packet=self._packets.add,
            ),
        )
        self._zone_file = self._checked("zones", partial(ZoneFile, config.zones)) if config.zones else None
        if self._zone_file or self.adjustments.zones:
            from fastcdfg.live.site.tracking import prepare_tracking

            prepare_tracking(services.camera_folder(name))
        self._open_first_model()
        last_event = services.database.value("SELECT max(ended) FROM events WHERE camera = ?", name) or 0
        self.file_origin = max(time.time(), *([self.learner.sampled_at, last_event] if self.learner else [0]))
        """When a file's first frame is taken to be. A file outruns the clock, so it follows the last run."""

    def _open_first_model(self) -> None:
        services, path = self._services, self.config.model
        if path:
            detector = self._checked("model", partial(self._load, path))
            self._analyzer = self._analyzer_of(detector)
            # Samples cannot bring back an SVM's source camera. A model that a site wrote must not be written.
            is_fixed = detector.model_.recipe.settings or path.resolve().is_relative_to(
                (services.config.data / "cameras").resolve()
            )
            if is_fixed or not self.config.refit:
                return
        self.learner = learner = Learner(self.name, services, self._packets, self._offer_model)
        if learner.model.is_file():
            try:
                self._analyzer = self._analyzer_of(self._load(learner.model))
            except NewerFormatError:
                raise
            except InputError as error:
                services.writer.warn(self.name, f"the learned model is fitted again ({error})")
                learner.model.unlink()
                learner.has_model = bool(path)

    def _checked(self, key: str, open_value: Callable[[], Any]) -> Any:
        try:
            return open_value()
        except InputError as error:
            raise InputError(f"{key_name('cameras', self.name, key)}: {error}") from None

    def _load(self, path: Path) -> Detector:
        detector = Detector.load(path, **vars(self._services.runtime))
        _load_kernels(detector)
        return detector

    def _analyzer_of(self, detector: Detector) -> DetectorAnalyzer:
        rate, still = self.config.false_alarm_rate, self.config.still
        analyzer = detector.analyzer(
            fps=self.source.fps, false_alarm_rate=rate, still=still, name="the stream"
        )
        self._configured_rate = analyzer.false_alarm_rate
        return analyzer

    def _offer_model(self, path: Path) -> None:
        offer = self._analyzer_of(self._load(path)), time.monotonic()
        self._calls.put(partial(setattr, self, "_next_analyzer", offer))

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

        def drop_model() -> None:
            self._end_events()
            self._analyzer = self._next_analyzer = self.zone_watcher = None
            self._forget_tracks()
            self._applied = ()

        def forget() -> None:
            learner.forget()
            self._services.events.undo_dismissals(self.name)
            self.reporter.load_marks()
            self._calls.put(drop_model)

        self._services.fitter.submit(forget)

    def _forget_tracks(self) -> None:
        services = self._services
        services.writer.flush()
        (services.camera_folder(self.name) / TREE_FILE).unlink(missing_ok=True)
        services.database.write_when_possible(
            ("DELETE FROM tracks WHERE camera = ?", (self.name,)),
            services.database.to_set(self.name, "tree", None),
        )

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
        if self.state != (state := "watching" if self._analyzer else "learning"):
            if self.state == "failed":
                self._send_recovery(now - self._failed_at, frame.number)
            self.state, self.reason = state, None
            minutes = f"Learning from the first {self.config.learn_minutes:g} minutes"
            self._send(state, "Watching" if self._analyzer else minutes, state=state)
        if self.learner:
            self.learner.push(current)

    def _prepare(self, frame: Frame) -> None:
        """Take up what other threads have changed."""
        while not self._calls.empty():
            self._calls.get()()
        if (offer := self._next_analyzer) and (
            self.config.is_file
            or not self.reporter.under_way
            or time.monotonic() - offer[1] > MAX_SWAP_DELAY_SECONDS
        ):
            self._end_events(tracks=False)
            self._analyzer, self._next_analyzer = offer[0], None
        adjustments, shape = self.adjustments, frame.pixels.shape
        if self._applied == (wanted := (adjustments, shape, self._analyzer)):
            return
        if self._analyzer:
            self._analyzer.false_alarm_rate = adjustments.false_alarm_rate or self._configured_rate
            self._analyzer.exclude = in_pixels(adjustments.ignored, shape) or None
        self._apply_zones(adjustments, shape)
        self._applied = wanted

    def _apply_zones(self, adjustments: Adjustments, shape: Shape) -> None:
        services, database = self._services, self._services.database
        self.fixed_zones = self._zone_file.polygons(shape) if self._zone_file else []
        if lie_outside(self.fixed_zones, shape):
            text = f"a zone lies outside the picture of {shape[1]} × {shape[0]}; draw it on this stream"
            services.writer.warn(self.name, text)
        zones = self.fixed_zones + in_pixels(adjustments.zones, shape)
        # Tracks are kept in pixels, so those of another resolution would teach the tree wrong paths.
        is_resized = bool(zones) and database.setting(self.name, "track_shape") != list(shape)
        if is_resized or zones != (self.zone_watcher.zones if self.zone_watcher else []):
            from fastcdfg.live.site.tracking import ZoneWatcher

            self._end_events(detector=False)
            services.writer.flush()
            if is_resized:
                if database.setting(self.name, "track_shape"):
                    self._forget_tracks()
                database.write_when_possible(database.to_set(self.name, "track_shape", shape))
            self.zone_watcher = ZoneWatcher(self.name, services, zones) if zones else None
        if self.zone_watcher:
            self.zone_watcher.ignore(in_pixels(adjustments.ignored, shape))

    def _analyse(self, current: CameraFrame) -> None:
        events, alarm, analyzer = [], None, self._analyzer
        if analyzer:
            events += analyzer.push(current.frame)
            if analyzer.latest.alarm:
                alarm = Alarm(analyzer.latest, analyzer.threshold, current.frame.pixels.shape)
        if self.zone_watcher:
            events += self.zone_watcher.push(current)
        self.reporter.update(events, current, alarm)

    def _end_events(self, *, detector: bool = True, tracks: bool = True) -> None:
        for analyzer in self._analyzer if detector else None, self.zone_watcher if tracks else None:
            if analyzer and self.latest:
                self.reporter.update(analyzer.close(), self.latest)


def _load_kernels(detector: Detector) -> None:
    """The first frames load or compile the kernels, which would make every live camera drop some."""
    analyzer, noise = detector.analyzer(), np.random.default_rng(0)
    for number in (1, 2):
        image = noise.integers(256, size=detector.model_.view.shape, dtype=np.uint8)
        analyzer.push(Frame(number, None, ArrayPixels(image)))
