"""config.flags: a run's settings, as a flagfile that repeats it."""

from pathlib import Path

from kerasmlp.errors import UserError
from kerasmlp.runs import files
from kerasmlp.settings.config import RUNTIME_SETTINGS, Config
from kerasmlp.settings.spec import as_text

FINGERPRINT = "the data's fingerprint"


def write_config(path: Path, config: Config) -> None:
    # The folder is left out, so that the flagfile starts a new run and the folder can be moved.
    values = {name: getattr(config, name) for name in Config.specs() if name != "model_dir"}
    lines = [f"--{name}={as_text(value)}\n" for name, value in values.items() if value is not None]
    with files.atomic(path) as draft:
        draft.write_text("".join(lines), "utf-8", "surrogateescape")


def read_config(path: Path) -> Config:
    text = path.read_text("utf-8", "surrogateescape") if path.is_file() else ""
    pairs = (line.removeprefix("--").partition("=") for line in text.split("\n") if line.startswith("--"))
    values = {name: value for name, _, value in pairs}
    # --profile is written last, so a file that has all of it is whole.
    if values.get("profile") not in ("true", "false"):
        raise UserError(f"{path} is missing or cut short. Repeat the training command to mend it.")
    return Config.from_names(values | {"model_dir": path.parent})


def identity(config: Config) -> dict[str, str]:
    """The settings that two runs must share to be the same run, as flags and their values."""
    values = {name: getattr(config, name) for name in Config.specs() if name not in RUNTIME_SETTINGS}
    return {f"--{name}": as_text(value) for name, value in values.items() if value is not None}


def differences(here: dict[str, str], there: dict[str, str]) -> str:
    """How two identities differ, in words; or nothing."""
    sides = {name: (there.get(name, "open"), here.get(name, "open")) for name in here | there}
    return "; ".join(f"{name} is {old} there and {new} here" for name, (old, new) in sides.items() if old != new)
