"""How good a model's outputs are, beside always guessing the commonest class or the mean."""

from typing import Any

import numpy as np

from kerasmlp.console import format_table
from kerasmlp.model.probabilities import log_probabilities, predicted_classes
from kerasmlp.model.schema import Schema, Task

Scores = dict[str, Any]
NAMES = {
    "accuracy": "accuracy",
    "roc_auc": "ROC AUC",
    "precision": "precision",
    "recall": "recall",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
}
SHARES = ("accuracy", "precision", "recall", "f1")


def headline(task: Task) -> str:
    """The name of the score that stands for a run."""
    return "rmse" if task == "regression" else "accuracy"


def quick_scores(outputs: np.ndarray, targets: np.ndarray, task: Task) -> dict[str, float]:
    """The loss, which is log loss or mean squared error, and the headline score."""
    if task == "regression":
        loss = float(np.mean((outputs[:, 0] - targets) ** 2))
        return {"loss": loss, "rmse": loss**0.5}
    loss = float(-log_probabilities(outputs)[np.arange(len(targets)), targets].mean())
    return {"loss": loss, "accuracy": float(np.mean(predicted_classes(outputs) == targets))}


def trivial_output(targets: np.ndarray, schema: Schema) -> list[float]:
    """What a model that ignores its input should give: the mean, or the classes' shares as logits."""
    if schema.task == "regression":
        return [float(targets.mean())]
    logits = np.log(np.maximum(np.bincount(targets, minlength=len(schema.classes)), 0.5))
    return (logits[1:] - logits[0] if schema.task == "binary" else logits).tolist()


def score(outputs: np.ndarray, targets: np.ndarray, schema: Schema, trivial: list[float]) -> Scores:
    """Every score of `outputs`. A score that the rows leave undefined is None."""
    guesses = np.broadcast_to(np.array(trivial), outputs.shape)
    scores = {"examples": len(targets), **_summary(outputs, targets, schema.task)}
    scores["baseline"] = _summary(guesses, targets, schema.task)
    if schema.classes:
        figures = _class_figures(predicted_classes(outputs), targets, len(schema.classes))
        scores["per_class"] = [{"class": name} | row for name, row in zip(schema.classes, figures, strict=True)]
    return scores


def _summary(outputs: np.ndarray, targets: np.ndarray, task: Task) -> Scores:
    scores: Scores = dict(quick_scores(outputs, targets, task))
    if task == "regression":
        scores["mae"] = float(np.abs(outputs[:, 0] - targets).mean())
        scores["r2"] = float(1 - scores["loss"] / targets.var()) if np.ptp(targets) else None
    if task == "binary":
        positive = _class_figures(predicted_classes(outputs), targets, 2)[1]
        scores |= {
            "roc_auc": roc_auc(outputs[:, 0], targets),
            **{name: positive[name] for name in ("precision", "recall")},
        }
    return scores


def _class_figures(predicted: np.ndarray, targets: np.ndarray, classes: int) -> list[Scores]:
    counts = (
        np.bincount(rows, minlength=classes).tolist() for rows in (targets[predicted == targets], predicted, targets)
    )
    return [
        {
            "examples": present,
            "precision": _ratio(right, claimed),
            "recall": _ratio(right, present),
            "f1": _ratio(2 * right, claimed + present),
        }
        for right, claimed, present in zip(*counts, strict=True)
    ]


def roc_auc(ranking: np.ndarray, targets: np.ndarray) -> float | None:
    """The chance that a positive row outranks a negative one, with ties as halves."""
    negatives, positives = np.sort(ranking[targets == 0]), ranking[targets == 1]
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return _ratio(beaten.sum() / 2, len(negatives) * len(positives))


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def format_score(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if name in SHARES:
        return f"{value:.2%}"
    if name in ("r2", "roc_auc"):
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


def format_scores(split: str, scores: Scores) -> str:
    """The score table, closed by a line with the headline score."""
    name = "rmse" if "rmse" in scores else "accuracy"
    sentence = f"{split} {NAMES[name]}: {format_score(name, scores[name])} on {scores['examples']:,} examples"
    return f"{format_table(score_table(scores))}\n{sentence}"


def format_evaluation(scores: Scores) -> str:
    classes = f"{format_table(class_table(scores))}\n\n" if "per_class" in scores else ""
    return classes + format_scores("Test", scores)
