"""The settings of the commands that use a finished run."""

import re
from dataclasses import dataclass
from pathlib import Path

from kerasmlp.errors import UserError
from kerasmlp.settings.config import Reading
from kerasmlp.settings.spec import setting


def _is_threshold(text: str) -> bool:
    number = re.sub("^(recall|precision):", "", text)
    return text == "f1" or (bool(re.fullmatch(r"(\d+\.?|\.\d)\d*(e-\d+)?", number)) and float(number) <= 1)


@dataclass(frozen=True)
class RunOptions(Reading):
    model_dir: str = setting("", str, "The folder of a finished run.")
    model: str = setting("", str, "For a run whose model has layers of your own, the Python file that defines them.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("model_dir")

    def require(self, name: str) -> None:
        if not getattr(self, name):
            raise UserError(f"--{name} is required. {self.specs()[name].help}")


@dataclass(frozen=True)
class ScoringOptions(RunOptions):
    test_data: str | None = setting(None, str, "Labelled examples to use instead of the run's own test rows.")
    data_dir: str | None = setting(None, str, "Where tfds keeps the run's data set, if it has moved.")


@dataclass(frozen=True)
class PredictOptions(RunOptions):
    input: str = setting("", str, "A table, an .npy array, a picture or a folder of pictures.")
    output: str | None = setting(
        None,
        str,
        "A .csv or .parquet file to write, instead of CSV on standard output.",
        valid=(lambda path: Path(path).suffix.lower() in (".csv", ".parquet"), "a .csv or .parquet file"),
    )
    keep: tuple[str, ...] = setting((), str, "Input columns to copy, as typed, ahead of the prediction.", many=True)
    threshold: str | None = setting(
        None,
        str,
        "Probability from which a binary model predicts the positive class: 0.5. With recall:0.8, precision:0.9 or "
        "f1, it is chosen on the validation rows.",
        valid=(_is_threshold, "from 0 to 1, or like recall:0.8, precision:0.9 or f1"),
    )
    interval: float | None = setting(
        None,
        float,
        "For regression, add bounds that hold this share of the targets, such as 0.9.",
        valid=(lambda level: 0 < level < 1, "between 0 and 1"),
    )
    explain: bool = setting(False, bool, "Add each column's effect on each prediction, as effect_<column>.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("input")


@dataclass(frozen=True)
class ExportOptions(ScoringOptions):
    format: str = setting("saved_model", str, "The format to write.", choices=("saved_model", "litert", "onnx"))
    output: str = setting("", str, "The file to write, or for a SavedModel the folder of its versions.")
    int8: bool = setting(False, bool, "Store LiteRT's weights as int8, and report the change in the score.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("output")
        if self.int8 and self.format != "litert":
            raise UserError("--int8 needs --format=litert.")


@dataclass(frozen=True)
class ReportOptions(ScoringOptions):
    output: str | None = setting(None, str, "The HTML file to write: report.html in the run folder by default.")
