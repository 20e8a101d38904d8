"""What each section of the page shows. The words around the figures are in page.html."""

import math
from collections import Counter
from typing import Any

import jinja2
import numpy as np

from kerasmlp.data.dataset import Examples
from kerasmlp.engine.networks import dense_stack
from kerasmlp.model.probabilities import log_probabilities, predicted_classes
from kerasmlp.model.schema import Schema
from kerasmlp.model.scores import NAMES, class_table, format_score, headline, score_table
from kerasmlp.model.sizes import layer_table
from kerasmlp.commands.planning import stored_layers
from kerasmlp.commands.prediction import Run
from kerasmlp.commands.report import charts, measures
from kerasmlp.commands.report.diagnosis import diagnose
from kerasmlp.commands.report.evidence import Evidence, Scored
from kerasmlp.commands.report.importance import permutation_importance

Section = dict[str, Any]
MOST_CLASSES = 26
MOST_PAIRS = 12
MOST_COLUMNS = 20
MOST_PICTURES = 20
# Encoding an input takes about as long as this many multiply-adds.
OPERATIONS_AN_INPUT = 50


def render(evidence: Evidence) -> str:
    run, scored, examples = evidence.run, evidence.scored, evidence.examples
    schema = run.schema
    drawable = schema.source == "pictures" and len(schema.input_shape) > 1
    sections: dict[str, Any] = {"curves": _curves(run), "layers": layer_table(stored_layers(run.folder))}
    if drawable:
        sections["weights"] = _weights(run)
    if scored:
        sections["score"] = _score(scored, schema)
        sections["needs_examples"] = "Worst mistakes" if drawable else "Permutation importance"
        if schema.task == "regression":
            sections["residuals"] = _residuals(scored)
        else:
            sections["classes"] = _classes(scored, schema)
            sections["calibration"] = _calibration(scored, run.metrics["temperature"])
        if schema.task == "binary":
            sections["thresholds"] = _thresholds(scored, evidence.validation)
        if examples and drawable:
            sections["mistakes"] = _mistakes(scored, examples, schema)
        elif examples:
            sections |= {"importance": _importance(run, examples), "columns": math.prod(schema.input_shape)}
    loader = jinja2.PackageLoader("kerasmlp.commands.report", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.globals |= {"format_score": format_score, "NAMES": NAMES, "headline": headline(schema.task)}
    environment.globals["MOST_POINTS"] = charts.MOST_POINTS
    return environment.get_template("page.html").render(vars(evidence) | sections)


def _score(scored: Scored, schema: Schema) -> Section:
    if schema.task == "regression":
        interval: tuple = measures.rmse_interval(scored.outputs[:, 0] - scored.targets)
    else:
        interval = measures.share_interval(scored.scores["accuracy"], scored.scores["examples"])
    return {"interval": interval, "table": score_table(scored.scores)}


def _curves(run: Run) -> Section:
    labels = {"loss": "log loss", "accuracy": "accuracy"} if run.schema.classes else {"rmse": "RMSE"}
    history, kept = run.metrics["history"], run.metrics["best_epoch"]
    sentence, warns = diagnose(run.metrics)
    drawn = {label: charts.learning_curve(history, name, label, kept) for name, label in labels.items()}
    return {"charts": drawn, "sentence": sentence, "warns": warns}


def _classes(scored: Scored, schema: Schema) -> Section:
    """The confusion matrix: whole, or for many classes a picture of it and its largest mistakes by name."""
    names, targets, predicted = schema.classes, scored.targets, predicted_classes(scored.outputs)
    pairs = Counter(zip(targets.tolist(), predicted.tolist(), strict=True))
    section = {"table": class_table(scored.scores)}
    if len(names) <= MOST_CLASSES:
        numbers = range(len(names))
        return section | {"matrix": [[pairs[actual, guess] for guess in numbers] for actual in numbers]}
    wrong = [(names[actual], names[guess], count) for (actual, guess), count in pairs.most_common() if actual != guess]
    overview = charts.confusion_overview(targets, predicted, len(names))
    return section | {"overview": overview, "pairs": [("actual", "predicted", "examples"), *wrong[:MOST_PAIRS]]}


def _calibration(scored: Scored, temperature: float) -> Section:
    after = measures.reliability(scored.outputs, scored.targets)
    # The saved logits are already divided by the temperature.
    before = measures.reliability(scored.outputs, scored.targets, temperature) if temperature != 1 else None
    return {"before": before, "after": after, "chart": charts.reliability_diagram(before, after)}


def _thresholds(scored: Scored, validation: Scored | None) -> Section:
    suggested = measures.best_threshold(validation.outputs, validation.targets) if validation else None
    shares, shown = measures.claims(scored.outputs), sorted({0.5, suggested or 0.5})
    names, figures = (
        ("precision", "recall", "f1", "accuracy"),
        measures.decisions(shares, scored.targets, np.array(shown)),
    )
    table = [["threshold", "precision", "recall", "F1", "accuracy"]]
    for index, threshold in enumerate(shown):
        values = {name: getattr(figures, name)[index] for name in names}
        table.append([f"{threshold:g}", *(format_score(k, None if np.isnan(v) else v) for k, v in values.items())])
    return {
        "suggested": suggested,
        "table": table,
        "roc": charts.roc(measures.roc_curve(scored.outputs, scored.targets)),
        "chart": charts.by_threshold(measures.decisions(shares, scored.targets, measures.THRESHOLDS), suggested),
    }


def _residuals(scored: Scored) -> dict[str, str]:
    predicted, actual = scored.outputs[:, 0], scored.targets
    return {
        "Predicted against actual": charts.scatter(actual, predicted, ("actual", "predicted"), slope=1),
        "Residuals": charts.scatter(predicted, actual - predicted, ("predicted", "actual − predicted"), slope=0),
    }


def _importance(run: Run, examples: Examples) -> list[tuple[str, float]]:
    layers, columns = stored_layers(run.folder), run.schema.columns
    operations = sum(layer.multiply_adds for layer in layers) + OPERATIONS_AN_INPUT * layers[0].inputs
    rises = permutation_importance(run.forward, examples, run.schema.task, operations)
    return [(columns[i].name if columns else f"column {i}", rise) for i, rise in rises.items()][:MOST_COLUMNS]


def _weights(run: Run) -> list[tuple[str, Any]]:
    """The linear model's templates, or those of the hidden units that weigh most on the next layer."""
    schema = run.schema
    kernel, *later = (layer.kernel.numpy() for layer in dense_stack(run.network))
    if later:
        units = np.argsort(-np.linalg.norm(kernel, axis=0) * np.linalg.norm(later[0], axis=1))
        captions: Any = [f"unit {unit}" for unit in range(len(units))]
    else:
        units, captions = np.arange(schema.outputs), schema.classes[-schema.outputs :] or ["prediction"]
    shape = (*schema.input_shape[:2], -1)
    return [(charts.weight_picture(kernel[:, unit].reshape(shape)), captions[unit]) for unit in units[:MOST_PICTURES]]


def _mistakes(scored: Scored, examples: Examples, schema: Schema) -> list[tuple[str, Any, Any]]:
    """The wrong answers with the highest loss: each picture, its label and the prediction."""
    if schema.task == "regression":
        worst = np.argsort(-np.abs(scored.outputs[:, 0] - scored.targets))[:MOST_PICTURES]
        sides = [[format_score("", value) for value in side[worst]] for side in (scored.targets, scored.outputs[:, 0])]
    else:
        predicted = predicted_classes(scored.outputs)
        wrong = np.flatnonzero(predicted != scored.targets)
        right_share = log_probabilities(scored.outputs[wrong])[np.arange(len(wrong)), scored.targets[wrong]]
        worst = wrong[np.argsort(right_share)[:MOST_PICTURES]]
        sides = [[str(schema.classes[index]) for index in side[worst]] for side in (scored.targets, predicted)]
    pixels = examples[worst].read_features()
    # Some data sets use only a few grey levels, such as 0 to 16.
    pictures = [charts.picture(np.atleast_3d(one)) for one in pixels / pixels.max(initial=1)]
    return list(zip(pictures, *sides, strict=True))
