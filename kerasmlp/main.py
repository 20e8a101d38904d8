"""The command line: flags to settings, settings to a workflow, and failures to exit codes."""

import functools
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from typing import Any

from kerasmlp import flags
from kerasmlp.errors import Interrupted, RunError, UserError
from kerasmlp.engine.startup import start_tensorflow


def main(arguments: Sequence[str]) -> int:
    """Run one command and return its exit code."""
    try:
        command, settings = flags.parse(arguments)
        result = flags.help_text(command) if settings is None else _dispatch(command, settings)
        if result:
            print(result, flush=True)
    except UserError as error:
        return _fail(f"error: {error}", 2)
    except BrokenPipeError:
        # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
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
    """Import a command's workflow only now, so that help and mistakes in flags answer at once."""
    if command == "describe":
        from kerasmlp.commands.planning import describe

        return describe(settings)
    start = functools.partial(start_tensorflow, bfloat16=getattr(settings, "precision", "") == "bfloat16")
    if command == "sweep":
        from kerasmlp.commands.sweep import sweep

        return sweep(settings, start)
    start()
    match command:
        case "train":
            from kerasmlp.commands.training import summarise, train

            folder = train(settings)
            return summarise(folder) if folder else None
        case "evaluate":
            from kerasmlp.model.scores import format_evaluation
            from kerasmlp.commands.prediction import evaluate

            return format_evaluation(evaluate(settings))
        case "predict":
            from kerasmlp.commands.prediction import predict

            predict(settings)
            return None
        case "report":
            from kerasmlp.commands.report import report

            return report(settings)
        case "export":
            from kerasmlp.commands.export import export

            return export(settings)
    raise AssertionError(command)


def _fail(message: str, code: int) -> int:
    print(message, file=sys.stderr)
    return code


def run() -> None:
    # As a container's first process, a program that has no handler ignores SIGTERM.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main(sys.argv[1:]))


if __name__ == "__main__":
    run()
