"""Lesson 6. One body serves three tasks: only the last layer and the loss change."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import kerasmlp
from experiments.lessons.workbench import SEEDS, show_figure, show_table, train, validation_accuracy
from experiments.pages import spread

ROWS, NOISE = 1200, 0.1


def curve(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    x = random.uniform(-1, 1, ROWS)
    return x[:, None], np.sin(6 * x) + x + random.normal(0, NOISE, ROWS)


def rings(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    labels = np.arange(ROWS) % 2
    return scatter(0.4 + 0.5 * labels, random.uniform(0, 2 * np.pi, ROWS), NOISE, random), labels


def spirals(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    labels, radius = np.arange(ROWS) % 3, random.uniform(0.1, 1, ROWS)
    return scatter(radius, 5 * radius + labels * 2 * np.pi / 3, NOISE / 2, random), labels


def scatter(radius: np.ndarray, angle: np.ndarray, noise: float, random: np.random.Generator) -> np.ndarray:
    return random.normal(np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]), noise)


def draw_fit(axes: Axes, run: kerasmlp.Run, x: np.ndarray, y: np.ndarray) -> None:
    if run.metrics["task"] == "regression":
        grid = np.linspace(-1, 1, 300)[:, None]
        axes.scatter(x[:400], y[:400], s=5, color="gray")
        axes.plot(grid, run.predict(grid), color="C3")
    else:
        grid = np.stack(np.meshgrid(*[np.linspace(-1.25, 1.25, 250)] * 2), axis=-1)
        regions = run.predict(grid.reshape(-1, 2)).reshape(250, 250)
        axes.imshow(
            regions, "tab10", vmin=0, vmax=9, alpha=0.25, origin="lower", extent=[-1.25, 1.25] * 2, aspect="auto"
        )
        axes.scatter(*x[:400].T, s=5, c=y[:400], cmap="tab10", vmin=0, vmax=9)
    axes.set(xticks=[], yticks=[])


def main() -> None:
    figure = Figure(figsize=(8, 5.4), layout="constrained")
    rows = [["Data", "Task", "Outputs", "Validation score", "Linear", "MLP"]]
    for make, column in zip((curve, rings, spirals), figure.subplots(2, 3).T, strict=True):
        x, y = make(np.random.default_rng(0))
        scores = []
        for model, axes in zip(("linear", "mlp"), column, strict=True):
            settings = {"model": model, "effort": "low", "validation_split": 0.5, "test_split": 0}
            runs = [train(x, y, seed=seed, **settings) for seed in SEEDS]
            task = runs[0].metrics["task"]  # Inferred from the targets.
            if task == "regression":
                scores.append(spread([run.metrics["validation"]["rmse"] for run in runs], ".3f"))
            else:
                scores.append(validation_accuracy(runs))
            draw_fit(axes, runs[0], x, y)
            axes.set_title(f"{task}, {model}")
        score = "RMSE" if task == "regression" else "accuracy, %"
        rows.append([make.__name__, task, str(runs[0].model.output_shape[-1]), score, *scores])
    show_table("heads", rows)
    show_figure("heads", figure)


if __name__ == "__main__":
    main()
