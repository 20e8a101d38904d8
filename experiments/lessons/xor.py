"""Lesson 2. No line separates XOR's four points. Two hidden units can, but training finds it more easily with more."""

import keras
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import kerasmlp
from experiments.lessons.workbench import show_figure, show_table

POINTS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
LABELS = np.array([[0], [1], [1], [0]], np.float32)
STARTS, STEPS = 200, 1000


def best_line() -> keras.Model:
    """Three points out of four is the most that any line gets."""
    model = kerasmlp.build_linear(2, 1)
    model.set_weights([np.array([[10], [10]]), np.array([-5])])
    return model


def solution() -> keras.Model:
    """The first hidden unit counts the ones. The second wakes only when there are two, and overrules it."""
    model = kerasmlp.build_mlp(2, 1, hidden=[2], activation="relu")
    model.set_weights([np.ones((2, 2)), np.array([0, -1]), np.array([[10], [-20]]), np.array([-5])])
    return model


def points_right(model: keras.Model) -> int:
    return int(np.sum((model(POINTS).numpy() > 0) == LABELS))


def count_successes(width: int, starts: int) -> int:
    """Train from `starts` sets of random weights. One model serves them all, so that it is compiled only once."""
    model, optimizer = kerasmlp.build_mlp(2, 1, hidden=[width]), keras.optimizers.Adam(0.03)
    optimizer.build(model.trainable_variables)
    unused_optimizer = [variable.numpy() for variable in optimizer.variables]

    @tf.function(jit_compile=True)
    def fit() -> None:
        for _ in tf.range(STEPS):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(keras.losses.binary_crossentropy(LABELS, model(POINTS), from_logits=True))
            optimizer.apply(tape.gradient(loss, model.trainable_variables))

    successes = 0
    for seed in range(starts):
        model.set_weights(kerasmlp.build_mlp(2, 1, hidden=[width], seed=seed).get_weights())
        optimizer.set_weights(unused_optimizer)
        fit()
        successes += points_right(model) == 4
    return successes


def draw_boundaries(models: dict[str, keras.Model]) -> Figure:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    x1, x2 = np.meshgrid(*[np.linspace(-0.4, 1.4, 100)] * 2)
    for axes, (name, model) in zip(figure.subplots(1, 2), models.items(), strict=True):
        logits = model(np.column_stack([x1.ravel(), x2.ravel()])).numpy().reshape(x1.shape)
        axes.contourf(x1, x2, logits, [-np.inf, 0, np.inf], colors=["C0", "C1"], alpha=0.25)
        axes.contour(x1, x2, logits, [0], colors="black")
        for label, marker in enumerate("os"):
            axes.scatter(*POINTS[LABELS[:, 0] == label].T, s=120, marker=marker, label=f"label {label}")
        axes.set(title=f"{name}: {points_right(model)} of 4", xlabel="x₁", ylabel="x₂", xticks=[0, 1], yticks=[0, 1])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def main() -> None:
    show_figure("xor", draw_boundaries({"Linear": best_line(), "2-2-1 ReLU": solution()}))
    rows = [["Hidden units", "Starts that solve XOR", "Rate"]]
    for width in (2, 4, 16):
        successes = count_successes(width, STARTS)
        rows.append([str(width), f"{successes} of {STARTS}", f"{successes / STARTS:.0%}"])
    show_table("xor", rows)


if __name__ == "__main__":
    main()
