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
from kerasmlp.errors import Interrupted, RunError, UserError
from kerasmlp.signals import stop_signals

# 128 + SIGPIPE, which Windows has no name for.
EXIT_BROKEN_PIPE = 141


def run() -> None:
    """The program itself. It owns its process, and so may tune it."""
    # As a container's first process, a program that has no handler would ignore SIGTERM.
    for number in set(stop_signals()) - {signal.SIGINT}:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    code = main(sys.argv[1:], owns_process=True)
    # Python would spend a tenth of a short run on taking TensorFlow's objects apart.
    gc.freeze()
    sys.exit(code)


def main(arguments: Sequence[str], owns_process: bool = False) -> int:
    """Run one command and return its exit code."""
    try:
        command, settings = flags.parse(arguments)
        result = flags.help_text(command) if settings is None else _run_command(command, settings, owns_process)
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
        return _fail(f"{stop} Resume with:\n{_resuming_command(arguments, stop.model_dir)}", 128 + stop.signal_number)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 128 + signal.SIGINT)
    return 0


def _run_command(command: str, settings: Any, owns_process: bool) -> str | None:
    """Call the function of that name in `commands/`. It is imported only now, so that help answers at once."""
    module = importlib.import_module(f"kerasmlp.commands.{command}")
    if owns_process:
        # Whichever backend the user has chosen for other work, this process needs TensorFlow.
        os.environ["KERAS_BACKEND"] = "tensorflow"
    if owns_process and command in ("train", "export"):
        from kerasmlp import process
        from kerasmlp.data import sources

        if command == "train":
            sources.import_reader(settings)
        process.import_tensorflow_in_background()
    return getattr(module, command)(settings)


def _resuming_command(arguments: Sequence[str], model_dir: str) -> str:
    program = [sys.executable, "-m", "kerasmlp.main"] if __name__ == "__main__" else [sys.argv[0]]
    if any(argument.lstrip("-").startswith("model_dir") for argument in arguments):
        return shlex.join([*program, *arguments])
    return shlex.join([*program, *arguments, f"--model_dir={model_dir}"])


def _fail(message: str, code: int) -> int:
    print(printable(message), file=sys.stderr)
    return code


if __name__ == "__main__":
    run()
