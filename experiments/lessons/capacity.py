"""Lesson 5. What width, depth and activation buy on MNIST, and why a good fit proves neither skill nor honest odds."""

import keras
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import kerasmlp
from experiments.lessons.workbench import SEEDS, show_figure, show_table, train, validation_accuracy


def compare_shapes() -> kerasmlp.Run:
    """Show the table, and return its last run."""
    rows = [["Hidden layers", "Parameters", "ReLU accuracy, %", "ReLU seconds", "GELU accuracy, %", "GELU seconds"]]
    for hidden in ([32], [32, 32, 32], [256], [256, 256, 256]):
        cells = []
        for activation in ("relu", "gelu"):
            runs = [train(hidden=hidden, activation=activation, epochs=2, directions=0, seed=seed) for seed in SEEDS]
            seconds = np.median([sum(epoch["seconds"] for epoch in run.metrics["history"]) for run in runs])
            cells += [validation_accuracy(runs), f"{seconds:.2f}"]
        rows.append(["-".join(map(str, hidden)), f"{runs[0].metrics['parameters']:,}", *cells])
    show_table("shapes", rows)
    return runs[-1]


def memorise(pictures: np.ndarray, labels: np.ndarray, axes: Axes) -> None:
    rows = [["Labels", "Training accuracy, %", "Validation accuracy, %"]]
    for name, colour, targets in (
        ("true", "C0", labels),
        ("shuffled", "C3", np.random.default_rng(0).permutation(labels)),
    ):
        run = train(pictures, targets, hidden=[512], epochs=30, batch_size=250, validation_split=0.5, test_split=0)
        history = run.metrics["history"]
        curves = 100 * np.array([[epoch["accuracy"], epoch["val_accuracy"]] for epoch in history])
        for curve, split, style in zip(curves.T, ("training", "validation"), ("-", "--"), strict=True):
            axes.plot(range(1, len(curve) + 1), curve, style, color=colour, label=f"{name} labels, {split}")
        rows.append([name, *(f"{accuracy:.1f}" for accuracy in curves[-1])])
    axes.set(title="Memorising", xlabel="epoch", ylabel="accuracy, %", ylim=(0, 103))
    axes.legend(loc="center right")
    show_table("memorising", rows)


def reliability(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Sort the answers into ten bins by confidence. Return each used bin's count, mean confidence and accuracy."""
    confidence, right = keras.ops.softmax(logits).numpy().max(axis=1), logits.argmax(axis=1) == labels
    bins = np.minimum(10 * confidence, 9).astype(int)
    return np.array(
        [(sum(bins == i), confidence[bins == i].mean(), right[bins == i].mean()) for i in np.unique(bins)]
    ).T


def calibrate(run: kerasmlp.Run, axes: Axes) -> None:
    # The temperature was fitted on the validation rows, so it is judged on the test rows.
    test = run.reload_dataset().test
    logits, labels = run.model(test.read_features()).numpy(), test.read_targets()
    rows = [["Calibration", "Temperature", "Accuracy, %", "Mean confidence, %", "Calibration error, points"]]
    fitted = run.metrics["temperature"]
    for name, temperature in ("before", 1), ("after", fitted):
        # The saved model has already divided its logits by the fitted temperature.
        counts, confidence, accuracy = reliability(logits * fitted / temperature, labels)
        means = np.average([accuracy, confidence, abs(accuracy - confidence)], axis=1, weights=counts)
        rows.append([name, f"{temperature:.2f}", *(f"{100 * mean:.2f}" for mean in means)])
        axes.plot(100 * confidence[counts >= 20], 100 * accuracy[counts >= 20], "o-", label=f"{name} calibration")
    axes.plot([0, 100], [0, 100], ":", color="gray", label="right as often as it claims")
    axes.set(title="Reliability", xlabel="confidence, %", ylabel="accuracy, %")
    axes.legend(loc="lower right")
    show_table("calibration", rows)


def main() -> None:
    run = compare_shapes()
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    few = run.reload_dataset().train[:4000]
    memorise(few.read_features(), few.read_targets(), left)
    calibrate(run, right)
    show_figure("capacity", figure)


if __name__ == "__main__":
    main()
