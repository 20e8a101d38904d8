"""Scores and sizes in words and tables, as the commands print them.

In this module `scores` are those of one split, and `metrics` are the whole of a run's metrics.json.
"""

import shlex
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from kerasmlp.console import format_table
from kerasmlp.predictor.member import count_parameters, layer_names
from kerasmlp.predictor.scores import Scores

# Rows of cells, of which the first is the header.
Table = list[list[str]]

# Each score's printed name by its key, in the order of the table of scores.
NAMES = {
    "accuracy": "accuracy",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "precision": "precision",
    "recall": "recall",
    "deviance": "deviance",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
}
PERCENTAGE_SCORES = ("accuracy", "precision", "recall", "f1")
FOUR_DECIMAL_SCORES = ("r2", "roc_auc", "average_precision")
NO_BETTER = "This model is no better than guessing: its loss is not clearly below that of ignoring the input."
REFITTED = "The scores are of a model that had not seen the latest rows. The saved model has learned them too."


def headline(scores: Mapping[str, Any]) -> str:
    """Return the key of the score that stands for a run."""
    preferred = scores.get("headline", "")
    # The preferred score can be undefined, as average precision is on rows of a single class.
    if scores.get(preferred) is not None:
        return preferred
    return "rmse" if "rmse" in scores else "accuracy"


def format_score(name: str, value: float | None) -> str:
    """Format a score as suits its key, `name`. With an unknown key it is formatted like a loss."""
    if value is None:
        return "-"
    if name in PERCENTAGE_SCORES:
        return f"{value:.2%}"
    if name in FOUR_DECIMAL_SCORES:
        return f"{value:z.4f}"
    if 1e4 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def score_table(scores: Scores) -> Table:
    """Return each score beside that of the baseline, which ignores its input."""
    labels = {name: label for name, label in NAMES.items() if name in scores}
    if "rmse" in scores:
        baseline_title = "guessing the mean"
    else:
        baseline_title = "guessing the commonest"
        labels["loss"] = "log loss"
    columns = {"model": scores, baseline_title: scores["baseline"]}
    if naive := scores.get("naive"):
        columns["naive forecast"] = naive
    table = [["", *columns]]
    for name, label in labels.items():
        table.append([label, *(format_score(name, column[name]) for column in columns.values())])
    return table


def total_remarks(scores: Scores) -> list[str]:
    """Return a line with a regression's predicted total beside the true one; or none."""
    if "true_total" not in scores:
        return []
    predicted, true = (format_score("total", scores[key]) for key in ("predicted_total", "true_total"))
    return [f"The predictions add up to {predicted}, and the targets to {true}."]


def verdicts(scores: Scores) -> list[str]:
    """Return a sentence for each simple rival, a guess or a naive forecast, that the model does not beat."""
    sentences = [NO_BETTER] if is_no_better_than_baseline(scores) else []
    if (naive := scores.get("naive")) and naive["loss"] < scores["loss"]:
        name = headline(scores)
        figures = f"{NAMES[name]} {format_score(name, naive[name])} against {format_score(name, scores[name])}"
        sentences.append(f"The naive forecast, which copies {naive['forecast']}, beats this model: {figures}.")
    return sentences


def class_table(scores: Scores) -> Table:
    """Return each class's number of examples, precision, recall and F1."""
    table = [["class", "examples", "precision", "recall", "F1"]]
    for row in scores["per_class"]:
        cells = [format_score(name, row[name]) for name in ("precision", "recall", "f1")]
        table.append([str(row["class"]), f"{row['examples']:,}", *cells])
    return table


def layer_table(widths: list[int], looked_up: int = 0) -> Table:
    """Return each layer's shapes and cost, and their totals.

    Args:
        widths: The width of the encoded input, and then that of each Dense layer.
        looked_up: The number of learned weights outside the Dense layers, such as those of embeddings.
    """
    table = [["layer", "kernel", "bias", "output", "parameters", "multiply-adds"]]
    if looked_up:
        table.append(["encoder", "", "", f"(batch, {widths[0]})", f"{looked_up:,}", ""])
    for name, (inputs, units) in zip(layer_names(len(widths) - 2), pairwise(widths), strict=True):
        shapes = [f"({inputs}, {units})", f"({units},)", f"(batch, {units})"]
        table.append([name, *shapes, f"{(inputs + 1) * units:,}", f"{inputs * units:,}"])
    multiply_adds = sum(inputs * units for inputs, units in pairwise(widths))
    table.append(["total", "", "", "", f"{count_parameters(widths, looked_up):,}", f"{multiply_adds:,}"])
    return table


def score_title(split: str, scores: Scores) -> str:
    """Return `split`, such as "Test", unless the scores are cross-validated or are of rows that were trained on."""
    if scores.get("is_training_score"):
        return "Training"
    return "Cross-validated" if "folds" in scores else split


def trained_on_remarks(split: str, scores: Scores | None) -> list[str]:
    """Return a sentence about the rows of `split`, such as "test", that the model has trained on; or none."""
    if not scores or not scores.get("trained_on"):
        return []
    known = "the model has trained on them or on their group"
    if scores["is_training_score"]:
        return [f"The {split} rows give only a training score, which says little about new data: {known}."]
    return [f"Left out {scores['trained_on']:,} of the {split} rows: {known}."]


def score_line(split: str, scores: Scores) -> str:
    """Return the headline score in a line. `split` is as for `score_title`."""
    name = headline(scores)
    line = f"{score_title(split, scores)} {NAMES[name]}: {format_score(name, scores[name])}"
    fold_values = [fold_scores[name] for fold_scores in scores.get("folds", ()) if fold_scores[name] is not None]
    if len(fold_values) > 1:
        deviation = float(np.std(fold_values, ddof=1))
        line += f" ± {format_score(name, deviation)} over {len(fold_values)} folds,"
    return f"{line} on {scores['examples']:,} examples"


def is_cross_validated(metrics: Mapping[str, Any]) -> bool:
    """Return whether a run's validation scores come from out-of-fold predictions."""
    return bool(metrics["validation"]) and "folds" in metrics["validation"]


def is_no_better_than_baseline(scores: Scores) -> bool:
    """Return whether the scores were compared with the baseline's, and did not clearly beat them."""
    return not scores.get("beats_guessing", True)


def describe_shifted_rows(shifted_scores: Scores) -> str:
    """Say which rows an entry of `metrics["transfer"]` was scored on: later ones, or those of new groups."""
    column = shifted_scores["column"]
    if shifted_scores["by"] == "time":
        return f"rows later than any in training, by {column}"
    return f"a {column} that training never saw"


def split_flag(shifted_scores: Scores) -> str:
    """Return the flag, quoted for a shell, that splits the rows as an entry of `metrics["transfer"]` did."""
    return shlex.quote(f"--{shifted_scores['by']}={shifted_scores['column']}")


def format_evaluation(scores: Scores) -> str:
    """Return what `evaluate` prints."""
    lines = []
    if "per_class" in scores:
        lines += [format_table(class_table(scores)), ""]
    lines += [format_table(score_table(scores)), *total_remarks(scores), score_line("Test", scores)]
    return "\n".join([*lines, *trained_on_remarks("test", scores), *verdicts(scores)])


def format_result(metrics: Mapping[str, Any], *whereabouts: str) -> str:
    """Return a finished run's most trustworthy score, and anything that qualifies it.

    Args:
        metrics: The contents of the run's metrics.json.
        *whereabouts: Further lines, which say where the run is.
    """
    lines = _score_lines(metrics)
    for split in ("validation", "test"):
        lines += trained_on_remarks(split, metrics[split])
    if metrics.get("before_refit"):
        lines.append(REFITTED)
    lines += [*metrics["caveats"], *_shift_warnings(metrics), *whereabouts]
    scores = metrics["test"] or metrics["validation"]
    if scores:
        lines += verdicts(scores)
    return "\n".join(lines)


def _score_lines(metrics: Mapping[str, Any]) -> list[str]:
    """Show the test scores, or else the validation scores, or else the last epoch's training score."""
    test, validation = metrics["test"], metrics["validation"]
    if test:
        lines = [format_table(score_table(test)), *total_remarks(test)]
        if is_cross_validated(metrics):
            lines.append(score_line("Validation", validation))
        return [*lines, score_line("Test", test)]
    if validation:
        return [format_table(score_table(validation)), *total_remarks(validation), score_line("Validation", validation)]
    last_epoch = metrics["history"][-1]
    name = headline(last_epoch)
    return [f"Training {name}: {format_score(name, last_epoch[name])}, with no rows held out"]


def _shift_warnings(metrics: Mapping[str, Any]) -> list[str]:
    """Where a random split flatters the model, give its score beside that of a split by time or by group."""
    random_split_scores = metrics["validation"] or metrics["test"]
    warnings = []
    for shifted_scores in metrics.get("transfer", ()):
        name = headline(shifted_scores)
        finding = f"{format_score(name, shifted_scores[name])} on {describe_shifted_rows(shifted_scores)}"
        if random_split_scores:
            usual = format_score(name, random_split_scores[name])
            finding = f"{usual} on random rows, like those it trained on, but {finding}"
        warnings.append(
            f"The {NAMES[name]} is {finding}. If that is what it will meet, train with {split_flag(shifted_scores)}."
        )
    return warnings
