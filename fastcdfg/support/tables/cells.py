"""From a table's rows of text to typed columns."""

import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.support.tables.layout import Layout

LINE = "#line"
"""The column that holds each row's line in the file. No header cell is normalized to this name."""

FORMULA = r"'*[=+\-@\t\r]"
"""How the text starts that is written with a leading apostrophe."""

_SURPLUS = "#surplus"
_DTYPES = {str: pl.String, float: pl.Float64, int: pl.Int64}
NO_VALUE = ["na", "n/a", "#n/a", "nan", "null", "none", "-"]
_GROUPED = r"^[+-]?[1-9]\d{0,2}([.,]\d{3})+$"


class CellParser:
    """Gives the columns in `kinds` (str, float or int) and `LINE`, for one table's blocks in order.

    Empty rows are skipped. An empty cell, NaN or infinity is null in the columns of `may_be_empty`,
    and an error in the others.
    """

    def __init__(self, layout: Layout, kinds: Mapping[str, type], *, may_be_empty: Collection[str]) -> None:
        layout.require(kinds)
        self._layout, self._kinds, self._may_be_empty = layout, kinds, may_be_empty
        labels = [name if name in kinds else f"#{place}" for place, name in enumerate(layout.names)]
        # One column more than the header has, so that an overlong row is seen and not cut short.
        self._header = (layout.separator.join([*labels, _SURPLUS]) + "\n").encode()
        self._line = layout.body_line
        self._whole_floats: set[str] = set()  # the int columns that earlier blocks wrote as 12.0
        self._usual_mark, self._other_mark = (",", ".") if layout.separator == ";" else (".", ",")
        self._has_usual_mark = self._other_mark_is_decimal = False
        self._ambiguity: InputError | None = None  # of the first cell with the other mark

    def parse_all(self, blocks: Iterable[bytes]) -> Iterator[pl.DataFrame]:
        """For a file, where a later row may show what an earlier one's 1,234 means."""
        yield from map(self._parse, blocks)
        self._require_known_mark()

    def parse_now(self, block: bytes) -> pl.DataFrame:
        """For a stream, whose rows cannot wait for that."""
        table = self._parse(block)
        self._require_known_mark()
        return table

    def _parse(self, block: bytes) -> pl.DataFrame:
        if self._layout.separator == " " and (b"  " in block or b"\n " in block or block.startswith(b" ")):
            block = re.sub(rb"(?m)^ +|(?<= ) +", b"", block)
        table = self._parse_clean(block)
        if table is None:
            table = self._parse_untidy(block)
        for name, kind in self._kinds.items():
            cells = table[name]
            if kind is str and b"'" in block:
                table = table.with_columns(cells.str.replace(f"^'({FORMULA})", "${1}"))
            elif kind is float and not (finite := cells.is_finite()).all():
                table = table.with_columns(cells.set(~finite, None))
            if name not in self._may_be_empty and table[name].has_nulls():
                cause = "is empty" if kind is str else "is empty or not a finite number"
                self._refuse(table, pl.col(name).is_null(), name, cause)
        # The type of a row index differs between builds of Polars.
        return table[[*self._kinds, LINE]].cast({LINE: pl.Int64})

    def _parse_clean(self, block: bytes) -> pl.DataFrame | None:
        """What a program wrote is typed as it is read. None if any cell needs a closer look."""
        kinds, separator = self._kinds, self._layout.separator
        mark = self._other_mark if self._other_mark_is_decimal else self._usual_mark
        # With decimal commas, Polars takes points as well.
        if mark == "," and (separator == "," or b"." in block):
            return None
        dtypes = {name: _DTYPES[kind] for name, kind in kinds.items()}
        try:
            table = pl.read_csv(
                self._header + block,
                separator=separator,
                decimal_comma=mark == ",",
                columns=[*kinds, _SURPLUS],
                infer_schema=False,
                schema_overrides=dtypes | dict.fromkeys(self._whole_floats, pl.Float64),
            )
        except pl.exceptions.PolarsError:
            return None
        if table[_SURPLUS].null_count() < table.height:
            return None
        # A quotation mark that is left open, even in a column that is not read, swallows rows.
        if b'"' in block and (block.count(b'"') % 2 or table.height != _count_lines(block)):
            return None
        for name in self._whole_floats:
            if not _is_whole(table[name]).all():
                return None
            table = table.cast({name: pl.Int64})
        self._has_usual_mark |= mark == self._usual_mark and mark.encode() in block
        table, self._line = table.with_row_index(LINE, self._line), self._line + table.height
        may_be_padded = any(byte in block for byte in b' \t\r"') or not block.isascii()
        return self._without_empty_rows(table, [n for n in kinds if may_be_padded and kinds[n] is str])

    def _parse_untidy(self, block: bytes) -> pl.DataFrame:
        source, separator = self._layout.source, self._layout.separator
        try:
            table = pl.read_csv(
                self._header + block, separator=separator, infer_schema=False, truncate_ragged_lines=True
            )
        except pl.exceptions.PolarsError as error:
            if "utf-8" in str(error).lower():
                raise InputError(f"{source}: not UTF-8 text; save it as CSV UTF-8") from error
            lines = enumerate(io.BytesIO(block), self._line)
            place = next((f", line {number}" for number, line in lines if line.count(b'"') % 2), "")
            raise InputError(f"{source}{place}: a quotation mark is stray or never closed") from error
        line = pl.int_range(self._line, self._line + pl.len(), dtype=pl.UInt32)
        if b'"' in block:
            breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
            line = line + breaks.cum_sum() - breaks
        self._line += _count_lines(block)
        table = self._without_empty_rows(table.with_columns(line.alias(LINE)), table.columns)
        if (overlong := table.filter(pl.col(_SURPLUS).is_not_null())).height:
            raise InputError(
                f"{source}, line {overlong[LINE][0]}: more cells than the {len(self._layout.names)} columns; "
                f"quote any value that holds {separator!r}"
            )
        numeric = [name for name, kind in self._kinds.items() if kind is not str]
        for name in numeric:
            self._note_decimal_marks(table, name)
        return table.with_columns(self._numbers(table, name) for name in numeric)

    def _without_empty_rows(self, table: pl.DataFrame, padded: Collection[str]) -> pl.DataFrame:
        """Trim the `padded` cells, make the blank ones null, and drop the rows that hold nothing."""
        if padded:
            table = table.with_columns(pl.col(name).str.strip_chars().replace("", None) for name in padded)
        if all(table[name].has_nulls() for name in self._kinds):
            table = table.filter(pl.any_horizontal(pl.col(*self._kinds, _SURPLUS).is_not_null()))
        return table

    def _note_decimal_marks(self, table: pl.DataFrame, name: str) -> None:
        cells = table[name]
        self._has_usual_mark = (
            self._has_usual_mark or cells.str.contains(self._usual_mark, literal=True).any()
        )
        if (
            not self._other_mark_is_decimal
            and (marked := cells.str.contains(rf"\d[{self._other_mark}]\d")).any()
        ):
            cause = "is ambiguous: use one decimal mark and no thousands separator"
            self._ambiguity = self._ambiguity or self._error(table.filter(marked), name, cause)
            self._other_mark_is_decimal = not cells.filter(marked).str.contains(_GROUPED).all()

    def _require_known_mark(self) -> None:
        """Refuse a table in which 1,234 or 1.234 could be read in two ways."""
        if self._ambiguity and (self._has_usual_mark or not self._other_mark_is_decimal):
            raise self._ambiguity

    def _numbers(self, table: pl.DataFrame, name: str) -> pl.Series:
        cells, kind = table[name], self._kinds[name]
        values = cells.cast(_DTYPES[kind], strict=False)
        if values.null_count() == cells.null_count():
            return values
        values = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if values.null_count() > cells.null_count():
            values = cells.str.replace_many([",", "−"], [".", "-"]).cast(pl.Float64, strict=False)
            unread = values.is_null() & ~cells.str.to_lowercase().is_in(NO_VALUE)
            self._refuse(table, unread, name, "is not a number")
        if kind is float:
            return values
        if self._layout.separator == ",":
            self._whole_floats.add(name)
        else:
            self._refuse(table, cells.str.contains(_GROUPED), name, "is ambiguous: drop the separator")
        values = values.fill_nan(None)
        self._refuse(table, ~_is_whole(values), name, "is not a whole number")
        return values.cast(pl.Int64)

    def _refuse(self, table: pl.DataFrame, bad: pl.Expr | pl.Series, name: str, cause: str) -> None:
        if (rows := table.filter(bad)).height:
            raise self._error(rows, name, cause)

    def _error(self, rows: pl.DataFrame, name: str, cause: str) -> InputError:
        cell = rows[name][0]
        shown = "" if cell is None else f" {str(cell)[:40]!r}"
        return InputError(f"{self._layout.source}, line {rows[LINE][0]}: {name}{shown} {cause}")


def _is_whole(values: pl.Series) -> pl.Series:
    return (values == values.floor()) & (values.abs() < 2**53)


def _count_lines(block: bytes) -> int:
    return block.count(b"\n") + (block[-1:] not in b"\n")
