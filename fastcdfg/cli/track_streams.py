"""Opens what `tracks watch` follows. Whatever must be closed afterwards goes on the caller's `stack`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

from fastcdfg.support.runtime import Runtime
from fastcdfg.tracks.classifier import NaryTreeClassifier
from fastcdfg.tracks.messages import Message
from fastcdfg.tracks.reading import is_export

_GRACE_SECONDS = 2.0  # to write the last verdicts, after being told to stop


def camera_verdicts(
    stack: ExitStack,
    classifier: NaryTreeClassifier,
    source: str,
    objects: str,
    force_fps: float | None,
    certificate: Path | None,
    options: dict[str, Any],
) -> Iterator[list[Message]]:
    # These load OpenCV and PyAV, which a table does not need.
    from fastcdfg.cli.service import until_signalled
    from fastcdfg.tracks.objects.feed import StreamFeed
    from fastcdfg.tracks.objects.following import ObjectTracker
    from fastcdfg.tracks.objects.watching import watch_verdicts
    from fastcdfg.video.camera import Camera

    runtime, stop = Runtime(threads=classifier.threads), stack.enter_context(until_signalled(_GRACE_SECONDS))
    stack.enter_context(runtime.limited())
    camera = Camera(source, stop, fps=classifier.fps, force_fps=force_fps, certificate=certificate)
    feed = StreamFeed(classifier, camera=camera.name, **options)
    return watch_verdicts(camera, ObjectTracker(objects, name=camera.name, runtime=runtime), feed)


def table_verdicts(
    stack: ExitStack, classifier: NaryTreeClassifier, source: str, options: dict[str, Any]
) -> Iterator[list[Message]]:
    stream = classifier.stream(**options)
    if source != "-" and is_export(source):
        return stream.replay(source)
    path = Path(source)
    rows = sys.stdin.buffer if source == "-" else stack.enter_context(path.open("rb"))
    _widen_pipe(rows)
    return stream.follow(rows, "standard input" if source == "-" else source)


def _widen_pipe(rows: BinaryIO) -> None:
    """Rows that pile up in a pipe are taken in one batch, and its usual 64 kB make for slow, small ones."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(rows, fcntl.F_SETPIPE_SZ, 1 << 20)
