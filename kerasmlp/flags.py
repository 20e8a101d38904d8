"""The command line's grammar: absl flags and help, generated from each command's settings."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from absl import flags

from kerasmlp.errors import UserError, suggest
from kerasmlp.settings.config import Config
from kerasmlp.settings.options import ExportOptions, PredictOptions, ReportOptions, ScoringOptions
from kerasmlp.settings.search_space import SweepOptions
from kerasmlp.settings.spec import Settings, as_text

# The layout of `--help`, in characters.
HELP_WIDTH = 110
HELP_INDENT = 27


@dataclass(frozen=True)
class Command:
    """A command's line in `--help`, and the class whose fields are its flags."""

    summary: str
    settings: type[Settings]


COMMANDS = {
    "train": Command("Train a model, or resume a run. This is the default command.", Config),
    "describe": Command("Show each layer's shapes, parameters and multiply-adds.", Config),
    "evaluate": Command("Score a run on its test rows or on other labelled data.", ScoringOptions),
    "predict": Command("Write a prediction for each row, array or picture.", PredictOptions),
    "report": Command("Write a run's report as one HTML file.", ReportOptions),
    "export": Command("Write a run's model as a SavedModel, LiteRT or ONNX.", ExportOptions),
    "sweep": Command("Search for the best settings, and keep the winning run.", SweepOptions),
}


def parse(arguments: Sequence[str]) -> tuple[str, Settings | None]:
    """Parse a command line.

    Args:
        arguments: The words after the program's name.

    Returns:
        The command's name, and its settings, which are None if help was asked for.

    Raises:
        UserError: If a command, a flag or a value is wrong.
    """
    flag_values = _define_flags()
    try:
        _, *positional = flag_values(["kerasmlp", *arguments])
    except flags.UnrecognizedFlagError as error:
        known = [f"--{name}" for name in flag_values]
        raise UserError(f"There is no flag --{error.flagname}.{suggest(f'--{error.flagname}', known)}") from None
    except flags.Error as error:
        raise UserError(str(error)) from None
    command = _command_name(positional)
    if flag_values.help:
        return command, None
    settings_class = COMMANDS[command].settings
    accepted = settings_class.specs()
    given: dict[str, Any] = {name: flag_values[name].value for name in flag_values if flag_values[name].present}
    for name in given:
        if name not in accepted:
            raise UserError(f"--{name} has no effect on {command}. See: kerasmlp {command} --help")
    return command, settings_class(**given)


def _command_name(positional: Sequence[str]) -> str:
    if not positional:
        return "train"
    name, *extra = positional
    if name not in COMMANDS:
        raise UserError(
            f"There is no command {name!r}.{suggest(name, COMMANDS)} The commands are {', '.join(COMMANDS)}."
        )
    if extra:
        raise UserError(f"Unexpected argument {extra[0]!r}. Settings are given as --name=value.")
    return name


def _define_flags() -> flags.FlagValues:
    """Define every command's flags. Their values stay text, because the settings convert and check them."""
    flag_values = flags.FlagValues()
    flag_values.set_gnu_getopt(True)
    flags.DEFINE_boolean("help", False, "Show help.", short_name="h", flag_values=flag_values)
    specs = {}
    for command in COMMANDS.values():
        specs.update(command.settings.specs())
    for name, spec in specs.items():
        if name == "search":
            flags.DEFINE_multi_string(name, None, spec.help, flag_values=flag_values)
        elif spec.kind is bool:
            flags.DEFINE_boolean(name, None, spec.help, flag_values=flag_values)
        else:
            flags.DEFINE_string(name, None, spec.help, flag_values=flag_values)
    return flag_values


def flag_help(settings: type[Settings]) -> dict[str, str]:
    """Return the explanation of each `--flag`, with its choices and any fixed default."""
    explanations = {}
    for name, spec in settings.specs().items():
        explanation = spec.help
        if spec.choices:
            explanation += f" One of: {', '.join(spec.choices)}."
        default = getattr(settings, name)
        if default not in (None, "", ()) and spec.kind is not bool:
            explanation += f" Default: {as_text(default)}."
        explanations[f"--{name}"] = explanation
    return explanations


def help_text(name: str) -> str:
    """Return what `--help` prints for the command `name`."""
    summaries = {command_name: command.summary for command_name, command in COMMANDS.items()}
    return (
        "usage: kerasmlp [COMMAND] [--flag=value ...] [--flagfile=FILE]\n\n"
        f"Commands:\n{_help_section(summaries)}\n\n"
        f"Flags of {name} (a setting with no default follows the model and the data):\n"
        f"{_help_section(flag_help(COMMANDS[name].settings))}"
    )


def _help_section(explanations: Mapping[str, str]) -> str:
    paragraphs = []
    for name, explanation in explanations.items():
        label = f"  {name}".ljust(HELP_INDENT)
        paragraphs.append(
            textwrap.fill(explanation, HELP_WIDTH, initial_indent=label, subsequent_indent=" " * HELP_INDENT)
        )
    return "\n".join(paragraphs)
