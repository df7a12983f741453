"""Finished cells, kept in the sweep's folder so that the same command resumes."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from fastcdfg.errors import InputError
from fastcdfg.support.cache import content_key
from fastcdfg.support.modelfile import load_model, save_model
from fastcdfg.sweeps.work import Outcome, Record

log = logging.getLogger("fastcdfg")

CELLS_FOLDER = "cells"
_KIND, _VERSION = "sweep cells", 1


class Ledger:
    """The records that a sweep wants. A job's records are written in one file, whole or not at all.

    Failures are not kept, so the next run tries them again. Without a folder, nothing is.
    """

    def __init__(self, out: Path | None, wanted: Collection[str]) -> None:
        self._folder = out / CELLS_FOLDER if out else None
        self.records: dict[str, Record] = {}
        self.failures: dict[str, str] = {}
        self.seconds: Counter[str] = Counter()
        for path in sorted(self._folder.glob("[0-9a-f]*.safetensors")) if self._folder else ():
            try:
                stored = load_model(path, _KIND, _VERSION)
            except InputError:
                log.warning("warning: %s cannot be read, so its cells are computed again", path)
                continue
            self.records |= {
                key: Record(stored.arrays[key], facts)
                for key, facts in stored.metadata.items()
                if key in wanted
            }

    def add_all(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            self._add(outcome)

    def _add(self, outcome: Outcome) -> None:
        if self._folder and outcome.records:
            facts = {key: record.facts for key, record in outcome.records.items()}
            values = {key: record.values for key, record in outcome.records.items()}
            save_model(
                self._folder / f"{content_key(sorted(facts))}.safetensors", _KIND, _VERSION, facts, values
            )
        self.records |= outcome.records
        self.failures |= outcome.failures
        self.seconds.update(outcome.seconds)
