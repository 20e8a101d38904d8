"""Running one contestant in its own process, and taking its times and peak memory."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

PEERS = Path(__file__).parent / "peers"
RECIPES = Path(__file__).parents[1] / "recipes"
PROGRAM = [sys.executable, "-m", "kerasmlp.main"]
Figures = dict[str, float]
# A new process starts with its parent's peak memory on record, so a small go-between starts each contestant.
GO_BETWEEN = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Bench:
    """The benchmark's options, and a scratch folder."""

    repeats: int
    python: str
    peer_python: str
    tables: Path | None
    suite: Path | None
    photos: Path | None
    data_dir: str | None
    scratch: Path

    def kerasmlp(self, *flags: str, **settings: Any) -> Figures:
        """Train with the command line."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        figures, _ = measure([self.python, *PROGRAM[1:], *flags, *as_flags(settings), f"--model_dir={folder}"])
        return figures | run_figures(folder)

    def peer(self, script: str, **settings: Any) -> Figures:
        python = self.python if script in ("keras_fit", "own_model", "usual_script") else self.peer_python
        figures, lines = measure([python, str(PEERS / f"{script}.py"), json.dumps(settings)])
        return figures | json.loads(lines[-1])

    def in_turn(self, contestants: Mapping[str, Callable[[int], Figures]], rounds: int = 0) -> dict[str, list[Figures]]:
        """Run each contestant once a round, so that a noisy spell hits them all. Each gets the round's number."""
        results: dict[str, list[Figures]] = {name: [] for name in contestants}
        for number in range(rounds or self.repeats):
            for name, contestant in contestants.items():
                results[name].append(contestant(number))
                print(name, {key: round(value, 4) for key, value in results[name][-1].items()}, file=sys.stderr)
        return results


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    return [
        f"--{k}={','.join(map(str, v)) if isinstance(v, list) else v}" for k, v in settings.items() if v is not None
    ]


def run_figures(folder: Path) -> Figures:
    metrics = json.loads((folder / "metrics.json").read_text())
    figures = {"compile": metrics["compile_seconds"], "training": sum(row["seconds"] for row in metrics["history"])}
    if test := metrics["test"]:
        figures |= (
            {"error": test["rmse"]}
            if "rmse" in test
            else {"accuracy": test["accuracy"], "error": 100 - 100 * test["accuracy"]}
        )
        figures["loss"] = test.get("rmse", test["loss"])
    return figures


def measure(command: Sequence[str], **variables: str) -> tuple[Figures, list[str]]:
    """Return the process's figures and output. An epoch is the time between two of its log lines."""
    # Variables that tie OpenBLAS to an older processor would slow the peers.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")} | variables
    log, moments = [], []
    with tempfile.TemporaryFile("w+") as output:
        arguments = [sys.executable, "-S", "-c", GO_BETWEEN, *command]
        with subprocess.Popen(arguments, stdout=output, stderr=subprocess.PIPE, text=True, env=environment) as process:
            for line in process.stderr or ():
                log.append(line)
                if line.startswith("epoch "):
                    moments.append(time.perf_counter())
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{''.join(log[-20:])}")
        output.seek(0)
        *lines, usage = output.read().splitlines()
    seconds, peak_bytes = map(float, usage.split())
    figures = {"process": seconds, "megabytes": peak_bytes / 1e6}
    if len(moments) > 1:
        figures["epoch"] = statistics.median(later - earlier for earlier, later in pairwise(moments))
    return figures, lines


def median(runs: Iterable[Figures], name: str) -> float:
    return statistics.median(run[name] for run in runs)
