"""Check kerasmlp on this machine's accelerator against its CPU, and print a table for a bug report.

    python -m experiments.accelerator [--quick] [FLAGS]

FLAGS choose the hardware, such as --num_gpus=2 or --tpu=local. Without any it is one GPU, or else the CPU itself.
The exit status is 1 if a check fails, and the runs and their logs are then kept.
"""

import argparse
import contextlib
import importlib.metadata
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import kerasmlp
from experiments.pages import markdown

PROGRAM = [sys.executable, "-m", "kerasmlp.main"]
LIMIT_SECONDS = 1800
# Rounding sends long runs apart, so they are compared by the loss that they end at. Short ones have no such excuse.
TOLERANCE, QUICK_TOLERANCE = 0.1, 0.01
# Whether the check passed, what it found, and the times on the accelerator and on the CPU.
Finding = tuple[bool, str, str, str]


class Checks:
    def __init__(self, folder: Path, hardware: list[str], quick: bool) -> None:
        self.folder, self.hardware, self.quick = folder, hardware, quick
        random = np.random.default_rng(0)
        count = 600 if quick else 5000
        x, shops = random.normal(size=(count, 3)), random.integers(0, 40, count)
        y = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + shops % 3 + random.normal(0, 0.3, count)
        rows = (f"{a:.4f},{b:.4f},{c:.4f},shop {d},{e:.4f}\n" for (a, b, c), d, e in zip(x, shops, y, strict=True))
        (folder / "table.csv").write_text("a,b,c,shop,y\n" + "".join(rows))
        pictures, table = [], [f"--train_data={folder / 'table.csv'}", "--target=y"]
        if quick:
            labels = np.arange(count) % 4
            pixels = random.integers(0, 200, (count, 8, 8)) + 50 * (np.arange(8) // 2 == labels[:, None, None])
            np.savez(folder / "pictures.npz", x=pixels.astype(np.uint8), y=labels)
            pictures = [f"--train_data={folder / 'pictures.npz'}", "--epochs=2"]
            table += ["--effort=low", "--hidden=8", "--epochs=2"]
        self.jobs = {
            "linear": [*pictures, "--model=linear"],
            "mlp": [*pictures, *["--hidden=8"] * quick],
            "table": table,
            "long": [*pictures, "--hidden=32", "--dropout=0.1", "--epochs=30", "--checkpoint_secs=0"],
        }

    def start(self, name: str, *arguments: str) -> subprocess.Popen:
        with (self.folder / f"{name}.log").open("a") as log:
            return subprocess.Popen([*PROGRAM, *arguments], stdout=log, stderr=log)

    def run(self, name: str, *arguments: str) -> str:
        started, process = time.perf_counter(), self.start(name, *arguments)
        try:
            if status := process.wait(LIMIT_SECONDS):
                last_line = "".join((self.folder / f"{name}.log").read_text().strip().splitlines()[-1:])
                raise RuntimeError(f"{name} exited with {status}: {last_line}")
        finally:
            process.kill()
        return f"{time.perf_counter() - started:.1f} s"

    def train(self, job: str, name: str, hardware: list[str]) -> tuple[kerasmlp.Run, str]:
        seconds = self.run(name, *self.jobs[job], *hardware, f"--model_dir={self.folder / name}")
        run = kerasmlp.load(self.folder / name)
        return run, f"{seconds} ({sum(row['seconds'] for row in run.metrics['history']):.2f} s)"

    def compare(self, job: str) -> Finding:
        here, there = self.train(job, job, self.hardware), self.train(job, f"{job}_cpu", ["--num_gpus=0"])
        ours, theirs = (run.metrics["test"]["loss"] for run, _ in (here, there))
        close = abs(ours - theirs) <= (QUICK_TOLERANCE if self.quick else TOLERANCE) * theirs
        return close, f"test loss {ours:.5g}, and {theirs:.5g} on the CPU", here[1], there[1]

    def kill_and_resume(self) -> Finding:
        whole, _ = self.train("long", "whole", self.hardware)
        killed = self.folder / "killed"
        process = self.start("killed", *self.jobs["long"], *self.hardware, f"--model_dir={killed}")
        deadline = time.monotonic() + LIMIT_SECONDS
        while process.poll() is None and time.monotonic() < deadline and not any(killed.glob("checkpoints/epoch-*")):
            time.sleep(0.002)
        process.kill()
        process.wait()
        resumed, seconds = self.train("long", "killed", self.hardware)
        if "Resuming" not in (self.folder / "killed.log").read_text():
            return False, "the run was not killed between its first checkpoint and its end", seconds, ""
        ours, theirs = (run.predictor.members[0].weights for run in (resumed, whole))
        gap = max(float(np.abs(ours[name] - theirs[name]).max()) for name in theirs)
        return gap == 0, f"weights differ from an unbroken run's by {gap:g}", seconds, ""

    def export(self) -> Finding:
        seconds = self.run("export", "export", f"--model_dir={self.folder / 'mlp'}", f"--output={self.folder / 'out'}")
        return any(self.folder.glob("out/*/saved_model.pb")), "a SavedModel, which export verified", seconds, ""


def describe_machine(folder: Path) -> str:
    versions = []
    for name in ("kerasmlp", "tensorflow", "tensorflow-tpu", "keras"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{name} {importlib.metadata.version(name)}")
    lines = [f"{platform.platform()}, Python {platform.python_version()}, {', '.join(versions)}"]
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
        lines.append(subprocess.run(query, capture_output=True, text=True, timeout=60).stdout.strip())
    return "\n".join(lines + re.findall(r"Strategy: .*", (folder / "mlp.log").read_text()))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="small generated pictures instead of MNIST")
    options, hardware = parser.parse_known_args(arguments)
    checks = Checks(Path(tempfile.mkdtemp(prefix="kerasmlp-accelerator-")), hardware, options.quick)
    steps: dict[str, Callable[[], Finding]] = {job: partial(checks.compare, job) for job in ("linear", "mlp", "table")}
    rows = [["Check", "Result", "Found", "Here: whole (training)", "CPU: whole (training)"]]
    for name, step in (steps | {"kill and resume": checks.kill_and_resume, "export": checks.export}).items():
        print(f"Checking: {name}", file=sys.stderr, flush=True)
        try:
            passed, *cells = step()
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            passed, cells = False, [str(error).replace("|", "/"), "", ""]
        rows.append([name, "ok" if passed else "FAILED", *cells])
    print(describe_machine(checks.folder), markdown(rows), sep="\n\n")
    if any(row[1] == "FAILED" for row in rows):
        print(f"\nThe runs and their logs are in {checks.folder}.")
        return 1
    shutil.rmtree(checks.folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
