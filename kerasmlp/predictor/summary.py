"""Scores and sizes in words and tables, as the commands print them."""

import shlex
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from kerasmlp.console import format_table
from kerasmlp.predictor.network import count_parameters, layer_names
from kerasmlp.predictor.scores import Scores

NAMES = {
    "accuracy": "accuracy",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "precision": "precision",
    "recall": "recall",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
}
SHARES = ("accuracy", "precision", "recall", "f1")
NO_BETTER = "This model is no better than guessing: its loss is not clearly below that of ignoring the input."
QUESTIONS = {"time": "rows later than any in training, by {}", "group": "a {} that training never saw"}


def headline(scores: Mapping[str, Any]) -> str:
    """The name of the score that stands for a run. A ranking score needs rows of more than one class."""
    name = scores.get("headline", "")
    return name if scores.get(name) is not None else "rmse" if "rmse" in scores else "accuracy"


def format_score(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if name in SHARES:
        return f"{value:.2%}"
    if name in ("r2", "roc_auc", "average_precision"):
        return f"{value:z.4f}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def score_table(scores: Scores) -> list[list[str]]:
    """A header, then each score beside the trivial guess's."""
    regression = "rmse" in scores
    names = {name: label for name, label in NAMES.items() if name in scores} | (
        {} if regression else {"loss": "log loss"}
    )
    header = ["", "model", "guessing the mean" if regression else "guessing the commonest"]
    sides = (scores, scores["baseline"])
    return [header, *([label, *(format_score(name, side[name]) for side in sides)] for name, label in names.items())]


def class_table(scores: Scores) -> list[list[str]]:
    figures = ("precision", "recall", "f1")
    rows = [
        [str(row["class"]), f"{row['examples']:,}", *(format_score(name, row[name]) for name in figures)]
        for row in scores["per_class"]
    ]
    return [["class", "examples", "precision", "recall", "F1"], *rows]


def layer_table(widths: list[int], looked_up: int = 0) -> list[list[str]]:
    """A header, a row for each layer and a total. `looked_up` counts the weights outside the Dense layers."""
    rows = [["layer", "kernel", "bias", "output", "parameters", "multiply-adds"]]
    rows += [["encoder", "", "", f"(batch, {widths[0]})", f"{looked_up:,}", ""]] if looked_up else []
    for name, (inputs, units) in zip(layer_names(len(widths) - 2), pairwise(widths), strict=True):
        sizes = [f"{(inputs + 1) * units:,}", f"{inputs * units:,}"]
        rows.append([name, f"({inputs}, {units})", f"({units},)", f"(batch, {units})", *sizes])
    multiply_adds = sum(inputs * units for inputs, units in pairwise(widths))
    return [*rows, ["total", "", "", "", f"{count_parameters(widths, looked_up):,}", f"{multiply_adds:,}"]]


def score_line(split: str, scores: Scores) -> str:
    name = headline(scores)
    folds = [fold[name] for fold in scores.get("folds", ()) if fold[name] is not None]
    spread = f" ± {format_score(name, float(np.std(folds, ddof=1)))} over {len(folds)} folds," if len(folds) > 1 else ""
    split = "Cross-validated" if "folds" in scores else split
    return f"{split} {NAMES[name]}: {format_score(name, scores[name])}{spread} on {scores['examples']:,} examples"


def best_scores(metrics: Mapping[str, Any]) -> tuple[str, Scores | None]:
    return ("Test", metrics["test"]) if metrics["test"] else ("Validation", metrics["validation"])


def transfer_lines(metrics: Mapping[str, Any]) -> list[str]:
    """Where random rows flatter the model: both scores, the question that each answers, and the flag for the second."""
    lines, scores = [], metrics["validation"] or metrics["test"]
    for entry in metrics.get("transfer", ()):
        name, flag = headline(entry), shlex.quote(f"--{entry['by']}={entry['column']}")
        mixed = f"{format_score(name, scores[name])} on random rows, like those it trained on, but " if scores else ""
        lines.append(
            f"The {NAMES[name]} is {mixed}{format_score(name, entry[name])} on "
            f"{QUESTIONS[entry['by']].format(entry['column'])}. If that is what it will meet, train with {flag}."
        )
    return lines


def verdict(scores: Scores | None) -> list[str]:
    return [NO_BETTER] if scores and not scores.get("beats_guessing", True) else []


def format_evaluation(scores: Scores) -> str:
    classes = [format_table(class_table(scores)), ""] if "per_class" in scores else []
    return "\n".join([*classes, format_table(score_table(scores)), score_line("Test", scores), *verdict(scores)])


def format_result(metrics: Mapping[str, Any], *whereabouts: str) -> str:
    """A finished run's best available score, anything that qualifies it, and where the run is."""
    split, scores = best_scores(metrics)
    if scores:
        folded = split == "Test" and "folds" in (metrics["validation"] or ())
        lines = [format_table(score_table(scores)), *([score_line("", metrics["validation"])] if folded else [])]
        lines.append(score_line(split, scores))
    else:
        name = headline(metrics["history"][-1])
        lines = [f"Training {name}: {format_score(name, metrics['history'][-1][name])}, with no rows held out"]
    return "\n".join([*lines, *metrics["caveats"], *transfer_lines(metrics), *whereabouts, *verdict(scores)])
