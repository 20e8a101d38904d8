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


@dataclass(frozen=True)
class Command:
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
    """Return the command and its settings, or None for the settings if help was asked for."""
    values = _define_flags()
    try:
        words = values(["kerasmlp", *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        known = [f"--{name}" for name in values]
        raise UserError(f"There is no flag --{error.flagname}.{suggest(f'--{error.flagname}', known)}") from None
    except flags.Error as error:
        raise UserError(str(error)) from None
    name, *extra = words or ["train"]
    if name not in COMMANDS:
        raise UserError(
            f"There is no command {name!r}.{suggest(name, COMMANDS)} The commands are {', '.join(COMMANDS)}."
        )
    if extra:
        raise UserError(f"Unexpected argument {extra[0]!r}. Settings are given as --name=value.")
    if values.help:
        return name, None
    settings = COMMANDS[name].settings
    given: dict[str, Any] = {flag: values[flag].value for flag in values if values[flag].present}
    for flag in given.keys() - settings.specs().keys():
        raise UserError(f"--{flag} has no effect on {name}. See: kerasmlp {name} --help")
    return name, settings(**given)


def _define_flags() -> flags.FlagValues:
    """Define every command's flags as text; the settings convert and check them."""
    values = flags.FlagValues()
    values.set_gnu_getopt(True)
    flags.DEFINE_boolean("help", False, "Show help.", short_name="h", flag_values=values)
    specs = {name: spec for command in COMMANDS.values() for name, spec in command.settings.specs().items()}
    for name, spec in specs.items():
        define: Any = flags.DEFINE_boolean if spec.kind is bool else flags.DEFINE_string
        define = flags.DEFINE_multi_string if name == "search" else define
        define(name, None, spec.help, flag_values=values)
    return values


def flag_help(settings: type[Settings]) -> dict[str, str]:
    """Each flag's explanation, with its choices and any fixed default."""
    explained = {}
    for name, spec in settings.specs().items():
        default = getattr(settings, name)
        choices = f" One of: {', '.join(spec.choices)}." if spec.choices else ""
        fixed = "" if default in (None, "", ()) or spec.kind is bool else f" Default: {as_text(default)}."
        explained[f"--{name}"] = spec.help + choices + fixed
    return explained


def help_text(name: str) -> str:
    def section(entries: Mapping[str, str]) -> str:
        return "\n".join(
            textwrap.fill(text, 110, initial_indent=f"  {key:<25}", subsequent_indent=" " * 27)
            for key, text in entries.items()
        )

    return (
        "usage: kerasmlp [COMMAND] [--flag=value ...] [--flagfile=FILE]\n\n"
        f"Commands:\n{section({key: command.summary for key, command in COMMANDS.items()})}\n\n"
        f"Flags of {name} (a setting with no default follows the model and the data):\n"
        f"{section(flag_help(COMMANDS[name].settings))}"
    )
