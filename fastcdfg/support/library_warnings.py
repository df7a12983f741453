"""Showing the warnings of libraries as one line that begins with `warning:`, like the product's own."""

import logging
import warnings

log = logging.getLogger("fastcdfg")


class _LevelFirst(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{'warning' if record.levelno < logging.ERROR else 'error'}: {super().format(record)}"


def label_library_warnings() -> None:
    """For the product's own processes. A program that imports it keeps Python's settings."""
    warnings.showwarning = lambda message, *_, **__: log.warning(
        "warning: %s", " ".join(str(message).split())
    )
    # This handler serves the libraries whose loggers have none.
    if logging.lastResort:
        logging.lastResort.setFormatter(_LevelFirst())
