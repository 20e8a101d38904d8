"""Large inputs, several workers, and every command other than `train`."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from experiments.benchmark.measure import PROGRAM, Bench, Figures, as_flags, measure, median, run_figures
from experiments.benchmark.peers.common import mnist
from experiments.pages import markdown

ADAM = {"optimizer": "adam", "validation_split": 0, "test_split": 0, "epochs": 3}
WARM_PREDICTION = """
import sys, timeit, numpy as np, kerasmlp
run, pictures = kerasmlp.load(sys.argv[1]), np.load(sys.argv[2])
square = np.ones((2048, 2048), np.float32)
calls = {lambda: run.predict(pictures[:1]): 500, lambda: run.predict(pictures): 7, lambda: square @ square: 7}
print(*(np.median(timeit.repeat(call, number=1, repeat=count)) for call, count in calls.items()))
"""


def slabs(bench: Bench) -> str:
    pixels, labels = mnist()
    rows = [["Rows", "`--slab_mb`", "Epoch (s)", "Over MNIST's", "Peak MB"]]
    first = 0.0
    for copies, slab_mb in ((1, 1024), (10, 1024), (10, 128), (10, 48)):
        path = bench.scratch / f"copies_{copies}.npz"
        np.savez(path, x=np.tile(pixels, (copies, 1)).reshape(-1, 28, 28, 1), y=np.tile(labels, copies))
        figures = bench.kerasmlp(train_data=path, slab_mb=slab_mb, batch_size=128, **ADAM)
        first = first or figures["epoch"]
        cells = [f"{figures['epoch']:.2f}", f"{figures['epoch'] / first:.1f}x", f"{figures['megabytes']:.0f}"]
        rows.append([f"{copies * len(labels):,}", str(slab_mb), *cells])
    return markdown(rows)


def workers(bench: Bench) -> str:
    rows = [["Batch", "One worker, epoch (s)", "Two workers, epoch (s)", "Speed-up"]]
    for batch_size in (128, 1024, 4096):
        one, two = (_on_workers(bench, count, batch_size)["epoch"] for count in (1, 2))
        rows.append([str(batch_size), f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}x"])
    return markdown(rows)


def _on_workers(bench: Bench, count: int, batch_size: int) -> Figures:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    flags = as_flags(ADAM | {"batch_size": batch_size, "model_dir": bench.scratch / f"workers_{count}_{batch_size}"})

    def worker(index: int) -> Figures:
        tf_config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) if count > 1 else ""
        return measure(["taskset", "-c", str(index), *PROGRAM, *flags], TF_CONFIG=tf_config)[0]

    with ThreadPoolExecutor() as pool:
        return list(pool.map(worker, range(count)))[0]


def commands(bench: Bench) -> str:
    files = _write_inputs(bench.scratch)
    digits, table, wide = (bench.scratch / name for name in ("digits", "table", "wide"))
    out = bench.scratch / "out"
    on_digits, on_table = f"--model_dir={digits}", f"--model_dir={table}"
    jobs = {
        "train, MNIST": [on_digits],
        "train, MNIST as a CSV of 785 columns": [
            *(f"--train_data={files['train.csv']}", f"--test_data={files['t10k.csv']}"),
            *("--target=label", f"--model_dir={wide}"),
        ],
        "train, 1,000,000 rows by 20 columns": [f"--train_data={files['million.csv']}", "--target=y", on_table],
        "describe, MNIST": ["describe"],
        "evaluate, MNIST": ["evaluate", on_digits],
        "evaluate, 1,000,000 rows": ["evaluate", on_table, f"--test_data={files['million.csv']}"],
        **{
            f"predict, {title}": ["predict", run, f"--input={files[name]}", f"--output={out}.csv"]
            for title, run, name in (
                ("one picture file", on_digits, "one.png"),
                ("10,000 picture files", on_digits, "pictures"),
                ("an array of 1,000,000 pictures", on_digits, "million.npy"),
                ("one row", on_table, "one.csv"),
                ("1,000,000 rows", on_table, "million.csv"),
            )
        },
        "predict --explain, 1,000 rows": ["predict", on_table, f"--input={files['thousand.csv']}", "--explain"],
        "report, MNIST": ["report", on_digits],
        "report, the million-row run": ["report", on_table],
        **{
            f"export, {title}, {form}": ["export", run, f"--format={form}", f"--output={out}_{title[0]}_{form}"]
            for title, run in (("MNIST", on_digits), ("the million-row run", on_table))
            for form in ("saved_model", "litert", "onnx")
        },
    }
    rows = [["Command", "Process (s)", "Peak MB", "Test accuracy"]]
    for title, arguments in jobs.items():
        figures = measure([*PROGRAM, *arguments])[0]
        trained = title.startswith("train") and run_figures(Path(arguments[-1].partition("=")[2]))
        cells = [
            f"{figures['process']:.2f}",
            f"{figures['megabytes']:.0f}",
            f"{trained['accuracy']:.2%}" if trained else "",
        ]
        rows.append([title, *cells])
        print(*rows[-1], file=sys.stderr)
    one, bulk, square = map(
        float, measure([sys.executable, "-c", WARM_PREDICTION, str(digits), str(files["many.npy"])])[1][-1].split()
    )
    share = (60_000 * (784 * 256 + 256 * 128 + 128 * 10) / bulk) / (2048**3 / square)
    return (
        f"{markdown(rows)}\n\nFrom Python, warm `predict` on the default MNIST model takes {one * 1e3:.2f} ms for one "
        f"picture. It takes {bulk:.3f} s for 60,000, which is {share:.0%} of NumPy's matrix-product rate."
    )


def sweeps(bench: Bench) -> str:
    path = bench.scratch / "small.csv"
    _made_up_table(1000).to_csv(path, index=False)
    rows = [["Job on 1,000 rows", "Process (s)", "Peak MB"]]
    for title, arguments in {
        "train": [],
        "sweep, 1 trial": ["sweep", "--trials=1"],
        "sweep, 30 trials": ["sweep", "--trials=30"],
    }.items():
        runs = [
            measure(
                [*PROGRAM, *arguments, f"--train_data={path}", "--target=y", f"--model_dir={bench.scratch / title}"]
            )[0]
        ]
        rows.append([title, f"{median(runs, 'process'):.1f}", f"{median(runs, 'megabytes'):.0f}"])
    return markdown(rows)


def _made_up_table(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    numbers, codes = random.normal(size=(rows, 15)).round(4), random.integers(0, 12, (rows, 5))
    signal = numbers[:, 0] * numbers[:, 1] + np.sin(3 * numbers[:, 2]) + codes[:, 0] % 3 - 1
    levels = pd.DataFrame(np.array(list("abcdefghijkl"))[codes]).add_prefix("kind")
    labels = np.where(signal + random.normal(0, 0.5, rows) > 0, "yes", "no")
    return pd.DataFrame(numbers).add_prefix("x").join(levels).assign(y=labels)


def _write_inputs(folder: Path) -> dict[str, Path]:
    for part in ("train", "t10k"):
        pixels, labels = mnist(part)
        pd.DataFrame(pixels).add_prefix("pixel").assign(label=labels).to_csv(folder / f"{part}.csv", index=False)
    pictures = pixels.reshape(-1, 28, 28)
    np.save(folder / "many.npy", np.tile(pictures, (6, 1, 1)))
    np.save(folder / "million.npy", np.tile(pictures, (100, 1, 1)))
    (folder / "pictures").mkdir()
    for index, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / "pictures" / f"{index}.png")
    Image.fromarray(255 - pictures[0]).resize((2000, 2000)).save(folder / "one.png")
    table = _made_up_table(1_000_000)
    table.to_csv(folder / "million.csv", index=False)
    table.head(1000).to_csv(folder / "thousand.csv", index=False)
    table.head(1).to_csv(folder / "one.csv", index=False)
    return {path.name: path for path in folder.iterdir()}
