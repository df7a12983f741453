"""Progress bars on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


def ignore_progress(_count: int) -> None:
    return


@contextmanager
def progress_bar(title: str, total: int, *, show: bool) -> Iterator[Advance]:
    """Yield a function that counts finished units."""
    if not show or total == 0:
        yield ignore_progress
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), refresh_per_second=4) as bars:
        task = bars.add_task(title, total=total)
        yield lambda count: bars.advance(task, count)
