"""The figures, tables and charts of each section of the report."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.commands.describe import model_tables
from kerasmlp.commands.report import charts, measures
from kerasmlp.commands.report.diagnosis import diagnose, kept_epochs
from kerasmlp.commands.report.evidence import Evidence
from kerasmlp.commands.run import Run
from kerasmlp.predictor import intervals, summary, views
from kerasmlp.predictor.importance import permutation_importance
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.scores import Outcomes, Scores, ThresholdCurve, class_figures
from kerasmlp.predictor.thresholds import choose_threshold

# The values that one section of page.html shows, by name.
Section = dict[str, Any]

MAX_CLASSES_IN_MATRIX = 26
MAX_CONFUSED_PAIRS = 12
MAX_IMPORTANT_COLUMNS = 20
MAX_GALLERY_PICTURES = 20
MAX_POINTS_IN_TIME = 200
SECONDS_PER_DAY = 86_400
DEFAULT_THRESHOLD = 0.5
PREDICTION_INTERVAL_LEVEL = 0.9
# One line of the data summary quotes a feature's cells, which may be private. The page keeps only that line's title.
QUOTED_LEVELS = re.compile(r"^(Separate levels [^:]*):.*", re.DOTALL)


def build_sections(evidence: Evidence) -> dict[str, Any]:
    """Return each section's contents, by its name in page.html. A section that does not apply is left out."""
    run = evidence.run
    sections: dict[str, Any] = {
        "curves": _learning_curves(run),
        "layers": model_tables(run.predictor),
        "data_summary": [QUOTED_LEVELS.sub(r"\1: training printed them.", line) for line in run.schema.data_summary],
    }
    if run.schema.has_pictures and run.predictor.is_dense:
        sections["weights"] = _weight_gallery(run.predictor)
    if evidence.outcomes:
        sections |= _held_out_sections(evidence, evidence.outcomes)
    return sections


def _held_out_sections(evidence: Evidence, outcomes: Outcomes) -> dict[str, Any]:
    model = evidence.model
    schema = evidence.run.schema
    rows = evidence.rows
    sections: dict[str, Any] = {"score": _headline_score(evidence.scores, outcomes, evidence.clusters)}
    if schema.classes:
        sections["confusion"] = _confusion(outcomes, schema.classes)
        sections["calibration"] = _calibration(model, outcomes, evidence.clusters)
    else:
        sections["residuals"] = _residuals(outcomes)
        if rows and rows.time is not None:
            sections["over_time"] = _over_time(rows, outcomes, evidence.earlier_rows)
        # The intervals were fitted on the validation rows, so only test rows can check them.
        if rows and evidence.split == "test" and _has_prediction_intervals(model):
            sections["coverage"] = _interval_coverage(model, rows)
    if schema.task == "binary":
        sections["thresholds"] = _thresholds(outcomes, evidence.validation)
    if rows and schema.has_pictures:
        sections["mistakes"] = _mistake_gallery(model, outcomes, rows)
    elif rows and schema.source != "sparse":
        sections["importance"] = _importance(evidence.run, model, rows, evidence.split)
    return sections


def _headline_score(scores: Scores, outcomes: Outcomes, clusters: measures.Clusters) -> Section:
    name = summary.headline(scores)
    cluster_count = measures.count_clusters(outcomes, clusters)
    interval = measures.confidence_interval(name, outcomes, clusters) if cluster_count > 1 else None
    return {"name": name, "cluster_count": cluster_count, "interval": interval}


def _learning_curves(run: Run) -> Section:
    labels = {"loss": "log loss", "accuracy": "accuracy"} if run.schema.classes else {"rmse": "RMSE"}
    if run.predictor.head.headline == "deviance":
        labels = {"loss": "deviance"}
    history = run.metrics["history"]
    kept = kept_epochs(run.metrics)
    return {
        "charts": {label: charts.learning_curve(history, name, label, kept) for name, label in labels.items()},
        "diagnosis": diagnose(run.metrics, run.config),
    }


def _confusion(outcomes: Outcomes, classes: tuple) -> Section:
    """Return the whole confusion matrix or, for many classes, a picture of it and the commonest mistakes."""
    if len(classes) <= MAX_CLASSES_IN_MATRIX:
        _, matrix = views.confusion(outcomes, len(classes), MAX_CLASSES_IN_MATRIX)
        return {"matrix": matrix.tolist()}
    return {
        "overview": charts.confusion_overview(outcomes, len(classes)),
        "commonest_mistakes": _commonest_mistakes(outcomes, classes),
    }


def _commonest_mistakes(outcomes: Outcomes, classes: tuple) -> summary.Table:
    mistakes = outcomes[outcomes.predicted != outcomes.targets]
    pair_by_row = np.column_stack([mistakes.targets, mistakes.predicted])
    pairs, pair_indices = np.unique(pair_by_row, axis=0, return_inverse=True)
    counts = np.bincount(pair_indices.ravel(), weights=mistakes.weights)
    table = [["actual", "predicted", "examples"]]
    for index in np.argsort(-counts, kind="stable")[:MAX_CONFUSED_PAIRS]:
        actual, predicted = pairs[index]
        table.append([str(classes[actual]), str(classes[predicted]), views.format_count(counts[index])])
    return table


def _calibration(model: Predictor, outcomes: Outcomes, clusters: measures.Clusters) -> Section:
    binary = model.head.width == 1
    after = measures.reliability(outcomes, clusters, binary)
    before = None
    if model.head.temperature != 1:
        # This curve is drawn without intervals, so it needs no clusters.
        before = measures.reliability(outcomes, None, binary, calibrated=False)
    return {"before": before, "after": after, "chart": charts.reliability_diagram(before, after)}


def _thresholds(outcomes: Outcomes, validation: Outcomes | None) -> Section:
    """Suggest the threshold with the best F1 on `validation`, and show what it does on `outcomes`."""
    suggested = None
    if validation and _has_both_classes(validation):
        suggested = choose_threshold("f1", validation)
    table = [["threshold", "precision", "recall", "F1", "accuracy"]]
    for threshold in sorted({DEFAULT_THRESHOLD, suggested or DEFAULT_THRESHOLD}):
        table.append(_threshold_row(outcomes, threshold))
    curve = ThresholdCurve.from_ranking(outcomes.ranking[:, 0], outcomes.targets == 1, outcomes.weights)
    curve_charts = {}
    if curve.has_both_classes:
        curve_charts["ROC curve"] = charts.roc_curve(curve)
        curve_charts["Precision and recall by threshold"] = charts.precision_and_recall(curve, suggested)
    return {"suggested": suggested, "table": table, "charts": curve_charts}


def _has_both_classes(outcomes: Outcomes) -> bool:
    targets = outcomes.targets[outcomes.weights > 0]
    return bool(targets.min() < targets.max())


def _threshold_row(outcomes: Outcomes, threshold: float) -> list[str]:
    is_predicted_positive = outcomes.confidence[:, 0] >= threshold
    outcomes = replace(outcomes, predicted=is_predicted_positive.astype(int))
    _, positive_class = class_figures(outcomes, classes=2)
    cells = [summary.format_score(name, positive_class[name]) for name in ("precision", "recall", "f1")]
    return [f"{threshold:.4g}", *cells, summary.format_score("accuracy", outcomes.accuracy)]


def _residuals(outcomes: Outcomes) -> Section:
    has_weight = outcomes.weights > 0
    actual = outcomes.targets[has_weight]
    predicted = outcomes.predicted[has_weight]
    residuals = actual - predicted
    return {
        "charts": {
            "Predicted against actual": charts.scatter(actual, predicted, "actual", "predicted", ideal_slope=1),
            "Residuals": charts.scatter(predicted, residuals, "predicted", "actual − predicted", ideal_slope=0),
        },
        "max_points": charts.MAX_SCATTER_POINTS,
    }


def _over_time(rows: Rows, outcomes: Outcomes, earlier_rows: Rows | None) -> str:
    """Chart the targets of the `rows` beside their predictions, after those of any `earlier_rows`."""

    def means(rows: Rows, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert rows.time is not None
        times, weights = rows.time[rows.index], rows.read_weights()
        moments, moment_of_row = np.unique(times, return_inverse=True)
        stretches = moment_of_row // math.ceil(len(moments) / MAX_POINTS_IN_TIME)
        sizes = np.bincount(stretches, weights)
        times, values = (
            np.bincount(stretches, weights * each)[sizes > 0] / sizes[sizes > 0] for each in (times, values)
        )
        return (times * SECONDS_PER_DAY).astype("datetime64[s]") if rows.schema.has_dates_as_time else times, values

    earlier = means(earlier_rows, earlier_rows.read_targets()) if earlier_rows else None
    return charts.over_time(earlier, means(rows, outcomes.targets), means(rows, outcomes.predicted))


def _has_prediction_intervals(model: Predictor) -> bool:
    """Return whether the run kept enough errors: a conformal interval needs about level / (1 - level) of them."""
    count = len(model.conformal_scores)
    return math.ceil((count + 1) * PREDICTION_INTERVAL_LEVEL) <= count


def _interval_coverage(model: Predictor, rows: Rows) -> Section:
    """Measure the share of the targets that lie inside their prediction intervals, and the intervals' mean width."""
    sample = rows.counted().sample(intervals.MAX_ROWS)
    bounds_by_chunk = [
        intervals.interval(model, inputs, outputs[:, 0], PREDICTION_INTERVAL_LEVEL)
        for _, inputs, outputs in model.outputs(sample)
    ]
    low, high = np.hstack(bounds_by_chunk)
    targets = sample.read_targets()
    weights = sample.read_weights()
    return {
        "level": PREDICTION_INTERVAL_LEVEL,
        "share": np.average((low <= targets) & (targets <= high), weights=weights),
        "width": np.average(high - low, weights=weights),
    }


def _importance(run: Run, model: Predictor, rows: Rows, split: str) -> Section:
    if split == "validation" and summary.is_cross_validated(run.metrics):
        # The whole ensemble has trained on every one of these rows, so one fold's members are scored on that fold.
        model = model.of_fold(0)
        rows = replace(rows, index=run.folder.read_splits().validation(0))
    importances = list(permutation_importance(model, rows).items())
    return {"top_columns": importances[:MAX_IMPORTANT_COLUMNS], "column_count": math.prod(run.schema.input_shape)}


def _mistake_gallery(model: Predictor, outcomes: Outcomes, rows: Rows) -> list[tuple[str, str, str, str]]:
    """Return the picture, the label, the prediction and any file name of each of the mistakes with the highest loss."""
    worst = outcomes.worst(MAX_GALLERY_PICTURES)
    if not len(worst):
        return []
    pictures = [charts.thumbnail(pixels) for pixels in views.row_pictures(rows[worst])]
    labels, predictions = views.answers(model, outcomes[worst])
    files = rows.kept["file"][rows.index[worst]] if "file" in rows.kept else [""] * len(worst)
    # The folders above the class's own may say who the user is.
    names = ["/".join(Path(file).parts[-2:]) for file in files]
    return list(zip(pictures, labels, predictions, names, strict=True))


def _weight_gallery(model: Predictor) -> list[tuple[str, Any]]:
    """Return pictures and captions: of a linear model's outputs, or of the strongest units of an MLP's first layer."""
    first_kernel, *later_kernels = model.members[0].kernels.values()
    if later_kernels:
        # A unit's strength is the norm of its incoming weights times the norm of its outgoing ones.
        strengths = np.linalg.norm(first_kernel, axis=0) * np.linalg.norm(later_kernels[0], axis=1)
        units = np.argsort(-strengths)
        captions: tuple = tuple(f"unit {unit}" for unit in units)
    else:
        units = np.arange(first_kernel.shape[1])
        # A binary model's one output is that of its last class, and a regression has no classes.
        captions = model.schema.classes[-model.head.width :] or ("prediction",)
    pictures = [charts.thumbnail(pixels) for pixels in views.weight_pictures(model, units[:MAX_GALLERY_PICTURES])]
    return list(zip(pictures, captions[:MAX_GALLERY_PICTURES], strict=True))
