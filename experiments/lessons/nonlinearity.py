"""Lesson 3. Without a nonlinearity between them, any number of Dense layers is one Dense layer."""

import keras
import numpy as np

import kerasmlp
from experiments.lessons.workbench import SEEDS, show_table, train, validation_accuracy

# The defaults follow the model, so all three get this one recipe and differ in their layers alone.
RECIPE = {
    "optimizer": "adam",
    "learning_rate": 0.005,
    "schedule": "linear",
    "label_smoothing": 0,
    "batch_size": 256,
    "epochs": 8,
}
MODELS = {
    "Linear, 784-10": {"model": "linear"},
    "784-64-32-10, `--activation=linear`": {"hidden": [64, 32], "activation": "linear"},
    "784-64-32-10, `--activation=relu`": {"hidden": [64, 32], "activation": "relu"},
}


def collapse(stack: keras.Model, *preprocessing: keras.Layer) -> keras.Model:
    """Multiply the layers out into a linear model: (xA + a)B + b = x(AB) + (aB + b)."""
    first, *others = [layer for layer in stack.layers if isinstance(layer, keras.layers.Dense)]
    kernel, bias = first.get_weights()
    for layer in others:
        next_kernel, next_bias = layer.get_weights()
        kernel, bias = kernel @ next_kernel, bias @ next_kernel + next_bias
    single = kerasmlp.build_linear(stack.input_shape[1:], len(bias), preprocessing=preprocessing)
    single.set_weights([kernel, bias])
    return single


def largest_change(run: kerasmlp.Run) -> float:
    """How far collapsing moves any logit of any validation picture."""
    pictures = run.reload_dataset().validation.read_features().astype(np.float32)
    single = collapse(run.model, run.model.get_layer("encoder"))  # The encoder scales the pixels.
    return float(np.abs(single(pictures) - run.model(pictures)).max())


def main() -> None:
    rows = [["Model", "Parameters", "Validation accuracy, %", "Largest change of a logit when collapsed"]]
    for name, layers in MODELS.items():
        runs = [train(**layers, **RECIPE, seed=seed) for seed in SEEDS]
        change = max(largest_change(run) for run in runs)
        rows.append([name, f"{runs[0].metrics['parameters']:,}", validation_accuracy(runs), f"{change:.3g}"])
    show_table("nonlinearity", rows)


if __name__ == "__main__":
    main()
