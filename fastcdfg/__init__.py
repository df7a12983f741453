"""Video anomaly detection, and measures of how well one camera's model serves another."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastcdfg.errors import InputError as InputError

# Resolved on first use, so that `fastcdfg --help` loads no numerical library.
_MODULE_OF = {
    "InputError": "errors",
}

__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'fastcdfg' has no attribute {name!r}")
    return getattr(import_module(f"fastcdfg.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
