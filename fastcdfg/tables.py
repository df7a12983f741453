"""The one reader and writer of delimited text: labels, results and tracks.

`read_table` serves a file whose columns are known. `find_layout` and `Layout.parse` are its two
halves, for callers that choose columns after seeing the header, or that read a stream.
"""

import csv
import io
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.files import StrPath, atomic_path

MAX_TABLE_BYTES = 4 << 30
MAX_COLUMNS = 2_000
HEADER_SEARCH_LINES = 50
HEADER_SEARCH_BYTES = 1 << 18

LINE = "#line"
"""The column that holds each row's line in the file. No header cell is normalized to this name."""

_SURPLUS = "#surplus"
_SEPARATORS = ",;\t|"
_DTYPES = {str: pl.String, float: pl.Float64, int: pl.Int64}
_NO_VALUE = ["na", "n/a", "#n/a", "nan", "null", "none", "-"]
_GROUPED = r"^[+-]?[1-9]\d{0,2}([.,]\d{3})+$"
_FORMULA = r"'*[=+\-@\t\r]"
_PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def column_name(cell: str) -> str:
    """A header cell's canonical form: ` SVM kernel` and `svm-kernel` are both `svm_kernel`."""
    return re.sub(r"\W+", "_", cell.casefold()).strip("_")


@dataclass(frozen=True)
class Layout:
    """How a table is written. `names` are canonical; they are empty strings if there is no header."""

    source: str
    separator: str
    names: tuple[str, ...]
    body_offset: int
    body_line: int

    def parse(
        self,
        body: bytes | memoryview,
        kinds: Mapping[str, type],
        *,
        may_be_empty: Collection[str] = (),
        first_line: int | None = None,
    ) -> pl.DataFrame:
        """The columns in `kinds` (str, float or int) and `LINE`, from the rows below the header.

        Empty rows are skipped. An empty cell, NaN or infinity is null in the columns of
        `may_be_empty`, and an error in the others.
        """
        self._require(kinds)
        labels = [name if name in kinds else f"#{place}" for place, name in enumerate(self.names)]
        # One column more than the header has, so that an overlong row is seen and not cut short.
        text = b"".join([self.separator.join([*labels, _SURPLUS]).encode(), b"\n", body])
        first_line = self.body_line if first_line is None else first_line
        table = self._parse_clean(text, kinds, first_line)
        if table is None:
            table = self._parse_untidy(text, kinds, first_line)
        table = table.with_columns(
            *(_restored(table[name]) for name, kind in kinds.items() if kind is str),
            *(pl.when(pl.col(n).is_finite()).then(pl.col(n)) for n, kind in kinds.items() if kind is float),
        )
        for name, kind in kinds.items():
            if name not in may_be_empty and table[name].has_nulls():
                cause = "is empty" if kind is str else "is empty or not a finite number"
                self._refuse(table, pl.col(name).is_null(), name, cause)
        return table.select(*kinds, LINE)

    def _require(self, wanted: Collection[str]) -> None:
        if missing := [name for name in wanted if name not in self.names]:
            found = ", ".join(filter(None, self.names))[:200] or "no header"
            raise InputError(f"{self.source}: add a column named {', '.join(missing)} (found {found})")
        if twice := [name for name in wanted if self.names.count(name) > 1]:
            raise InputError(f"{self.source}, line {self.body_line - 1}: two columns are named {twice[0]}")

    def _parse_clean(self, text: bytes, kinds: Mapping[str, type], first_line: int) -> pl.DataFrame | None:
        """What a program wrote is typed as it is read. None if any cell needs a closer look."""
        if self.separator == ";" or b'"' in text:
            return None
        try:
            table = pl.read_csv(
                text,
                separator=self.separator,
                columns=[*kinds, _SURPLUS],
                infer_schema=False,
                schema_overrides={name: _DTYPES[kind] for name, kind in kinds.items()},
            )
        except pl.exceptions.PolarsError:
            return None
        if table[_SURPLUS].null_count() < table.height:
            return None
        return _without_empty_rows(table.with_row_index(LINE, first_line), kinds)

    def _parse_untidy(self, text: bytes, kinds: Mapping[str, type], first_line: int) -> pl.DataFrame:
        try:
            table = pl.read_csv(
                text, separator=self.separator, infer_schema=False, truncate_ragged_lines=True
            )
        except pl.exceptions.PolarsError as error:
            if "utf-8" in str(error).lower():
                raise InputError(f"{self.source}: not UTF-8 text; save it as CSV UTF-8") from error
            lines = enumerate(io.BytesIO(text), first_line - 1)
            place = next((f", line {number}" for number, line in lines if line.count(b'"') % 2), "")
            raise InputError(f"{self.source}{place}: a quotation mark is stray or never closed") from error
        line = pl.int_range(first_line, first_line + pl.len(), dtype=pl.UInt32)
        if b'"' in text:
            breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
            line = line + breaks.cum_sum() - breaks
        table = _without_empty_rows(table.with_columns(line.alias(LINE)), kinds, padded=table.columns)
        if (overlong := table.filter(pl.col(_SURPLUS).is_not_null())).height:
            raise InputError(
                f"{self.source}, line {overlong[LINE][0]}: more cells than the {len(self.names)} columns; "
                f"quote any value that holds {self.separator!r}"
            )
        numeric = [name for name, kind in kinds.items() if kind is not str]
        self._check_decimal_marks(table, numeric)
        return table.with_columns(self._numbers(table, name, kinds[name]) for name in numeric)

    def _check_decimal_marks(self, table: pl.DataFrame, numeric: list[str]) -> None:
        """Refuse a table in which 1,234 or 1.234 could be read in two ways."""
        usual, other = (",", ".") if self.separator == ";" else (".", ",")
        marked = {name: pl.col(name).str.contains(rf"\d[{other}]\d") for name in numeric}
        marked = {name: test for name, test in marked.items() if table.select(test.any()).item()}
        if not marked:
            return
        mixed = any(table[name].str.contains(usual, literal=True).any() for name in numeric)
        decimal = pl.any_horizontal(
            test & ~pl.col(name).str.contains(_GROUPED) for name, test in marked.items()
        )
        if mixed or not table.select(decimal.any()).item():
            name, test = next(iter(marked.items()))
            self._refuse(table, test, name, "is ambiguous: use one decimal mark and no thousands separator")

    def _numbers(self, table: pl.DataFrame, name: str, kind: type) -> pl.Series:
        cells = table[name]
        values = cells.cast(_DTYPES[kind], strict=False)
        if values.null_count() == cells.null_count():
            return values
        values = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if values.null_count() > cells.null_count():
            values = cells.str.replace_many([",", "−"], [".", "-"]).cast(pl.Float64, strict=False)
            unread = values.is_null() & ~cells.str.to_lowercase().is_in(_NO_VALUE)
            self._refuse(table, unread, name, "is not a number")
        if kind is float:
            return values
        if self.separator != ",":
            self._refuse(table, cells.str.contains(_GROUPED), name, "is ambiguous: drop the separator")
        values = values.fill_nan(None)
        self._refuse(
            table, (values != values.floor()) | (values.abs() > 2**53), name, "is not a whole number"
        )
        return values.cast(pl.Int64)

    def _refuse(self, table: pl.DataFrame, bad: pl.Expr | pl.Series, name: str, cause: str) -> None:
        if (rows := table.filter(bad)).height:
            cell = rows[name][0]
            shown = "" if cell is None else f" {str(cell)[:40]!r}"
            raise InputError(f"{self.source}, line {rows[LINE][0]}: {name}{shown} {cause}")


def _without_empty_rows(
    table: pl.DataFrame, kinds: Mapping[str, type], padded: Collection[str] | None = None
) -> pl.DataFrame:
    """Trim the text cells, make the blank ones null, and drop the rows that hold nothing."""
    padded = [name for name, kind in kinds.items() if kind is str] if padded is None else padded
    trimmed = [pl.col(name).str.strip_chars() for name in padded]
    table = table.with_columns(pl.when(cell != "").then(cell) for cell in trimmed)
    if all(table[name].has_nulls() for name in kinds):
        table = table.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null()))
    return table


def _is_number(cell: str) -> bool:
    return re.match(_PLAIN_NUMBER, cell.strip().replace(",", ".")) is not None


def find_layout(source: str, head: bytes, known: Collection[str]) -> Layout | None:
    """Find the header among the first lines: the line that holds most of the `known` names.

    A table that opens with a row of numbers has no header. None if there is neither.
    """
    best, most, offset = None, 0, 0
    lines = head[:HEADER_SEARCH_BYTES].splitlines(keepends=True)[:HEADER_SEARCH_LINES]
    for number, raw in enumerate(lines, 1):
        try:
            line = raw.decode("utf-8-sig").rstrip("\r\n")
            splits = [(s, next(csv.reader([line], delimiter=s, skipinitialspace=True))) for s in _SEPARATORS]
        except (UnicodeDecodeError, csv.Error) as error:
            if best:
                break
            raise InputError(
                f"{source}, line {number}: not a table in UTF-8; save it as CSV UTF-8"
            ) from error
        for separator, cells in splits:
            if len(cells) > MAX_COLUMNS:
                raise InputError(f"{source}, line {number}: more than {MAX_COLUMNS:,} columns")
            names = tuple(map(column_name, cells))
            if (count := sum(name in known for name in names)) > most:
                best, most = Layout(source, separator, names, offset + len(raw), number + 1), count
            # Mostly numbers is enough, so that a first row with a bad cell is not taken for a title.
            if sum(map(_is_number, cells)) > max(2, sum(bool(cell.strip()) for cell in cells) / 2):
                start = offset + len(raw) - len(raw.removeprefix(b"\xef\xbb\xbf"))
                return best or Layout(source, separator, ("",) * len(cells), start, number)
        offset += len(raw)
    return best


def open_table(path: StrPath, known: Collection[str], expected: str) -> tuple[Layout, memoryview]:
    """A file's layout and the bytes below its header. `expected` describes the header, for errors."""
    if Path(path).stat().st_size > MAX_TABLE_BYTES:
        raise InputError(
            f"{path}: larger than the limit of {MAX_TABLE_BYTES >> 30} GiB for a table; split it"
        )
    content = Path(path).read_bytes()
    if b"\n" not in content:
        content = content.replace(b"\r", b"\n")
    layout = find_layout(str(path), content, known)
    if layout is None:
        problem = "no header row found" if content.strip() else "the file is empty"
        raise InputError(f"{path}: {problem}; expected the columns {expected}")
    return layout, memoryview(content)[layout.body_offset :]


def read_table(
    path: StrPath,
    kinds: Mapping[str, type],
    *,
    optional: Collection[str] = (),
    may_be_empty: Collection[str] = (),
    keep_others: bool = False,
) -> pl.DataFrame:
    """Read a CSV file as programs and spreadsheets save it.

    `kinds` maps each column's name to str, float or int. Columns in `optional` may be absent, and
    cells of those in `may_be_empty` may be null. `keep_others` adds the remaining named columns as
    text. The last column is `LINE`, for the caller's own error messages.
    """
    layout, body = open_table(path, kinds, ",".join(name for name in kinds if name not in optional))
    wanted = {name: kind for name, kind in kinds.items() if name in layout.names or name not in optional}
    others = {name: str for name in layout.names if keep_others and name and name not in kinds}
    return layout.parse(body, wanted | others, may_be_empty=[*may_be_empty, *others])


def _neutralized(cell: pl.Expr) -> pl.Expr:
    is_formula = cell.str.contains(f"^{_FORMULA}") & ~cell.str.contains(_PLAIN_NUMBER)
    return pl.when(~is_formula).then(cell).otherwise("'" + cell)


def _restored(cells: pl.Series) -> pl.Series:
    return cells.str.replace(f"^'({_FORMULA})", "${1}") if cells.str.starts_with("'").any() else cells


def write_csv(table: pl.DataFrame, path: StrPath) -> None:
    """Write a table whole or not at all, without its `LINE` column.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_table` removes.
    """
    table = table.drop(LINE, strict=False)
    texts = [name for name, dtype in table.schema.items() if dtype in (pl.String, pl.Categorical, pl.Enum)]
    table = table.with_columns(_neutralized(pl.nth(table.columns.index(n)).cast(pl.String)) for n in texts)
    table.columns = (
        pl.DataFrame({"name": table.columns}).select(_neutralized(pl.col("name")))["name"].to_list()
    )
    with atomic_path(path) as scratch:
        table.write_csv(scratch)
