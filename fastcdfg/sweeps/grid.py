"""The grid of a sweep, from arguments and a TOML file."""

import logging
import math
import numbers
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from itertools import product
from pathlib import Path
from typing import Any

from fastcdfg.descriptors import DescriptorChoice, check_name, default_name, is_motion, is_path
from fastcdfg.errors import InputError
from fastcdfg.learn.own_estimators import OwnEstimator
from fastcdfg.learn.settings import BUILT_IN_TRANSFERS, PAPER_TRANSFERS, VECTOR_SCORERS, Settings
from fastcdfg.support.checks import as_list, choice
from fastcdfg.support.files import StrPath
from fastcdfg.support.redaction import refuse_address
from fastcdfg.support.runtime import Runtime
from fastcdfg.sweeps.whole_methods import DETECTOR

log = logging.getLogger("fastcdfg")

MAX_CELLS = 100_000
SETTING_NAMES = tuple(field.name for field in fields(Settings))
EVERY_FRAME = "all"

_DEFAULTS: dict[str, Any] = {
    "descriptor": "vgg19",
    "transfer": PAPER_TRANSFERS,
    "scorer": "svm",
    "target_frames": EVERY_FRAME,
    "precision": "auto",
    "device": "auto",
}
_PAPER = {"svm_kernel": "linear-scaled", "precision": "fp32"}
_SINGLE = {
    "paper": bool,
    "colour": bool,
    "scores": dict,
    "precision": str,
    "device": str,
    "threads": int,
    "fps": int | float,
    "force_fps": int | float,
    "weights": str,
    "train_frames": int | dict,
}
GRID_KEYS = ("domains", "descriptor", "target_frames", *SETTING_NAMES, *_SINGLE)


@dataclass(frozen=True)
class Grid:
    domains: list[Path]
    descriptors: dict[str, DescriptorChoice]  # by their names in the tables
    settings: list[Settings]
    has_detector: bool
    target_frames: list[int | None]  # None is every frame
    scores: dict[str, Path]
    colour: bool
    runtime: Runtime
    fps: float | None
    force_fps: float | None
    train_frames: int | Mapping[str, int] | None

    @property
    def methods(self) -> int:
        """How many cells each pair of a source and a target has."""
        fitted = len(self.descriptors) * len(self.settings) + self.has_detector
        return fitted * len(self.target_frames) + len(self.scores)


def make_grid(arguments: Mapping[str, Any], config: StrPath | None = None) -> Grid:
    """Arguments that are not None win over the file, the file over `paper`, and that over the defaults."""
    given = _read_config(Path(config)) if config else {}
    given |= {name: value for name, value in arguments.items() if value is not None}
    chosen: dict[str, Any] = _DEFAULTS | (_PAPER if given.get("paper") else {}) | given
    values = {name: _listed(name, chosen[name]) for name in SETTING_NAMES if name in chosen}
    values["transfer"], scorers = (_methods(role, values[role]) for role in ("transfer", "scorer"))
    if chosen.get("scores") and not given.keys() & {"descriptor", "paper", "target_frames", *SETTING_NAMES}:
        scorers = []
    scores = _score_folders(chosen.get("scores", {}), scorers)
    values["scorer"] = [scorer for scorer in scorers if scorer != DETECTOR]
    check_size(math.prod(map(len, values.values())))
    rows = (dict(zip(values, row, strict=True)) for row in product(*values.values()))
    settings = list(dict.fromkeys(Settings(**row) for row in rows))
    descriptors = _descriptors(chosen["descriptor"])
    if not settings and (unused := _unused_by_detector(given, descriptors)):
        log.warning("warning: the detector chooses its own methods, and has no use for %s", ", ".join(unused))
    if "domains" not in chosen:
        raise InputError("no domain was given")
    weights = Path(chosen["weights"]) if chosen.get("weights") else None
    return Grid(
        domains=[Path(folder) for folder in _listed("domains", chosen["domains"])],
        descriptors=descriptors if settings else {},
        settings=settings,
        has_detector=DETECTOR in scorers,
        target_frames=list(
            dict.fromkeys(map(_frame_limit, _listed("target_frames", chosen["target_frames"])))
        ),
        scores=scores,
        colour=bool(chosen.get("colour")),
        runtime=Runtime(chosen["device"], chosen["precision"], chosen.get("threads"), weights),
        fps=chosen.get("fps"),
        force_fps=chosen.get("force_fps"),
        train_frames=chosen.get("train_frames"),
    )


def _unused_by_detector(given: Mapping[str, Any], descriptors: Mapping[str, DescriptorChoice]) -> list[str]:
    unused = [name for name in SETTING_NAMES if name in given and name != "scorer"]
    return unused + ["descriptor"] * ("descriptor" in given and not all(map(is_motion, descriptors.values())))


def _named(role: str, values: Iterable[Any], unnamed: Callable[[Any], str]) -> dict[str, Any]:
    """Values by their names in the tables. A mapping among them names its own."""
    named: dict[str, Any] = {}
    for value in values:
        for name, item in value.items() if isinstance(value, Mapping) else [(unnamed(value), value)]:
            if not isinstance(name, str) or not name.strip():
                raise InputError(f"the name of a {role} must be some text, not {name!r}")
            first = named.setdefault(name := name.strip(), item)
            is_text = isinstance(item, str | os.PathLike)
            if first is not item and not (is_text and unnamed(first) == unnamed(item)):
                raise InputError(f"two of the {role}s are named {name}; give each its own name in a mapping")
    if not named:
        raise InputError(f"{role} needs at least one value")
    return named


def _descriptors(value: Any) -> dict[str, DescriptorChoice]:
    descriptors = _named("descriptor", _listed("descriptor", value), default_name)
    for each in descriptors.values():
        check_name(each)
    return descriptors


def _methods(role: str, values: list[Any]) -> list[str | OwnEstimator]:
    """Transfers or scorers: the names of built-in ones, and the user's estimators."""
    built_in = BUILT_IN_TRANSFERS if role == "transfer" else (*VECTOR_SCORERS, DETECTOR)

    def is_built_in(value: Any) -> bool:
        return isinstance(value, str | numbers.Number)

    def unnamed(value: Any) -> str:
        return choice(role, value, built_in) if is_built_in(value) else type(value).__name__

    return [
        name if is_built_in(value) and unnamed(value) == name else OwnEstimator.of(role, name, value)
        for name, value in _named(role, values, unnamed).items()
    ]


def _score_folders(scores: Any, scorers: list[str | OwnEstimator]) -> dict[str, Path]:
    if not isinstance(scores, Mapping) or not all(isinstance(v, str | os.PathLike) for v in scores.values()):
        raise InputError("scores must map each method's name to its folder")
    if taken := scores.keys() & set(map(str, scorers)):
        raise InputError(f"scores: a scorer of this sweep is named {min(taken)} already; choose another name")
    return (
        {name: Path(path) for name, path in _named("method", [scores], os.fspath).items()} if scores else {}
    )


def _frame_limit(value: Any) -> int | None:
    if value is None or str(value).lower() == EVERY_FRAME:
        return None
    if not re.fullmatch("[0-9]{1,18}", str(value)) or int(value) < 2:
        raise InputError(
            f"target_frames must be a whole number of at least 2, or {EVERY_FRAME}, not {value!r}"
        )
    return int(value)


def check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"the grid has {cells:,} cells, past the limit of {MAX_CELLS:,}; split the sweep")


def _listed(name: str, value: Any) -> list[Any]:
    # A pipeline and some ensembles can be iterated, but each is one estimator.
    is_one = isinstance(value, Mapping) or callable(value) or hasattr(value, "fit")
    if not (values := [value] if is_one else as_list(value)):
        raise InputError(f"{name} needs at least one value")
    return values


def _read_config(path: Path) -> dict[str, Any]:
    refuse_address(path)
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: not valid TOML in UTF-8 ({error})") from error
    config = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(config) < len(table):
        raise InputError(f"{path}: a key stands twice, in two spellings")
    for key, value in config.items():
        if key not in GRID_KEYS:
            raise InputError(f"{path}: unknown key {key!r}; the keys are {', '.join(GRID_KEYS)}")
        kind: Any = _SINGLE.get(key, str if key in ("domains", "descriptor") else str | int | float)
        if not all(isinstance(item, kind) for item in ([value] if key in _SINGLE else _listed(key, value))):
            raise InputError(f"{path}: {key} cannot be {value!r}")

    def beside_file(name: str) -> str:
        return str(path.parent / Path(name).expanduser())

    if "domains" in config:
        config["domains"] = [beside_file(folder) for folder in _listed("domains", config["domains"])]
    if "weights" in config:
        config["weights"] = beside_file(config["weights"])
    if "descriptor" in config:
        names = _listed("descriptor", config["descriptor"])
        config["descriptor"] = [beside_file(name) if is_path(name) else name for name in names]
    if "scores" in config:
        if not all(isinstance(folder, str) for folder in config["scores"].values()):
            raise InputError(f"{path}: scores cannot be {config['scores']!r}")
        config["scores"] = {name: beside_file(folder) for name, folder in config["scores"].items()}
    return config
