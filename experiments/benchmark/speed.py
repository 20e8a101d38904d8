"""Speed on MNIST: equal work, the linear job from start to finish, and time to accuracy."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

from matplotlib.figure import Figure

from experiments.benchmark.measure import PROGRAM, RECIPES, Bench, Figures, measure, median
from experiments.pages import IMAGES, markdown, spread

NETS: list[dict[str, Any]] = [
    {"hidden": [], "batch_size": 128, "epochs": 12},
    {"hidden": [256, 128], "batch_size": 128, "epochs": 6},
    {"hidden": [1024, 1024], "batch_size": 256, "epochs": 3},
    {"hidden": [1024, 1024], "batch_size": 256, "epochs": 3, "precision": "bfloat16"},
]
PLAIN_ADAM = {"optimizer": "adam", "learning_rate": 0.001, "schedule": "constant", "validation_split": 0}
PYTORCH_RECIPE = {"hidden": [256, 128], "batch_size": 1024, "epochs": 2, "learning_rate": 0.3, "label_smoothing": 0.1}


def equal_work(bench: Bench) -> str:
    rates = bench.peer("product_rate")
    rows = [
        ["Net, batch", "Trainer", "Epoch (s)", "Over ours", "Compile (s)", "Training (s)", "Process (s)", "Peak MB"]
    ]
    epochs = {}
    for net in NETS:
        widths, precision = [784, *net["hidden"], 10], net.get("precision", "float32")
        title = f"{'-'.join(map(str, widths))}, {net['batch_size']}" + (", bfloat16" if "precision" in net else "")
        results = bench.in_turn({name: _ignoring_round(run) for name, run in _contestants(bench, net).items()})
        seconds = {name: median(runs, "epoch") for name, runs in results.items()}
        # Forward, kernel gradients, and input gradients for all but the first layer.
        multiply_adds = 3 * sum(a * b for a, b in pairwise(widths)) - widths[0] * widths[1]
        epochs[title] = seconds | {"matrix-product floor": 60_000 * 2 * multiply_adds / rates[precision]}
        for name, epoch in epochs[title].items():
            others = _process_cells(results[name]) if name in results else [""] * 4
            rows.append(
                [title * (name == "kerasmlp"), name, f"{epoch:.3f}", f"{epoch / seconds['kerasmlp']:.2f}x", *others]
            )
    _plot(epochs)
    floor = " and ".join(f"{rates[name] / 1e9:.0f} GFLOP/s in {name}" for name in ("float32", "bfloat16"))
    return f"{markdown(rows)}\n\nLarge products ran at {floor}."


def _contestants(bench: Bench, net: dict[str, Any]) -> dict[str, Callable[[], Figures]]:
    both = {
        "kerasmlp": partial(bench.kerasmlp, model="mlp" if net["hidden"] else "linear", **PLAIN_ADAM, **net),
        "PyTorch, fused Adam": partial(bench.peer, "pytorch", **net),
    }
    float32_only = {
        "JAX, scan": partial(bench.peer, "jax_scan", **net),
        "scikit-learn": partial(bench.peer, "sklearn_mlp", **net),
        "Keras fit": partial(bench.peer, "keras_fit", **net),
        "Keras fit, tuned": partial(bench.peer, "keras_fit", tuned=True, **net),
    }
    return dict(both if "precision" in net else both | float32_only)


def _ignoring_round(run: Callable[[], Figures]) -> Callable[[int], Figures]:
    return lambda _: run()


def _process_cells(runs: list[Figures]) -> list[str]:
    return [
        *(f"{median(runs, name):.2f}" for name in ("compile", "training", "process")),
        f"{median(runs, 'megabytes'):.0f}",
    ]


def _plot(epochs: dict[str, dict[str, float]]) -> None:
    figure = Figure((10, 5), layout="constrained")
    for axes, (title, seconds) in zip(figure.subplots(2, 2).flat, epochs.items(), strict=True):
        colours = ["#1f6feb", *["#9aa4af"] * (len(seconds) - 2), "#d8dee4"]
        axes.bar_label(axes.barh(list(seconds), list(seconds.values()), color=colours), fmt="%.3f", padding=3)
        axes.set(title=title, xlabel="seconds an epoch", ylim=(6.6, -0.6), xlim=(0, 1.18 * max(seconds.values())))
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(IMAGES / "equal_work.png", dpi=90)


def main_job(bench: Bench) -> str:
    bench.kerasmlp(model="linear", epochs=1)  # Prepares the data, for both.
    results = bench.in_turn(
        {
            "`kerasmlp --model=linear`": lambda seed: bench.kerasmlp(model="linear", seed=seed),
            "The usual `tfds.load` and `fit` script": lambda _: bench.peer("usual_script"),
            "`kerasmlp` (the default MLP)": lambda seed: bench.kerasmlp(seed=seed),
            "`kerasmlp --help`": lambda _: measure([*PROGRAM, "--help"])[0],
        },
        rounds=5,
    )
    rows = [["Job", "Process (s)", "Peak MB", "Test accuracy (%)"]]
    for name, runs in results.items():
        accuracy = _accuracy(runs) if "accuracy" in runs[0] else ""
        rows.append([name, f"{median(runs, 'process'):.2f}", f"{median(runs, 'megabytes'):.0f}", accuracy])
    ours, usual = (median(runs, "process") for runs in list(results.values())[:2])
    return f"{markdown(rows)}\n\nThe usual script takes {usual / ours:.2f} times as long as the linear job."


def time_to_accuracy(bench: Bench) -> str:
    pytorch = partial(bench.peer, "pytorch", optimizer="muon", **PYTORCH_RECIPE)
    results = bench.in_turn(
        {
            "`mnist_fast.flags`": lambda seed: bench.kerasmlp(flagfile=RECIPES / "mnist_fast.flags", seed=100 + seed),
            "PyTorch, Muon, bfloat16": lambda seed: pytorch(precision="bfloat16", seed=100 + seed),
            "PyTorch, Muon, bfloat16, given the projection": lambda seed: pytorch(
                precision="bfloat16", directions=64, seed=100 + seed
            ),
            "PyTorch, Muon, float32": lambda seed: pytorch(seed=100 + seed),
        },
        rounds=10,
    )
    ours = median(results["`mnist_fast.flags`"], "training")
    rows = [
        ["Trainer", "Test accuracy (%)", "Training over ours", "Compile (s)", "Training (s)", "Process (s)", "Peak MB"]
    ]
    for name, runs in results.items():
        rows.append([name, _accuracy(runs), f"{median(runs, 'training') / ours:.2f}x", *_process_cells(runs)])
    return markdown(rows)


def recipe(name: str, seeds: int, bench: Bench) -> str:
    """Score a frozen recipe on the test set, over seeds that its tuning did not use."""
    data_dir = bench.data_dir if name == "fashion_mnist" else None
    train = partial(bench.kerasmlp, flagfile=RECIPES / f"{name}.flags", data_dir=data_dir)
    runs = bench.in_turn({name: lambda seed: train(seed=100 + seed)}, seeds)[name]
    each = ", ".join(f"{100 * run['accuracy']:.2f}" for run in runs)
    times = f"{median(runs, 'training'):.1f} s of training, {median(runs, 'process'):.1f} s in all"
    return f"- `{name}.flags`: **{_accuracy(runs)}%** in {times}. By seed: {each}."


def _accuracy(runs: list[Figures]) -> str:
    return spread([100 * run["accuracy"] for run in runs])
