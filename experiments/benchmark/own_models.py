"""`kerasmlp.fit` beside `Model.fit`, and photographs with and without a backbone."""

from experiments.benchmark.measure import Bench, median
from experiments.pages import markdown, spread

MODELS = {
    "linear": "784-10",
    "mlp": "784-256-128-10",
    "regularised": "The same, with batch normalisation and dropout",
    "convolutional": "Two convolutions, on 12,000 rows",
}
BACKBONE = "hf://facebook/dinov2-small"


def fit(bench: Bench) -> str:
    rows = [["Model", "Epoch (s)", "`Model.fit`'s", "Speed-up", "Whole call (s)", "`Model.fit`'s", "Speed-up"]]
    for model, title in MODELS.items():
        results = bench.in_turn(
            {
                trainer: lambda _, model=model, trainer=trainer: bench.peer("own_model", model=model, trainer=trainer)
                for trainer in ("kerasmlp", "keras")
            }
        )
        cells = []
        for figure in ("epoch", "call"):
            ours, theirs = median(results["kerasmlp"], figure), median(results["keras"], figure)
            cells += [f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}x"]
        rows.append([title, *cells])
    return markdown(rows)


def photographs(bench: Bench) -> str:
    if bench.photos is None:
        raise SystemExit("This part needs --photos; docs/performance.md says what the folder holds.")
    data = {"train_data": bench.photos / "train", "test_data": bench.photos / "test"}
    results = bench.in_turn(
        {
            "The default MLP, on pixels": lambda seed: bench.kerasmlp(seed=seed, **data),
            f"`--backbone={BACKBONE}`": lambda seed: bench.kerasmlp(seed=seed, backbone=BACKBONE, **data),
        }
    )
    rows = [["Job", "Test accuracy (%)", "Process (s)", "Peak MB"]]
    for name, runs in results.items():
        accuracy = spread([100 * run["accuracy"] for run in runs])
        rows.append([name, accuracy, f"{median(runs, 'process'):.1f}", f"{median(runs, 'megabytes'):.0f}"])
    return markdown(rows)
