"""The one reader and writer of delimited text: labels, results and tracks."""

from fastcdfg.tables.cells import LINE
from fastcdfg.tables.layout import column_name
from fastcdfg.tables.reading import read_table
from fastcdfg.tables.writing import write_csv

__all__ = ["LINE", "column_name", "read_table", "write_csv"]
