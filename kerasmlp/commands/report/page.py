"""What each section of the page shows. The words around the figures are in page.html."""

import math
import re
import shlex
from dataclasses import replace
from typing import Any

import jinja2
import numpy as np

from kerasmlp.commands.describe import model_tables
from kerasmlp.commands.report import charts, measures
from kerasmlp.commands.report.diagnosis import diagnose
from kerasmlp.commands.report.evidence import Evidence
from kerasmlp.commands.run import Run
from kerasmlp.predictor import intervals, summary, views
from kerasmlp.predictor.importance import permutation_importance
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.scores import Curve, Outcomes, class_figures
from kerasmlp.predictor.thresholds import choose_threshold

Section = dict[str, Any]
MAX_CLASSES, MAX_PAIRS, MAX_COLUMNS, MAX_PICTURES = 26, 12, 20, 20
COVERAGE = 0.9
# The one line of the account that quotes a feature's cells. The page keeps its title.
QUOTED_LEVELS = re.compile(r"^(Separate levels [^:]*):.*", re.DOTALL)


def render(evidence: Evidence) -> str:
    run, outcomes, rows = evidence.run, evidence.outcomes, evidence.rows
    model, schema = run.predictor, run.schema
    sections: dict[str, Any] = {"curves": _curves(run), "layers": model_tables(model)}
    sections["account"] = [QUOTED_LEVELS.sub(r"\1: training printed them.", line) for line in schema.account]
    if schema.has_pictures:
        sections["weights"] = _weights(model)
    if outcomes:
        name, units = summary.headline(evidence.scores), measures.count_units(outcomes, evidence.clusters)
        bounds = measures.interval(name, outcomes, evidence.clusters) if units > 1 else None
        sections["score"] = {"name": name, "units": units, "interval": bounds}
        if schema.classes:
            sections["classes"] = _classes(outcomes, schema.classes)
            sections["calibration"] = _calibration(outcomes, evidence.clusters, model)
        else:
            sections["residuals"] = _residuals(outcomes)
            sections["coverage"] = _coverage(model, rows) if rows and evidence.split == "test" else None
        if schema.task == "binary":
            sections["thresholds"] = _thresholds(outcomes, evidence.validation)
        if rows and schema.has_pictures:
            worst = outcomes.worst(MAX_PICTURES)
            pictures = map(charts.picture, views.row_pictures(rows[worst]) if len(worst) else ())
            sections["mistakes"] = list(zip(pictures, *views.answers(model, outcomes[worst]), strict=True))
        elif rows and schema.source != "sparse":
            sections |= {"importance": _importance(run, rows, evidence.split), "columns": math.prod(schema.input_shape)}
    loader = jinja2.PackageLoader("kerasmlp.commands.report", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.globals |= {"summary": summary, "format_score": summary.format_score, "quote": shlex.quote}
    environment.globals |= {"format_count": views.format_count, "MAX_POINTS": charts.MAX_POINTS}
    return environment.get_template("page.html").render(vars(evidence) | sections)


def _curves(run: Run) -> Section:
    labels = {"loss": "log loss", "accuracy": "accuracy"} if run.schema.classes else {"rmse": "RMSE"}
    kept = [member["best_epoch"] for member in run.metrics.get("members") or [run.metrics]]
    sentence, warns = diagnose(run.metrics, run.config)
    drawn = {label: charts.learning_curve(run.metrics["history"], name, label, kept) for name, label in labels.items()}
    return {"charts": drawn, "sentence": sentence, "warns": warns}


def _classes(outcomes: Outcomes, names: tuple) -> Section:
    """The confusion matrix: whole, or for many classes a picture of it and its largest mistakes by name."""
    if len(names) <= MAX_CLASSES:
        return {"matrix": views.confusion(outcomes, len(names), MAX_CLASSES)[1].tolist()}
    wrong = outcomes[outcomes.predicted != outcomes.targets]
    pairs, positions = np.unique(np.column_stack([wrong.targets, wrong.predicted]), axis=0, return_inverse=True)
    counts = np.bincount(positions.ravel(), wrong.weights)
    largest = np.argsort(-counts, kind="stable")[:MAX_PAIRS]
    lines = [(names[pairs[i, 0]], names[pairs[i, 1]], views.format_count(counts[i])) for i in largest]
    overview = charts.confusion_overview(outcomes, len(names))
    return {"overview": overview, "pairs": [("actual", "predicted", "examples"), *lines]}


def _calibration(outcomes: Outcomes, clusters: np.ndarray | None, model: Predictor) -> Section:
    binary, temperature = model.head.width == 1, model.head.temperature
    after = measures.reliability(outcomes, clusters, binary)
    before = measures.reliability(outcomes, None, binary, calibrated=False) if temperature != 1 else None
    return {"before": before, "after": after, "chart": charts.reliability_diagram(before, after)}


def _thresholds(outcomes: Outcomes, validation: Outcomes | None) -> Section:
    has_both = validation and np.ptp(validation.targets[validation.weights > 0])
    suggested = choose_threshold("f1", validation) if has_both else None
    table = [["threshold", "precision", "recall", "F1", "accuracy"]]
    for threshold in sorted({0.5, suggested or 0.5}):
        decided = replace(outcomes, predicted=(outcomes.confidence[:, 0] >= threshold).astype(int))
        figures = class_figures(decided, 2)[1] | {"accuracy": decided.accuracy}
        table.append([f"{threshold:.4g}", *(summary.format_score("f1", figures[key.lower()]) for key in table[0][1:])])
    curve = Curve.of(outcomes.ranking[:, 0], outcomes.targets == 1, outcomes.weights)
    drawn = (charts.roc(curve), charts.by_threshold(curve, suggested)) if curve.has_both else None
    return {"suggested": suggested, "table": table, "charts": drawn}


def _residuals(outcomes: Outcomes) -> dict[str, str]:
    predicted, actual = (side[outcomes.weights > 0] for side in (outcomes.predicted, outcomes.targets))
    return {
        "Predicted against actual": charts.scatter(actual, predicted, ("actual", "predicted"), slope=1),
        "Residuals": charts.scatter(predicted, actual - predicted, ("predicted", "actual − predicted"), slope=0),
    }


def _coverage(model: Predictor, rows: Rows) -> Section | None:
    if len(model.conformal) * (1 - COVERAGE) < COVERAGE:
        return None
    rows = rows.counted().sample(intervals.MAX_ROWS)
    low, high = np.hstack(
        [intervals.interval(model, inputs, y[:, 0], COVERAGE) for _, inputs, y in model.outputs(rows)]
    )
    inside = (low <= rows.read_targets()) & (rows.read_targets() <= high)
    share, width = np.average([inside, high - low], axis=1, weights=rows.read_weights())
    return {"level": COVERAGE, "share": share, "width": width}


def _importance(run: Run, rows: Rows, split: str) -> list[tuple[str, float]]:
    model = run.predictor
    if split == "validation" and "folds" in run.metrics[split]:
        # Each of these rows trained all members but its own fold's.
        model, rows = model.of_fold(0), replace(rows, index=run.folder.read_splits().validation(0))
    return list(permutation_importance(model, rows).items())[:MAX_COLUMNS]


def _weights(model: Predictor) -> list[tuple[str, Any]]:
    """The linear model's templates, or those of the hidden units that weigh most on the next layer."""
    kernel, *later = model.members[0].kernels.values()
    units, captions = np.arange(kernel.shape[1]), model.schema.classes[-model.head.width :] or ("prediction",)
    if later:
        units = np.argsort(-np.linalg.norm(kernel, axis=0) * np.linalg.norm(later[0], axis=1))
        captions = tuple(f"unit {unit}" for unit in units)
    return list(zip(map(charts.picture, views.weight_pictures(model, units[:MAX_PICTURES])), captions, strict=False))
