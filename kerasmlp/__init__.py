"""Train dense networks fast. The names here load on first use, so that nothing slow is imported unasked."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kerasmlp.api import load, train
    from kerasmlp.commands.run import Run
    from kerasmlp.engine.networks import build_linear, build_mlp
    from kerasmlp.errors import UserError
    from kerasmlp.estimators import MLPClassifier as MLPClassifier
    from kerasmlp.estimators import MLPRegressor as MLPRegressor

__all__ = ["Run", "UserError", "build_linear", "build_mlp", "load", "train"]
_MODULES = {"build_linear": "engine.networks", "build_mlp": "engine.networks"}
# Not in __all__, since they need an extra.
_MODULES |= {"MLPClassifier": "estimators", "MLPRegressor": "estimators"}


def __getattr__(name: str) -> Any:
    if name not in __dir__():
        raise AttributeError(f"module 'kerasmlp' has no attribute {name!r}")
    if name.startswith("build_"):
        importlib.import_module("kerasmlp.engine.startup").start_tensorflow()
    if name.startswith("MLP"):
        importlib.import_module("kerasmlp.errors").require_extra("sklearn", "sklearn")
    return getattr(importlib.import_module(f"kerasmlp.{_MODULES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES})
