"""A sweep's tables, and the folder that holds them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fastcdfg.errors import InputError
from fastcdfg.evaluation.result_rows import OUTCOME_COLUMNS
from fastcdfg.support.files import StrPath, write_text
from fastcdfg.support.redaction import refuse_address
from fastcdfg.support.tables import LINE, read_table, write_csv
from fastcdfg.sweeps.ledger import Ledger
from fastcdfg.sweeps.similarity import SOURCE_RANKING_COLUMNS

FORMAT = 2
TABLES = ("results", "generalization", "comparisons", "ranking", "similarity", "differences")
NAMING_COLUMNS = ("descriptor", "transfer", "scorer")  # the settings whose values name a method
SETTING_COLUMNS = {
    "descriptor": pl.String,
    "transfer": pl.String,
    "components": pl.Int64,
    "svm_kernel": pl.String,
    "svm_gamma": pl.String,
    "nu": pl.Float64,
    "tca_kernel": pl.String,
    "tca_gamma": pl.String,
    "mu": pl.Float64,
    "precision": pl.String,
    "scorer": pl.String,
    "target_frames": pl.Int64,
}
DIFFERENCE_COLUMNS: dict[str, Any] = {
    "source": pl.String,
    "target": pl.String,
    "target_frames": pl.Int64,
    "method": pl.String,
    "other": pl.String,
    **dict.fromkeys(("method_auc", "other_auc"), pl.Float64),
    **dict.fromkeys(("auc_difference", "auc_difference_low", "auc_difference_high"), pl.Float64),
    "undecided": pl.Boolean,
}


@dataclass(frozen=True)
class SweepResults:
    """The tables of a sweep as Polars frames, each also a CSV file of its name, and `run.json` as `run`."""

    results: pl.DataFrame
    generalization: pl.DataFrame
    comparisons: pl.DataFrame
    ranking: pl.DataFrame
    similarity: pl.DataFrame
    differences: pl.DataFrame
    run: dict[str, Any]
    scores: list[np.ndarray | None]
    """For each row of `results`, the score of every test frame; None if the cell failed."""

    def __repr__(self) -> str:
        skipped = f", skipped clips: {len(self.skipped)}" if self.skipped else ""
        return f"SweepResults({self.results.height} cells, {self.failures.height} failed{skipped})"

    @property
    def skipped(self) -> list[str]:
        """The paths of the unreadable clips that the sweep went without."""
        return list(self.run.get("skipped", ()))

    @property
    def caution(self) -> str:
        """The sentence that marks every page, table and figure of a sweep that skipped a clip; else empty."""
        count = len(self.skipped)
        clips = "1 unreadable clip was" if count == 1 else f"{count:,} unreadable clips were"
        return f"Incomplete: {clips} skipped." if count else ""

    @property
    def failures(self) -> pl.DataFrame:
        return self.results.filter(pl.col("error").is_not_null())

    def write_tables(self, out: Path) -> None:
        # Until it is written again, a folder with the tables of two sweeps cannot pass for a finished one.
        (out / "run.json").unlink(missing_ok=True)
        types = {}
        for name in TABLES:
            table: pl.DataFrame = getattr(self, name)
            write_csv(table, out / f"{name}.csv")
            types[name] = {column: _type_name(dtype) for column, dtype in table.schema.items()}
        write_text(out / "run.json", json.dumps({"format": FORMAT, **self.run, "columns": types}, indent=1))


def _type_name(dtype: pl.DataType) -> str:
    if dtype.is_numeric():
        return "float" if dtype.is_float() else "int"
    return "bool" if dtype == pl.Boolean else "str"


def load_results(folder: StrPath) -> SweepResults:
    """Open the folder that a sweep wrote."""
    refuse_address(folder)
    folder = Path(folder)
    try:
        run = json.loads((folder / "run.json").read_bytes())
        version = int(run.pop("format"))
        if version > FORMAT:
            raise InputError(
                f"{folder}: it has format {version}, and this release reads {FORMAT}; upgrade fastcdfg"
            )
        types, keys = run.pop("columns"), list(run["cells"])
        stored = [name for name in TABLES if version > 1 or name != "differences"]
        tables = {name: _read(folder / f"{name}.csv", types[name]) for name in stored}
        if version == 1:
            tables = _from_version_1(tables)
    except InputError:
        raise
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{folder}: not the folder of a finished sweep; run the sweep again") from error
    records = Ledger(folder, set(keys)).records
    return SweepResults(
        **tables, run=run, scores=[records[key].values if key in records else None for key in keys]
    )


def _from_version_1(tables: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """Version 1 had the SVM alone, on every training frame. The measures that it did not take are null."""
    settings = {"scorer": pl.lit("svm"), "target_frames": pl.lit(None, pl.Int64)}
    measures = {
        name: pl.lit(None, OUTCOME_COLUMNS[name]) for name in ("macro_auc", "ap", "target_frames_used")
    }
    added = dict.fromkeys(("generalization", "comparisons", "ranking"), settings) | {
        "results": settings | measures
    }
    added["similarity"] = {name: pl.lit(None, kind) for name, kind in SOURCE_RANKING_COLUMNS.items()}
    converted = {name: table.with_columns(**added.get(name, {})) for name, table in tables.items()}
    return converted | {"differences": pl.DataFrame(schema=DIFFERENCE_COLUMNS)}


def _read(path: Path, types: dict[str, str]) -> pl.DataFrame:
    kinds = {name: {"float": float, "int": int}.get(kind, str) for name, kind in types.items()}
    table = read_table(path, kinds, may_be_empty=kinds).drop(LINE)
    return table.with_columns(
        pl.col(name).str.to_lowercase() == "true" for name, kind in types.items() if kind == "bool"
    )
