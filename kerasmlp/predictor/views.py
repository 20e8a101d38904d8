"""What both TensorBoard and the report show of a model: its confusion matrix, its mistakes and its weights."""

import numpy as np

from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.scores import Outcomes

RED = np.array([178, 24, 43])
BLUE = np.array([33, 102, 172])


def confusion(outcomes: Outcomes, classes: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the confusion matrix of the classes that take part in the most mistakes.

    Args:
        outcomes: A classifier's outcomes.
        classes: The number of classes that the model has.
        most: The largest number of classes to show.

    Returns:
        The sorted indices of the classes, of shape (shown,), and their weighted matrix, of shape (shown, shown).
    """
    mistakes = outcomes[outcomes.predicted != outcomes.targets]
    # A mistake counts for both its true class and its predicted class.
    labels = np.append(mistakes.targets, mistakes.predicted)
    mistakes_by_class = np.bincount(labels, weights=np.tile(mistakes.weights, 2), minlength=classes)
    shown = np.sort(np.argsort(-mistakes_by_class, kind="stable")[:most])
    return shown, outcomes.confusion(shown)


def format_count(weight: float) -> str:
    """Format a weighted count of rows, which need not be a whole number."""
    return f"{weight:,.0f}" if weight >= 100 else f"{weight:.3g}"


def answers(model: Predictor, outcomes: Outcomes) -> list[list[str]]:
    """Return two lists of text: the rows' targets, and their predictions."""
    classes = model.schema.classes

    def as_texts(values: np.ndarray) -> list[str]:
        if classes:
            return [str(classes[index]) for index in values]
        return [f"{number:.7g}" for number in values]

    return [as_texts(outcomes.targets), as_texts(outcomes.predicted)]


def row_pictures(rows: Rows) -> np.ndarray:
    """Return the rows as uint8 RGB pictures of shape (rows, height, width, 3)."""
    pixels = rows.read_features()
    count, height, width = pixels.shape[:3]
    # The contrast is stretched because some data sets use only a few grey levels, such as 0 to 16.
    pixels = pixels.reshape(count, height, width, -1) * (255 / pixels.max(initial=1))
    if pixels.shape[3] != 3:
        pixels = pixels[..., :1].repeat(3, axis=3)
    return np.rint(pixels).astype(np.uint8)


def weight_pictures(model: Predictor, units: np.ndarray) -> np.ndarray:
    """Draw the weights of some units of the first layer, each scaled by its own largest weight.

    For RGB inputs, each channel shows its own weights, and grey is zero. Otherwise red is positive and blue negative.

    Args:
        model: A model of pictures.
        units: Shape (count,). The indices of the units to draw.

    Returns:
        uint8 RGB pictures of shape (count, height, width, 3).
    """
    first_kernel = next(iter(model.members[0].kernels.values()))
    weights = first_kernel.T[units]
    largest = np.maximum(np.abs(weights).max(axis=1, keepdims=True), 1e-30)
    height, width = model.schema.input_shape[:2]
    scaled = (weights / largest).reshape(len(units), height, width, -1)
    if scaled.shape[3] == 3:
        return (127.5 * (1 + scaled)).astype(np.uint8)
    return shades(scaled.mean(axis=3))


def shades(values: np.ndarray) -> np.ndarray:
    """Colour `values` from blue at -1, through white, to red at 1. The result is uint8, of shape (*values.shape, 3)."""
    colours = np.where(values[..., None] > 0, RED, BLUE)
    return (255 - np.abs(values[..., None]) * (255 - colours)).astype(np.uint8)
