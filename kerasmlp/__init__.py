"""Train dense networks fast. The names here load on first use, so that nothing slow is imported unasked."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kerasmlp.api import load, train
    from kerasmlp.commands.run import Run
    from kerasmlp.errors import UserError
    from kerasmlp.estimators import MLPClassifier as MLPClassifier
    from kerasmlp.estimators import MLPRegressor as MLPRegressor
    from kerasmlp.models import build_linear, build_mlp
    from kerasmlp.training.fit import fit

# The estimators are left out, since they need an extra.
__all__ = ["Run", "UserError", "build_linear", "build_mlp", "fit", "load", "train"]
_MODULES = {
    "train": "api",
    "load": "api",
    "Run": "commands.run",
    "UserError": "errors",
    "build_linear": "models",
    "build_mlp": "models",
    "fit": "training.fit",
    "MLPClassifier": "estimators",
    "MLPRegressor": "estimators",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'kerasmlp' has no attribute {name!r}")
    module = _MODULES[name]
    if module in ("models", "training.fit"):
        importlib.import_module("kerasmlp.startup").start_tensorflow()
    if module == "estimators":
        importlib.import_module("kerasmlp.errors").require_extra("sklearn", "sklearn")
    return getattr(importlib.import_module(f"kerasmlp.{module}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULES)
