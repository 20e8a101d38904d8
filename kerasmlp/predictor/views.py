"""What both TensorBoard and the report show of a model: its confusions, and its mistakes and weights as pictures."""

import numpy as np

from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.scores import Outcomes

RED, BLUE = np.array([178, 24, 43]), np.array([33, 102, 172])


def confusion(outcomes: Outcomes, classes: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The `most` classes that take part in the most mistakes, and their confusion matrix."""
    wrong = outcomes[outcomes.predicted != outcomes.targets]
    involved = np.bincount(np.append(wrong.targets, wrong.predicted), np.tile(wrong.weights, 2), classes)
    shown = np.sort(np.argsort(-involved, kind="stable")[:most])
    return shown, outcomes.confusion(shown)


def format_count(weight: float) -> str:
    return f"{weight:,.0f}" if weight >= 100 else f"{weight:.3g}"


def answers(model: Predictor, outcomes: Outcomes) -> list[list[str]]:
    """The rows' targets, and then their predictions, as text."""
    classes, sides = model.schema.classes, (outcomes.targets, outcomes.predicted)
    return [[str(classes[value]) if classes else f"{value:.7g}" for value in side] for side in sides]


def row_pictures(rows: Rows) -> np.ndarray:
    """RGB pictures at full contrast, since some data sets use only a few grey levels, such as 0 to 16."""
    pixels = rows.read_features()
    pixels = pixels.reshape(*pixels.shape[:3], -1) * (255 / pixels.max(initial=1))
    return np.rint(pixels if pixels.shape[3] == 3 else pixels[..., :1].repeat(3, axis=3)).astype(np.uint8)


def weight_pictures(model: Predictor, units: np.ndarray) -> np.ndarray:
    """Some units of the first layer as RGB pictures. Colours vary about grey; else red is positive, blue negative."""
    kernel = next(iter(model.members[0].kernels.values())).T[units]
    levels = (kernel / np.maximum(np.abs(kernel).max(axis=1, keepdims=True), 1e-30)).reshape(
        len(units), *model.schema.input_shape[:2], -1
    )
    return (127.5 * (1 + levels)).astype(np.uint8) if levels.shape[3] == 3 else shades(levels.mean(axis=3))


def shades(values: np.ndarray) -> np.ndarray:
    """From blue at -1, through white, to red at 1."""
    colours = np.where(values[..., None] > 0, RED, BLUE)
    return (255 - np.abs(values[..., None]) * (255 - colours)).astype(np.uint8)
