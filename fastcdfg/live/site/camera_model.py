"""Which detector a camera watches with: the config's, a stored one, or one that was just fitted."""

import time
from collections import deque
from pathlib import Path

from fastcdfg.detector.analyzer import DetectorAnalyzer
from fastcdfg.detector.detector import Detector
from fastcdfg.errors import InputError, NewerFormatError
from fastcdfg.live.site.config import naming_key
from fastcdfg.live.site.learning import Learner
from fastcdfg.live.site.packets import PacketBuffer
from fastcdfg.live.site.services import Services
from fastcdfg.live.warm_up import warm_up
from fastcdfg.video.camera import Camera

MAX_SWAP_DELAY_SECONDS = 600.0  # A new model waits this long for the events under way to end.


class CameraModel:
    def __init__(self, name: str, services: Services, source: Camera, packets: PacketBuffer) -> None:
        self._services, self._source, self._config = services, source, services.config.cameras[name]
        self.analyzer: DetectorAnalyzer | None = None
        self.learner: Learner | None = None
        self.configured_rate = 0.0  # the false-alarm rate, unless the operator sets another
        # The fitter's thread puts the next analyzer here, or None to go back to learning.
        self._next: deque[tuple[DetectorAnalyzer | None, float]] = deque(maxlen=1)
        if path := self._config.model:
            with naming_key("cameras", name, "model"):
                detector, self.analyzer = self._open(path)
            # Samples cannot bring back an SVM's source camera, and a refit could overwrite a site's own file.
            is_sites_own = path.resolve().is_relative_to((services.config.data / "cameras").resolve())
            if detector.model_.recipe.settings or is_sites_own or not self._config.refit:
                return
        self.learner = learner = Learner(name, services, packets, self.offer)
        if learner.model.is_file():
            try:
                self.analyzer = self._open(learner.model)[1]
            except NewerFormatError:
                raise
            except InputError as error:
                services.writer.warn(name, f"the learned model is fitted again ({error})")
                learner.model.unlink()
                learner.has_model = bool(path)

    def offer(self, path: Path | None) -> None:
        """Name the next model, or None for none. Any thread may call it."""
        self._next.append((self._open(path)[1] if path else None, time.monotonic()))

    def is_swap_due(self, *, has_open_events: bool) -> bool:
        """A swap ends the open events, so a live camera puts it off while it has any."""
        if not self._next:
            return False
        analyzer, offered_at = self._next[0]
        may_wait = analyzer is not None and has_open_events and not self._config.is_file
        return not may_wait or time.monotonic() - offered_at > MAX_SWAP_DELAY_SECONDS

    def swap(self) -> None:
        self.analyzer = self._next.pop()[0]

    def _open(self, path: Path) -> tuple[Detector, DetectorAnalyzer]:
        detector = Detector.load(path, **vars(self._services.runtime))
        warm_up(detector)
        rate, still = self._config.false_alarm_rate, self._config.still
        analyzer = detector.analyzer(
            fps=self._source.fps, false_alarm_rate=rate, still=still, name="the stream"
        )
        self.configured_rate = analyzer.false_alarm_rate
        return detector, analyzer
