"""A camera's model: learned from its stream if the config names none, and then refitted every day."""

import hashlib
import math
import threading
from collections.abc import Callable
from pathlib import Path

import av

from fastcdfg.errors import InputError
from fastcdfg.live.site.messages import site_message
from fastcdfg.live.site.packets import PacketBuffer, PacketCut
from fastcdfg.live.site.recurrence import DAY_SECONDS
from fastcdfg.live.site.reporting import CameraFrame
from fastcdfg.live.site.samples import ChosenSamples, SampleFolder
from fastcdfg.live.site.services import LEARNED_FILE, REFITTED_FILE, Services
from fastcdfg.video.remux import clip_suffix, remux

FIRST_SAMPLE_SECONDS = 20.0  # A crash loses at most this much of the first minutes.
ROUTINE_INTERVAL_SECONDS = 3600.0  # Every hour of the day has its own light and traffic.
ROUTINE_SAMPLE_SECONDS = 6.0  # A week of these has about as many frames as a fit uses.
MIN_SAMPLE_SECONDS = 1.0  # A shorter clip is over before motion can be measured in it.
MIN_REFIT_SECONDS = 120.0  # A model from less video would be worse than the one that it replaces.
MIN_FIRST_SHARE = 0.8  # of `learn_minutes`, which must really have reached the disk


class Learner:
    """`push` and `finish` run on the camera's thread. `on_model` is called on the fitter's."""

    def __init__(
        self, name: str, services: Services, packets: PacketBuffer, on_model: Callable[[Path], None]
    ) -> None:
        config, database = services.config.cameras[name], services.database
        self._name, self._services, self._packets, self._on_model = name, services, packets, on_model
        self._is_file, self._wanted_seconds = config.is_file, 60 * config.learn_minutes
        self._samples = SampleFolder.of_site(services.config, database, name)
        self._configured, self._refits = config.model, config.refit
        self.model = services.camera_folder(name) / (REFITTED_FILE if config.model else LEARNED_FILE)
        samples = self._samples.all()
        self._first_seconds = sum(sample.seconds for sample in samples if sample.role == "first")
        sampled_at = max((sample.ended for sample in samples), default=0.0)
        self._usable_after = self._adopt(config.model, sampled_at) if config.model else 0.0
        self.has_model = bool(config.model) or self.model.is_file()
        self.fitted_at: float | None = database.setting(name, "fitted_at")
        """Seconds since 1970. For a configured model, it is when the camera was first watched with it."""
        self.sampled_at = sampled_at or self.fitted_at or 0.0
        self._cut: PacketCut | None = None
        self._cut_at, self._now = 0.0, self.sampled_at
        self._fit = threading.Event()
        self._fit.set()

    def _adopt(self, configured: Path, sampled_at: float) -> float:
        """When this model entered the config. Earlier samples and refits may be of another view."""
        database = self._services.database
        with configured.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        known = database.setting(self._name, "configured_model")
        if not known or known["sha256"] != digest:
            known = {"sha256": digest, "since": sampled_at}
            self.model.unlink(missing_ok=True)
            database.write_when_possible(
                database.to_set(self._name, "configured_model", known),
                database.to_set(self._name, "fitted_at", None),
            )
        return known["since"]

    @property
    def uses_configured_model(self) -> bool:
        return bool(self._configured) and not self.model.is_file()

    @property
    def progress(self) -> float:
        """The share of the first minutes that has been seen."""
        cut = self._cut
        return min((self._first_seconds + (cut.seconds if cut else 0)) / self._wanted_seconds, 1)

    def push(self, current: CameraFrame) -> None:
        self._now = current.time
        if self.has_model and not self._refits:
            return
        if self.has_model and (self.fitted_at is None or self.fitted_at > current.time + DAY_SECONDS):
            self._restart_schedule()
        has_enough = not self.has_model and self.progress == 1
        if self._cut and (self._cut.is_complete or has_enough):
            self._save_sample()
        if not self._fit.is_set():
            return
        if has_enough:
            self._submit(self._fit_first)
        elif self.has_model and current.time - (self.fitted_at or 0) >= DAY_SECONDS:
            self._submit(self._refit)
        elif self._cut is None and not self.has_model:
            self._start_sample(current, FIRST_SAMPLE_SECONDS)
        elif self._cut is None and abs(current.time - self.sampled_at) >= ROUTINE_INTERVAL_SECONDS:
            self._start_sample(current, ROUTINE_SAMPLE_SECONDS)

    def _restart_schedule(self) -> None:
        """Count the day to the next refit from now. A clock that was set back would otherwise stop refits."""
        self.fitted_at = self.sampled_at = self._now
        database = self._services.database
        statement = database.to_set(self._name, "fitted_at", self._now)
        self._services.writer.submit(lambda: database.write_when_possible(statement))

    def finish(self) -> None:
        """Keep the sample under way. A file that ends while learning is fitted on what it had."""
        if self._cut:
            self._save_sample()
        if self._is_file and not self.has_model and self._first_seconds and not self._services.stop.is_set():
            self._wanted_seconds = self._first_seconds
            self._submit(self._fit_first)

    def forget(self) -> None:
        """Start again, as a camera that was turned or replaced must. It runs on the fitter's thread."""
        self._services.writer.flush()
        self.model.unlink(missing_ok=True)
        for sample in self._samples.all():
            self._samples.delete(sample)
        self._first_seconds, self.has_model = 0.0, False

    def unlearn_confirmed(self) -> None:
        """Refit now if the model was fitted on something that the operator has since called real."""

        def check() -> None:
            chosen = self._samples.training_set(self._now, self._usable_after)
            barred = {each.path for each in self._samples.all()} - {each.path for each in chosen.samples}
            fitted_on = self._services.database.setting(self._name, "fitted_on") or ()
            if self.model.is_file() and barred & set(fitted_on):
                self._refit()

        self._services.fitter.submit(check)

    def _start_sample(self, current: CameraFrame, seconds: float) -> None:
        self._cut = self._packets.cut(math.inf, current.seconds + seconds, to_key_frame=not self.has_model)
        self._cut_at = current.time - current.seconds

    def _save_sample(self) -> None:
        cut, self._cut = self._cut, None
        assert cut is not None
        cut.is_complete = True
        role = "routine" if self.has_model else "first"
        seconds, writer = cut.seconds, self._services.writer
        if role == "first":
            self._first_seconds += seconds
        if seconds < MIN_SAMPLE_SECONDS or writer.is_behind:
            return
        started = self._cut_at + cut.packets[0].seconds
        self.sampled_at = ended = started + seconds

        def write() -> None:
            try:
                content = remux(cut.packets)
                self._samples.add(role, started, ended, seconds, clip_suffix(cut.packets), content)
            except (OSError, ValueError, av.FFmpegError) as error:
                cause = getattr(error, "strerror", None) or error
                writer.warn(self._name, f"a training sample is lost ({cause})")

        writer.submit(write)
        writer.submit(writer.evidence.trim)

    def _submit(self, job: Callable[[], None]) -> None:
        self._fit = self._services.fitter.submit(job)
        # A file can wait, and then has all its later frames scored.
        while self._is_file and not self._fit.wait(0.1) and not self._services.stop.is_set():
            pass

    def _fit_first(self) -> None:
        self._services.writer.flush()
        samples = [each for each in self._samples.all() if (self._services.config.data / each.path).is_file()]
        stored = sum(sample.seconds for sample in samples)
        if stored < MIN_FIRST_SHARE * self._wanted_seconds:
            self._first_seconds = stored
            return
        is_fitted = self._fit_on(ChosenSamples([each for each in samples if each.role == "first"], []))
        if is_fitted:
            self._samples.prune(self._now)
        elif not self._services.fitter.is_stopped:
            self.forget()

    def _refit(self) -> None:
        self.fitted_at = self._now  # A refit that fails is tried again tomorrow.
        self._services.writer.flush()
        chosen = self._samples.training_set(self._now, self._usable_after)
        self._services.writer.submit(self._services.writer.evidence.trim)
        seconds = sum(sample.seconds for sample in chosen.samples)
        if self.uses_configured_model and not chosen.recurring:
            return  # It was fitted on chosen footage, and stays until it keeps reporting something ordinary.
        if seconds < MIN_FIRST_SHARE * min(self._wanted_seconds, MIN_REFIT_SECONDS):
            text = "too few samples are kept for a refit, so the last model stays; raise keep_gb if it lasts"
            self._services.writer.warn(self._name, text)
        elif self._fit_on(chosen):
            counts = {"samples": len(chosen.samples), "recurring": len(chosen.recurring)}
            self._services.writer.send(
                site_message("refitted", self._name, "The model was refitted", **counts)
            )

    def _fit_on(self, chosen: ChosenSamples) -> bool:
        services, now = self._services, self._now
        try:
            services.fitter.fit(
                in_background=not self._is_file,
                ordinary=[services.config.data / sample.path for sample in chosen.ordinary],
                recurring=[services.config.data / sample.path for sample in chosen.recurring],
                configured=self._configured,
                out=self.model,
            )
            self._on_model(self.model)
        except (InputError, OSError) as error:
            if not services.fitter.is_stopped:
                sequel = "the last model stays" if self.has_model else "learning starts again"
                services.writer.warn(self._name, f"no model could be fitted ({error}); {sequel}")
            return False
        self.has_model, self.fitted_at = True, now
        services.database.write_when_possible(
            services.database.to_set(self._name, "fitted_at", now),
            services.database.to_set(self._name, "fitted_on", [sample.path for sample in chosen.samples]),
        )
        return True
