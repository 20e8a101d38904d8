"""The failures that are reported in a sentence or two, with no traceback."""

import difflib
import importlib.util
from collections.abc import Iterable, Sequence


class UserError(ValueError):
    """A mistake in settings or input. The command line exits 2."""


class RunError(RuntimeError):
    """A run could not go on, through no mistake in its input. The command line exits 1."""


class Diverged(RunError):
    """The loss or the weights stopped being finite."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run after a checkpoint was written."""

    def __init__(self, message: str, signal_number: int, model_dir: str = "") -> None:
        super().__init__(message)
        self.signal_number = signal_number
        self.model_dir = model_dir


def suggest(typed: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the nearest known name, or nothing."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(typed.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def listing(items: Sequence[str], most: int = 8) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def require_extra(extra: str, *modules: str) -> None:
    """Refuse, with the install command, unless an optional feature's modules are installed."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise UserError(
                f"This needs {module}, which is not installed. In the kerasmlp checkout, run: pip install '.[{extra}]'"
            )
