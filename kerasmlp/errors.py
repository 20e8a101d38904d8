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
    """A signal stopped the run after a checkpoint was written.

    Args:
        message: What was stopped and saved, in a sentence.
        signal_number: The signal. The command line exits with 128 plus this number.
        model_dir: The folder to resume from.
    """

    def __init__(self, message: str, signal_number: int, model_dir: str = "") -> None:
        super().__init__(message)
        self.signal_number = signal_number
        self.model_dir = model_dir


def suggest(typed: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the known name that is nearest to `typed`, or "" if none is near."""
    names_by_casefold = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(typed.casefold(), names_by_casefold, n=1)
    if not nearest:
        return ""
    return f" Did you mean {names_by_casefold[nearest[0]]!r}?"


def listing(items: Sequence[str], most: int = 8) -> str:
    """Join up to `most` items with commas and count the rest, as in "a, b and 3 more"."""
    shown = ", ".join(items[:most])
    if len(items) > most:
        return f"{shown} and {len(items) - most:,} more"
    return shown


def require_extra(extra: str, *modules: str) -> None:
    """Raise a `UserError` that gives the install command, unless an optional feature is installed.

    Args:
        extra: The feature's name in `pip install '.[extra]'`.
        *modules: The modules that it needs. They are looked for, but not imported.
    """
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise UserError(
                f"This needs {module}, which is not installed. In the kerasmlp checkout, run: pip install '.[{extra}]'"
            )
