"""A table's text from a file or a stream, in blocks of whole rows, so that little of it is in memory."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from io import BufferedIOBase
from itertools import chain
from pathlib import Path

import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.support.files import StrPath
from fastcdfg.support.redaction import refuse_address
from fastcdfg.support.tables.cells import CellParser
from fastcdfg.support.tables.layout import HEADER_SEARCH_BYTES, HEADER_SEARCH_LINES, Layout, find_layout

MAX_TABLE_BYTES = 4 << 30
MAX_ROW_BYTES = 1 << 20
BLOCK_BYTES = 1 << 23


@contextmanager
def open_table(
    path: StrPath, known: Collection[str], expected: str
) -> Iterator[tuple[Layout, Iterator[bytes]]]:
    """A file's layout, and at least one block of the rows below its header.

    `expected` describes the header, for errors.
    """
    refuse_address(path)
    if Path(path).stat().st_size > MAX_TABLE_BYTES:
        raise InputError(
            f"{path}: larger than the limit of {MAX_TABLE_BYTES >> 30} GiB for a table; split it"
        )
    with Path(path).open("rb") as file:
        head, rest = file.read(HEADER_SEARCH_BYTES), iter(partial(file.read, BLOCK_BYTES), b"")
        if b"\n" not in head:
            head, rest = head.replace(b"\r", b"\n"), (chunk.replace(b"\r", b"\n") for chunk in rest)
        layout = find_layout(str(path), head, known)
        if layout is None:
            problem = "no header row found" if head.strip() else "the file is empty"
            raise InputError(f"{path}: {problem}; expected the columns {expected}")
        lines = _whole_lines(chain([head[layout.body_offset :]], rest), str(path))
        yield layout, _whole_rows(chain([next(lines, b"")], lines))


def open_stream(
    stream: BufferedIOBase, source: str, known: Collection[str], expected: str
) -> tuple[Layout, Iterator[bytes]] | None:
    """The same for a live stream, whose blocks are the lines that have arrived. None if it ends empty."""
    blocks, head = _whole_lines(iter(partial(stream.read1, BLOCK_BYTES), b""), source), b""
    for block in blocks:
        head += block
        layout = find_layout(source, head, known)
        # A title may hold a column's name, so wait for a line that holds several.
        if layout and (not any(layout.names) or sum(name in known for name in layout.names) > 1):
            return layout, chain([head[layout.body_offset :]], blocks)
        if len(head) > HEADER_SEARCH_BYTES or head.count(b"\n") >= HEADER_SEARCH_LINES:
            break
    else:
        if not head.strip():
            return None
    raise InputError(f"{source}: no header row found; expected the columns {expected}")


def count_lines(path: StrPath) -> int:
    with Path(path).open("rb") as file:
        return sum(chunk.count(b"\n") for chunk in iter(partial(file.read, BLOCK_BYTES), b""))


def _has_long_line(chunk: bytes, begun: int) -> bool:
    """`begun` bytes of the first line came earlier. Each search leaps as far as the limit allows."""
    start = -begun
    while len(chunk) - start > MAX_ROW_BYTES:
        start = chunk.rfind(b"\n", max(start, 0), start + MAX_ROW_BYTES + 1) + 1
        if not start:
            return True
    return False


def _whole_lines(chunks: Iterable[bytes], source: str) -> Iterator[bytes]:
    unfinished = b""
    for chunk in chunks:
        if _has_long_line(chunk, len(unfinished)):
            raise InputError(f"{source}: a line is longer than the limit of {MAX_ROW_BYTES:,} bytes")
        if end := chunk.rfind(b"\n") + 1:
            yield b"".join([unfinished, memoryview(chunk)[:end]])
            unfinished = b""
        unfinished += chunk[end:]
    if unfinished:
        yield unfinished


def _whole_rows(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """A quoted cell may hold line breaks, so a row that is still within quotes waits for the next block."""
    waiting = b""
    for lines in blocks:
        block = waiting + lines
        end = _last_row_end(block)
        # No row is this long, so the quotation mark is stray, which the parser reports.
        if len(block) - end > MAX_ROW_BYTES:
            end = len(block)
        yield block[:end]
        waiting = block[end:]
    if waiting:
        yield waiting


def _last_row_end(block: bytes) -> int:
    end, is_open = len(block), b'"' in block and block.count(b'"') % 2
    while is_open:
        start = block.rfind(b"\n", 0, block.rfind(b'"', 0, end)) + 1
        end, is_open = start, not block.count(b'"', start, end) % 2
    return end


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
    expected = ",".join(name for name in kinds if name not in optional)
    with open_table(path, kinds, expected) as (layout, blocks):
        wanted = {name: kind for name, kind in kinds.items() if name in layout.names or name not in optional}
        others = {name: str for name in layout.names if keep_others and name and name not in kinds}
        parser = CellParser(layout, wanted | others, may_be_empty=[*may_be_empty, *others])
        return pl.concat(parser.parse_all(blocks), rechunk=True)
