"""Run kerasmlp and its peers in turn, and write the results into docs/performance.md.

python -m experiments.benchmark [PART ...] [--tables=FOLDER] [--suite=FOLDER] [--photos=FOLDER]
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from experiments.benchmark import own_models, scale, speed, suite, tables
from experiments.benchmark.measure import Bench
from experiments.pages import publish

RECIPE_SEEDS = {"mnist_99": 10, "mnist_no_augment": 3, "mnist_record": 3, "fashion_mnist": 3}
PARTS = {
    "main_job": speed.main_job,
    "fit": own_models.fit,
    "photographs": own_models.photographs,
    "equal_work": speed.equal_work,
    "time_to_accuracy": speed.time_to_accuracy,
    **{name: partial(speed.recipe, name, seeds) for name, seeds in RECIPE_SEEDS.items()},
    "suite": suite.suite,
    "text": suite.text,
    "benchmark_tables": tables.benchmark_tables,
    "untuned_tables": tables.untuned_tables,
    "slabs": scale.slabs,
    "workers": scale.workers,
    "commands": scale.commands,
    "sweeps": scale.sweeps,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each contestant, where a part does not fix it")
    parser.add_argument("--tables", type=Path, help="the folder of the five benchmark tables")
    parser.add_argument("--suite", type=Path, help="the folder of the suite of tables")
    parser.add_argument("--photos", type=Path, help="a folder of photographs, with train and test subfolders")
    parser.add_argument("--data_dir", help="a tfds folder that holds Fashion-MNIST, or it is downloaded")
    parser.add_argument("--python", default=sys.executable, help="a Python with kerasmlp, to train it and Keras")
    parser.add_argument("--peer_python", default=sys.executable, help="a Python with the peers that are not Keras")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    folders = {"benchmark_tables": options.tables, "suite": options.suite, "text": options.suite}
    folders["photographs"] = options.photos
    for name in options.parts or [name for name in PARTS if folders.get(name, True)]:
        with tempfile.TemporaryDirectory() as scratch:
            pythons = (options.python, options.peer_python)
            data = (options.tables, options.suite, options.photos, options.data_dir)
            bench = Bench(options.repeats, *pythons, *data, Path(scratch))
            publish("performance.md", name, PARTS[name](bench))


if __name__ == "__main__":
    main()
