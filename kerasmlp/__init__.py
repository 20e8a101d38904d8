"""Train dense networks fast. The names here load on first use, since they import TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kerasmlp.api import Run, UserError, build_linear, build_mlp, load, train

__all__ = ["Run", "UserError", "build_linear", "build_mlp", "load", "train"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'kerasmlp' has no attribute {name!r}")
    return getattr(importlib.import_module("kerasmlp.api"), name)


def __dir__() -> list[str]:
    return __all__
