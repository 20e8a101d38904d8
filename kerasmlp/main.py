"""The command line: flags to settings, settings to a command, and failures to exit codes."""

import gc
import importlib
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from typing import Any

from kerasmlp import flags
from kerasmlp.console import printable
from kerasmlp.engine.interruption import stop_signals
from kerasmlp.errors import Interrupted, RunError, UserError

# 128 + SIGPIPE, which Windows has no name for.
EXIT_BROKEN_PIPE = 141


def main(arguments: Sequence[str]) -> int:
    """Run one command and return its exit code."""
    try:
        command, settings = flags.parse(arguments)
        result = flags.help_text(command) if settings is None else _dispatch(command, settings)
        if result:
            print(printable(result), flush=True)
    except UserError as error:
        return _fail(f"error: {error}", 2)
    except BrokenPipeError:
        # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except (RunError, OSError) as error:
        return _fail(f"error: {error}", 1)
    except Interrupted as stop:
        named = any(argument.lstrip("-").startswith("model_dir") for argument in arguments)
        again = [*arguments, *([] if named else [f"--model_dir={stop.model_dir}"])]
        program = [sys.executable, "-m", "kerasmlp.main"] if __name__ == "__main__" else [sys.argv[0]]
        return _fail(f"{stop} Resume with:\n{shlex.join(program + again)}", 128 + stop.signal_number)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 128 + signal.SIGINT)
    return 0


def _dispatch(command: str, settings: Any) -> str | None:
    """Import a command only now, so that help and mistakes in flags answer at once."""
    return getattr(importlib.import_module(f"kerasmlp.commands.{command}"), command)(settings)


def _fail(message: str, code: int) -> int:
    print(printable(message), file=sys.stderr)
    return code


def run() -> None:
    # As a container's first process, a program that has no handler ignores SIGTERM.
    for number in stop_signals():
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    code = main(sys.argv[1:])
    # Python would spend a tenth of a short run on taking TensorFlow's objects apart.
    gc.freeze()
    sys.exit(code)


if __name__ == "__main__":
    run()
