"""What all the cameras of a site share."""

import threading
from dataclasses import dataclass
from pathlib import Path

from fastcdfg.live.site.config import SiteConfig, camera_key
from fastcdfg.live.site.database import SiteDatabase
from fastcdfg.live.site.fair_semaphore import FairSemaphore
from fastcdfg.live.site.fitting import Fitter
from fastcdfg.live.site.store import EventStore
from fastcdfg.live.site.writer import SiteWriter
from fastcdfg.support.runtime import Runtime

# In a camera's folder. A refitted model is one that follows on from a model in the config.
LEARNED_FILE, REFITTED_FILE, TREE_FILE = "learned.model", "refitted.model", "tree.model"


@dataclass(frozen=True)
class Services:
    config: SiteConfig
    runtime: Runtime
    database: SiteDatabase
    events: EventStore
    writer: SiteWriter
    fitter: Fitter
    cores: FairSemaphore
    stop: threading.Event

    def camera_folder(self, name: str) -> Path:
        return self.config.data / "cameras" / camera_key(name)
