"""Write the tables of docs/commands.md from the settings themselves."""

from experiments.pages import markdown, publish
from kerasmlp.flags import COMMANDS, flag_help
from kerasmlp.settings.config import Config, Reading


def flag_tables() -> str:
    reading, training = flag_help(Reading), flag_help(Config)
    sections = [_section("Reading files", "Every command takes these.", reading)]
    for name, command in COMMANDS.items():
        also_trains = issubclass(command.settings, Config) and name != "train"
        shared = training if also_trains else reading
        own = {flag: text for flag, text in flag_help(command.settings).items() if flag not in shared}
        sections.append(_section(name, command.summary + " It takes every flag of `train`." * also_trains, own))
    return "\n\n".join(sections)


def _section(title: str, summary: str, flags: dict[str, str]) -> str:
    rows = [[f"`{flag}`", text] for flag, text in flags.items()]
    return "\n\n".join([f"## {title}", summary, *([markdown([["Flag", "Meaning"], *rows])] if rows else [])])


if __name__ == "__main__":
    publish("commands.md", "flags", flag_tables())
