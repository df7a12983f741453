"""Reads a column of times, for tables that have no frame numbers."""

from collections.abc import Collection

import polars as pl

_STEMS = ("timestamp", "time_stamp", "time", "ts", "t", "pts_time", "datetime", "date_time")
_UNITS = {
    "s sec secs seconds": 1.0,
    "ms msec millis milliseconds": 1e-3,
    "us microseconds": 1e-6,
    "ns nanoseconds": 1e-9,
}
TIME_NAMES: dict[str, float | None] = {
    name: seconds
    for words, seconds in _UNITS.items()
    for word in words.split()
    for name in [f"{stem}_{word}" for stem in _STEMS] + [word] * (len(word) > 1)
} | dict.fromkeys(_STEMS)
"""The seconds in each column's unit; None where the name does not say."""

_EPOCH_UNITS = (1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3)
"""A Unix time since 1973 that is this large is in nanoseconds, microseconds or milliseconds."""
_ISO_DATE = r"^\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d"


def time_column(names: Collection[str]) -> str | None:
    return next((name for name in TIME_NAMES if name in names), None)


def to_seconds(cells: pl.Series, unit: float | None) -> pl.Series:
    """From numbers, ISO 8601 dates with times, or `H:MM:SS.f`. Null where a cell is none of these."""
    if cells.dtype == pl.Duration:
        return cells.dt.total_microseconds() / 1e6
    if cells.dtype == pl.Datetime:
        return cells.dt.epoch("us") / 1e6
    if not cells.dtype.is_numeric():
        cells = cells.cast(pl.String).str.replace(",", ".", literal=True)
        if cells.str.contains(_ISO_DATE).any():
            text = cells.str.replace_all("/", "-").str.replace(" ", "T").str.replace("Z$", "+00:00")
            zone = "%#z" if text.str.contains(r"[+-]\d\d(:?\d\d)?$").any() else ""
            times = text.str.to_datetime(f"%Y-%m-%dT%H:%M:%S%.f{zone}", time_unit="us", strict=False)
            return times.dt.epoch("us") / 1e6
        if cells.str.contains(":", literal=True).any():
            parts = cells.str.extract_groups(r"^(\d+):(\d\d):(\d\d\.?\d*)$").struct.unnest().cast(pl.Float64)
            return 3600 * parts["1"] + 60 * parts["2"] + parts["3"]
    numbers = cells.cast(pl.Float64, strict=False)
    if unit is None:
        usual = numbers.filter(numbers.is_finite()).quantile(0.5) or 0.0
        unit = next((unit for least, unit in _EPOCH_UNITS if usual > least), 1.0)
    return numbers * unit
