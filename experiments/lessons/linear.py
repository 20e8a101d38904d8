"""Lesson 1. A linear model gives each class a weighted sum of the inputs, its logit; softmax makes probabilities."""

import keras
import numpy as np
from matplotlib.figure import Figure

import kerasmlp
from experiments.lessons.workbench import show_figure, show_table, train


def first_class_loss(outputs: np.ndarray, from_logits: bool) -> float:
    """The cross-entropy, -log(probability of the true class), where the first class is the true one."""
    return float(keras.losses.sparse_categorical_crossentropy(np.array(0), outputs, from_logits=from_logits))


def softmax(logits: np.ndarray) -> np.ndarray:
    # Taking the largest logit off changes no ratio, and keeps exp from overflowing.
    powers = np.exp(logits - logits.max())
    return powers / powers.sum()


def worked_example() -> tuple[np.ndarray, np.ndarray, float]:
    """The logits, probabilities and loss of x = [2, -1]."""
    model = kerasmlp.build_linear(2, 2)
    weights, biases = np.array([[0.5, 0.25], [-0.5, 0.75]]), np.array([0.1, -0.1])
    model.set_weights([weights.T, biases])  # Keras keeps a column for each class.
    logits = model(np.array([[2.0, -1.0]])).numpy()[0]
    return logits, softmax(logits), first_class_loss(logits, from_logits=True)


def losses_when_wrong_by(gap: float) -> tuple[float, float, float]:
    """The loss of the logits [0, gap] in float32, computed in three ways. For a large gap it should be the gap."""
    logits = np.array([0, gap], np.float32)
    with np.errstate(divide="ignore"):
        by_hand = float(-np.log(softmax(logits)[0]))
    return by_hand, first_class_loss(softmax(logits), from_logits=False), first_class_loss(logits, from_logits=True)


def draw_templates(kernel: np.ndarray) -> Figure:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    limit = np.quantile(np.abs(kernel), 0.995)
    for digit, axes in enumerate(figure.subplots(2, 5).flat):
        image = axes.imshow(kernel[:, digit].reshape(28, 28), cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set(title=str(digit), xticks=[], yticks=[])
    figure.colorbar(image, ax=figure.axes, label="weight: red for the digit, blue against")
    return figure


def main() -> None:
    logits, probabilities, loss = worked_example()
    rows = [
        ["x = [2, -1]", "First class (true)", "Second class"],
        ["Logit", *(f"{logit:.2f}" for logit in logits)],
        ["Probability", *(f"{probability:.3f}" for probability in probabilities)],
        ["Loss", f"{loss:.3f}", ""],
    ]
    show_table("linear", rows)

    rows = [["Logits (the first is true)", "-log(softmax)", "Keras's loss on probabilities", "Keras's loss on logits"]]
    for gap in (10, 50, 200, 1000):
        rows.append([f"[0, {gap}]", *(f"{loss:.1f}" for loss in losses_when_wrong_by(gap))])
    show_table("large_logits", rows)

    kernel, _ = train(model="linear").model.get_weights()
    show_figure("templates", draw_templates(kernel))


if __name__ == "__main__":
    main()
