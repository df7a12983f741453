"""The cache folder: features and converted networks, each under a hash of all that determines it."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from fastcdfg.files import atomic_path


def cache_folder() -> Path:
    return Path(os.environ.get("FASTCDFG_CACHE") or platformdirs.user_cache_path("fastcdfg")).expanduser()


def content_key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def cached_network(key: str, build: Callable[[Path], None]) -> Path:
    """The ONNX file for `key`. If it is missing, one process builds it while any others wait."""
    path = cache_folder() / "networks" / f"{key}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                with atomic_path(path) as scratch:
                    build(scratch)
    return path
