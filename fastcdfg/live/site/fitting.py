"""Fits run one at a time, each in a child process at a low priority.

The cameras then keep the core, the fit's memory is given back, and a stop never waits for it.
"""

import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fastcdfg.errors import InputError

NICENESS = 10  # A fit then gets about a tenth of a core that the cameras are filling.


class Fitter(threading.Thread):
    def __init__(self, warn: Callable[[str], None]) -> None:
        super().__init__(name="fitter", daemon=True)
        self._jobs: queue.SimpleQueue[tuple[Callable[[], None], threading.Event] | None] = queue.SimpleQueue()
        self._child: subprocess.Popen[str] | None = None
        self._warn, self.is_stopped = warn, False

    def submit(self, job: Callable[[], None]) -> threading.Event:
        """The job runs on this thread, and the result is set when it has."""
        self._jobs.put((job, done := threading.Event()))
        return done

    def run(self) -> None:
        while (entry := self._jobs.get()) and not self.is_stopped:
            try:
                entry[0]()
            except Exception as error:
                if not self.is_stopped:
                    self._warn(f"a fit could not be prepared ({type(error).__name__}: {error})")
            entry[1].set()

    def fit(self, *, in_background: bool, **task: Any) -> None:
        """Run `_fit` on this task in a child process. Its failure is an InputError here."""
        line = [sys.executable, "-P", "-m", __name__, str(NICENESS * in_background)]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            line, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True, start_new_session=True
        ) as child:
            self._child = child
            assert child.stdin is not None and child.stdout is not None
            if self.is_stopped:
                child.kill()
            with suppress(BrokenPipeError):
                print(json.dumps(task, default=os.fspath), file=child.stdin, flush=True)
            output = child.stdout.read().splitlines()
            if child.wait():
                raise InputError(output[-1] if output and child.returncode > 0 else "the fit was killed")

    def stop(self) -> None:
        self.is_stopped = True
        self._jobs.put(None)
        if self._child:
            self._child.kill()


def _fit(task: dict[str, Any]) -> None:
    import fastcdfg

    if "tracks" in task:
        fastcdfg.NaryTreeClassifier(threads=1).fit(task["tracks"], task["zones"]).save(task["out"])
    else:
        usable = _of_one_view(task["ordinary"] + task["recurring"])
        ordinary, trusted = (
            [path for path in task[role] if path in usable] for role in ("ordinary", "recurring")
        )
        runtime: dict[str, Any] = {"device": "cpu", "threads": 1}
        # A detector that is loaded keeps its settings and its excluded regions when it is fitted again.
        configured = task["configured"]
        detector = (
            fastcdfg.Detector.load(configured, **runtime) if configured else fastcdfg.Detector(**runtime)
        )
        detector.fit(ordinary or trusted, trusted=trusted if ordinary and trusted else None).save(task["out"])


def _of_one_view(paths: list[str]) -> list[str]:
    """A fit refuses a black or broken clip, and one of another view. A week of samples will have a few."""
    from fastcdfg.detector.sampling import view_of
    from fastcdfg.video import find_clips

    usable: list[str] = []
    for path in paths:
        with suppress(InputError):
            view_of(find_clips([*usable[:1], path]), None)
            usable.append(path)
    if not usable:
        raise InputError("the picture is black or blank")
    return usable


def _main() -> None:
    os.nice(int(sys.argv[1]))
    task = json.loads(sys.stdin.readline())

    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        _fit(task)
    except (InputError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main()
