"""What the chief writes into the run folder: after each epoch, and at the end."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from kerasmlp.engine import checkpoints
from kerasmlp.engine.model_file import save_model
from kerasmlp.engine.networks import dense_stack
from kerasmlp.engine.tensorboard.inspection import Inspector
from kerasmlp.engine.tensorboard.summaries import tracing, write_hparams
from kerasmlp.engine.trainer import Trainer
from kerasmlp.runs import files
from kerasmlp.console import note
from kerasmlp.model.probabilities import fit_temperature
from kerasmlp.runs.folder import RunFolder
from kerasmlp.model.schema import Schema
from kerasmlp.model.scores import score, trivial_output

# A split's name, with the model's outputs and the targets of its rows.
HeldOut = dict[str, tuple[np.ndarray, np.ndarray]]


class Recorder:
    def __init__(self, folder: RunFolder, trainer: Trainer) -> None:
        self.folder, self.trainer = folder, trainer
        self.inspector = Inspector(folder.path, trainer)
        write_hparams(folder.path, trainer.config, {})
        self.last_checkpoint = time.monotonic()
        self.trace = ExitStack()
        if trainer.config.profile and trainer.progress.epochs < trainer.epochs:
            self.trace.enter_context(tracing(folder.path / "profile"))

    def after_epoch(self, row: Mapping[str, float], must_checkpoint: bool) -> None:
        self.trace.close()
        self.inspector.after_epoch(row)
        if must_checkpoint or time.monotonic() - self.last_checkpoint >= self.trainer.config.checkpoint_secs:
            checkpoints.save(self.folder.checkpoints, self.trainer.snapshot())
            self.last_checkpoint = time.monotonic()

    def finish(self, compile_seconds: float, score_test: bool) -> None:
        """Calibrate, score and save the best weights."""
        trainer = self.trainer
        dataset, progress, schema = trainer.dataset, trainer.progress, trainer.dataset.schema
        if progress.best_epoch < progress.epochs:
            note(f"Keeping the weights of epoch {progress.best_epoch}, which did best on the validation rows.")
        temperature = self._calibrate()
        splits = {"validation": dataset.validation} | ({"test": dataset.test} if score_test else {})
        held_out = {
            name: (trainer.forward(rows.chunks()), rows.read_targets()) for name, rows in splits.items() if rows
        }
        save_model(trainer.network, schema, self.folder.model_file)
        layers = dense_stack(trainer.network)
        metrics = {
            "task": schema.task,
            "parameters": sum(layer.count_params() for layer in layers),
            "widths": [layers[0].kernel.shape[0], *(layer.units for layer in layers)],
            "strategy": trainer.cluster.name,
            "replicas": trainer.cluster.replicas,
            "compile_seconds": compile_seconds,
            "train_examples": len(dataset.train),
            "best_epoch": progress.best_epoch,
            "temperature": temperature,
            "trivial_output": trivial_output(dataset.train.read_targets(), schema),
            "caveats": schema.caveats,
            "history": progress.history,
        }
        metrics = with_scores(metrics, held_out, schema)
        self.inspector.finish(held_out["validation"][0] if dataset.validation else None)
        write_hparams(self.folder.path, trainer.config, metrics)
        write_results(self.folder, metrics, held_out)

    def close(self) -> None:
        self.trace.close()
        self.inspector.close()

    def _calibrate(self) -> float:
        """Give the network its best weights, with the temperature folded into the output layer."""
        trainer = self.trainer
        validation = trainer.dataset.validation
        *hidden, kernel, bias = trainer.progress.best_weights
        trainer.set_weights([*hidden, kernel, bias])
        if trainer.head.task == "regression" or not validation:
            return 1.0
        temperature = fit_temperature(trainer.forward(validation.chunks()), validation.read_targets())
        trainer.set_weights([*hidden, kernel / temperature, bias / temperature])
        return temperature


def with_scores(metrics: dict[str, Any], held_out: HeldOut, schema: Schema) -> dict[str, Any]:
    scores = {name: score(*arrays, schema, metrics["trivial_output"]) for name, arrays in held_out.items()}
    return metrics | {"validation": scores.get("validation"), "test": scores.get("test")}


def write_results(folder: RunFolder, metrics: dict[str, Any], held_out: HeldOut) -> None:
    arrays: dict[str, Any] = {}
    for name, (outputs, targets) in held_out.items():
        arrays |= {f"{name}_outputs": outputs, f"{name}_targets": targets}
    with files.atomic(folder.held_out_file) as draft:
        np.savez(draft, **arrays)
    folder.write_metrics(metrics)


def read_held_out(folder: RunFolder) -> HeldOut:
    with np.load(folder.held_out_file) as stored:
        names = [name for name in ("validation", "test") if f"{name}_outputs" in stored]
        return {name: (stored[f"{name}_outputs"], stored[f"{name}_targets"]) for name in names}
