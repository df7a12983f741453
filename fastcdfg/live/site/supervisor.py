"""Starts a site's parts, keeps them going, and stops them."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import filelock

from fastcdfg.errors import InputError
from fastcdfg.live.site.camera import SiteCamera
from fastcdfg.live.site.config import SiteConfig, read_config
from fastcdfg.live.site.database import SiteDatabase
from fastcdfg.live.site.fair_semaphore import FairSemaphore
from fastcdfg.live.site.fitting import Fitter
from fastcdfg.live.site.health import camera_counts, site_health
from fastcdfg.live.site.messages import Message, site_message
from fastcdfg.live.site.outbox import Outbox
from fastcdfg.live.site.samples import SampleFolder, sampled_cameras
from fastcdfg.live.site.services import Services
from fastcdfg.live.site.sinks.delivery import Delivery, Sink
from fastcdfg.live.site.sinks.local import FunctionSink, StandardOutputSink
from fastcdfg.live.site.sinks.webhook import webhook_sinks
from fastcdfg.live.site.store import MARKS, EventStore, StoredEvent
from fastcdfg.live.site.writer import SiteWriter
from fastcdfg.support.checks import choice
from fastcdfg.support.files import StrPath
from fastcdfg.support.runtime import Runtime
from fastcdfg.video.camera import Camera

log = logging.getLogger("fastcdfg")

STOP_SECONDS = 1.5  # for each of the cameras, the disk and the sinks; systemd and Docker allow 10 or more
GIVE_UP_SECONDS = 30.0
"""After the last file, a sink may fail for this long before its messages are left to the next run."""
CONNECT_INTERVAL_SECONDS = 0.25
"""Between cameras that share a core. Connecting costs about 20 frames' work, so all at once drop frames."""
_POLL_SECONDS = 0.1


def watch_site(
    config: StrPath | Mapping[str, Any],
    *,
    on_message: Callable[[Message], object] | None = None,
    stop: threading.Event | None = None,
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    weights: StrPath | None = None,
) -> dict[str, Any]:
    """Run a site until `stop` is set or, if it has only files and no page, until they end.

    `config` is the TOML file, or its tables as a mapping. Each message goes to `on_message`, on a thread of
    its own, or else to standard output as a JSON line. The result is the last state, as `/healthz` gives it.
    """
    local = FunctionSink(on_message) if on_message else StandardOutputSink()
    return Site(read_config(config), [local], Runtime(device, precision, threads, weights), stop).run()


class Site:
    """Making one opens and checks everything that the config names. `run` then starts it."""

    def __init__(
        self,
        config: SiteConfig,
        sinks: Sequence[Sink],
        runtime: Runtime | None = None,
        stop: threading.Event | None = None,
        open_source: Callable[..., Camera] = Camera,
    ) -> None:
        self.config, self.started, self._stop = config, time.monotonic(), stop or threading.Event()
        runtime, sinks = runtime or Runtime(), [*sinks, *webhook_sinks(config.webhooks)]
        if config.mqtt:
            from fastcdfg.live.site.sinks.mqtt import MqttSink

            sinks.append(MqttSink(config.mqtt, config.cameras, config.data))
        with ExitStack() as stack:
            stack.callback(self._lock_folder().release)
            database = SiteDatabase(config.data / "events.sqlite")
            stack.callback(database.close)
            self._outbox = Outbox(database, [sink.name for sink in sinks])
            self.deliveries = [Delivery(sink, self._outbox) for sink in sinks]
            writer = SiteWriter(config, database, self._outbox)
            fitter, cores = Fitter(lambda text: writer.warn(None, text)), FairSemaphore(runtime.thread_count)
            events = EventStore(database)
            self.services = Services(
                config, runtime, database, events, writer, fitter, cores, threading.Event()
            )
            interval = CONNECT_INTERVAL_SECONDS / runtime.thread_count
            self.cameras = [
                SiteCamera(name, self.services, open_source, start_delay=place * interval)
                for place, name in enumerate(config.cameras)
            ]
            self._prune_samples()
            self.server = None
            if config.web:
                from fastcdfg.live.site.web.server import PageServer

                self.server = PageServer(self, config.web)
            self._resources = stack.pop_all()

    def _lock_folder(self) -> filelock.BaseFileLock:
        lock = filelock.FileLock(self.config.data / "lock", thread_local=False)
        try:
            self.config.data.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"data: another fastcdfg is using {self.config.data}") from None
        except OSError as error:
            raise InputError(f"data: {self.config.data} cannot be written to ({error.strerror})") from None
        return lock

    def _prune_samples(self) -> None:
        """A camera that has left the config keeps its share of samples, in case it returns, but no more."""
        learning = {camera.name for camera in self.cameras if camera.learner}
        for name in sampled_cameras(self.services.database) - learning:
            SampleFolder.of_site(self.config, self.services.database, name).prune(time.time())

    def mark(self, event: StoredEvent, mark: str | None) -> None:
        """Call an event `false` or `real`, or undo that with None."""
        camera = next((camera for camera in self.cameras if camera.name == event.camera), None)
        mark = None if mark is None else choice("mark", mark, MARKS)
        self.services.events.mark(event.id, mark, camera.reporter.progress_of(event.id) if camera else None)
        if camera:
            camera.reporter.load_marks()
            if camera.learner and mark == "real":
                camera.learner.unlearn_confirmed()
            if (watcher := camera.zones.watcher) and event.message.get("track") is not None:
                watcher.review()

    def run(self) -> dict[str, Any]:
        services, self.started = self.services, time.monotonic()
        # The cameras are what runs in parallel, so a library's own threads would only get in their way.
        with self._resources, Runtime(threads=1).limited():
            services.writer.end_unfinished_events()
            if services.database.is_in_memory:
                services.writer.warn(None, "the disk is full, so no event is stored until the next start")
            for thread in (services.writer, services.fitter, *self.deliveries, *self.cameras):
                thread.start()
            if self.server:
                self.server.start()
                log.info("The operator's page is at %s", self.server.address)
            try:
                self._supervise()
            finally:
                self._shut_down()
            return site_health(self)

    def _supervise(self) -> None:
        next_beat = time.monotonic() + min(self.config.heartbeat_seconds, 5)
        while not self._stop.wait(_POLL_SECONDS):
            if not self.server and not any(camera.is_alive() for camera in self.cameras):
                return
            if time.monotonic() >= next_beat:
                next_beat = time.monotonic() + self.config.heartbeat_seconds
                health = site_health(self)
                self._outbox.beat(
                    site_message("heartbeat", None, f"The site is {health['status']}", **health)
                )
                self.services.writer.submit(self._forget_oldest)

    def _forget_oldest(self) -> None:
        self.services.events.forget_oldest()
        for sink in self._outbox.forget_oldest():
            self.services.writer.warn(None, f"{sink} has too many messages waiting, so its oldest are lost")

    def _shut_down(self) -> None:
        services, has_ended = self.services, not any(camera.is_alive() for camera in self.cameras)
        services.stop.set()
        services.fitter.stop()
        if self.server:
            self.server.stop()

        def wait_until(is_done: Callable[[], bool]) -> None:
            """Files that have ended are delivered at the receivers' pace, and a stop is not kept waiting."""
            while has_ended and not is_done() and not self._stop.wait(0.01):
                pass
            deadline = time.monotonic() + STOP_SECONDS
            while not is_done() and time.monotonic() < deadline:
                time.sleep(0.01)

        def is_settled(delivery: Delivery) -> bool:
            since = delivery.failing_since
            return not delivery.backlog or (since is not None and time.monotonic() - since > GIVE_UP_SECONDS)

        wait_until(lambda: not any(camera.is_alive() for camera in self.cameras))
        for camera in self.cameras:
            services.writer.send(site_message("summary", camera.name, "Stopped", **camera_counts(camera)))
        services.writer.finish()
        wait_until(lambda: not services.writer.is_alive())
        wait_until(lambda: all(map(is_settled, self.deliveries)))
        for delivery in self.deliveries:
            delivery.stop()
            if delivery.backlog:
                log.warning(
                    "warning: %s: %d messages wait for the next start", delivery.name, delivery.backlog
                )
