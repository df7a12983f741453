"""A hash of a Python function or object that changes whenever its results could.

It covers code, default arguments, closures, the globals and modules that the code names, attributes, and
the content of files whose paths stand among those, whole or in parts. An installed library counts by its
version and the time of its installation. The hash is the same in every process.
"""

import copyreg
import dis
import hashlib
import logging
import os
import secrets
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from importlib import import_module
from os.path import isdir, isfile  # Unlike those of Path, they never raise.
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from fastcdfg.support.cache import file_digest

log = logging.getLogger("fastcdfg")

_PLAIN_TYPES = (type(None), type(...), bool, int, float, complex)
_MAX_JOINED_NAMES = 3  # after a folder; each further one multiplies the paths to try
_INTERPRETER_ATTRIBUTES = {"__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"}


def fingerprint(value: object, name: str) -> str:
    """The hash. A value that cannot be read through gets a random one, so that nothing of it is reused."""
    try:
        return _Hasher().digest_of(value)
    except Exception as error:  # An object may refuse to be inspected with an error of any type.
        log.warning(
            "warning: there is no telling whether %s has changed (%s), so no earlier result of it is reused",
            name,
            error,
        )
        return secrets.token_hex(32)


class _Hasher:
    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        # The values are held so that no later object takes the same id.
        self._seen: dict[int, tuple[int, object]] = {}
        self._texts: dict[str, None] = {}  # in the order met, which a set would lose

    def digest_of(self, value: object) -> str:
        self._add(value)
        self._write(*map(_named_file_digest, _joined_files(list(self._texts))))
        return self._hash.hexdigest()

    def _write(self, *parts: object) -> None:
        self._hash.update(repr(parts).encode())

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind in _PLAIN_TYPES:
            self._write(value)
        elif kind in (bytes, bytearray):
            self._write("bytes", hashlib.sha256(value).hexdigest())
        elif kind is str or isinstance(value, PurePath):
            self._write(kind.__name__, str(value), _named_file_digest(value))
            self._texts[str(value)] = None
        elif kind is tuple:
            self._write("tuple", len(value))
            for item in value:
                self._add(item)
        elif id(value) in self._seen:
            self._write("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._write(kind.__name__)
            self._add(self._parts(value))

    def _parts(self, value: Any) -> tuple[Any, ...]:
        """What a compound value is made of."""
        kind = type(value)
        if kind is list:
            return tuple(value)
        if kind is dict:
            return tuple(value.items())
        if kind in (set, frozenset):
            return tuple(sorted(_Hasher().digest_of(item) for item in value))
        if kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return str(value.dtype), value.shape, value.tobytes()
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            # The pickle of a tensor holds its address in memory.
            plain = value.float() if value.dtype == torch.bfloat16 else value
            return str(value.dtype), str(value.device), plain.numpy(force=True)
        if kind is CodeType:
            return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
        if isinstance(value, ModuleType):
            return _installation(value.__name__) or _attributes(value)
        if kind is FunctionType:
            return _function_parts(value)
        if isinstance(value, type):
            installed = _installation(value.__module__)
            return value.__qualname__, installed or (value.__bases__, _attributes(value))
        if kind is property:
            return (value.fget,)
        if kind is cached_property:
            return (value.func,)
        if (
            _installation(kind.__module__)
            and hasattr(value, "__wrapped__")
            and not hasattr(value, "__self__")
        ):
            return kind, value.__wrapped__
        return _pickled_parts(value)


def _pickled_parts(value: Any) -> tuple[Any, ...]:
    """The state that pickle would save."""
    reduce: Any = copyreg.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return reduced, _installation(getattr(value, "__module__", None) or type(value).__module__)
    return tuple(tuple(part) if isinstance(part, Iterator) else part for part in reduced)


def _function_parts(function: FunctionType) -> tuple[Any, ...]:
    closure = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            closure.append(cell.cell_contents)
    # A decorator's wrapper takes the module name of what it wraps, but its globals tell where it came from.
    if installed := _installation(function.__globals__.get("__name__")):
        is_nested = "<locals>" in function.__code__.co_qualname
        return installed, function.__code__.co_qualname, tuple(closure) if is_nested else ()
    used = []
    for operation, name in _operations(function.__code__):
        if operation in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
            used.append(function.__globals__[name])
        elif operation == "IMPORT_NAME":
            with suppress(ImportError, TypeError, ValueError):
                used.append(import_module(name) if name else None)
            with suppress(ImportError):  # The import may be relative.
                if package := function.__globals__.get("__package__"):
                    used.append(import_module(f".{name}", package))
    defaults = function.__defaults__, function.__kwdefaults__
    return function.__code__, defaults, tuple(vars(function).items()), tuple(closure), tuple(used)


def _operations(code: CodeType) -> Iterator[tuple[str, Any]]:
    for instruction in dis.get_instructions(code):
        yield instruction.opname, instruction.argval
        if isinstance(instruction.argval, CodeType):
            yield from _operations(instruction.argval)


def _attributes(owner: Any) -> tuple[Any, ...]:
    """Those of the user's own class or module, less the ones that the interpreter keeps there."""

    def counts(name: str, value: object) -> bool:
        if name.startswith("__") and name.endswith("__"):
            is_code = isinstance(value, FunctionType | staticmethod | classmethod)
            return is_code or name == "__file__"
        return name not in _INTERPRETER_ATTRIBUTES

    return tuple((name, value) for name, value in list(vars(owner).items()) if counts(name, value))


def _named_file_digest(text: str | PurePath) -> str | None:
    """A function may read its weights from a path. A log is what it writes, and so does not count."""
    with suppress(OSError, ValueError):
        if (path := Path(text)).is_file() and path.suffix != ".log":
            return file_digest(path)
    return None


def _joined_files(texts: list[str]) -> list[Path]:
    """The files that a function may reach by joining its texts, as in `FOLDER / "weights.npy"`."""
    names = [text.strip("/") for text in texts if text.strip("./")]
    folders, files = list(filter(isdir, (Path(text) for text in texts if text.strip("./")))), list[Path]()
    for _ in range(_MAX_JOINED_NAMES):
        joined = [folder / name for folder in folders for name in names]
        files += filter(isfile, joined)
        folders = list(filter(isdir, joined))
    return files


def _installation(module_name: str | None) -> tuple[Any, ...]:
    """What identifies the library that holds this module; nothing if it is the user's own code."""
    package = (module_name or "__main__").partition(".")[0]
    file = getattr(sys.modules.get(module_name or ""), "__file__", None)
    if package in sys.stdlib_module_names and (file is None or _is_installed(file)):
        return module_name, sys.version
    module = sys.modules.get(package)
    file = getattr(module, "__file__", None) or file
    if package != "__main__" and file and (_is_installed(file) or package == "fastcdfg"):
        return module_name, str(getattr(module, "__version__", "")), Path(file).stat().st_mtime_ns
    return ()


@cache
def _is_installed(file: str) -> bool:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(Path(os.path.realpath(file)).is_relative_to(os.path.realpath(each)) for each in folders)
