"""`train`: from settings and data to a finished run folder, starting wherever the folder left off."""

import time
from contextlib import ExitStack, closing
from typing import Any

import tensorflow as tf

from kerasmlp.data import sources
from kerasmlp.data.dataset import Dataset
from kerasmlp.engine import checkpoints
from kerasmlp.engine.checkpoints import Progress
from kerasmlp.engine.cluster import Cluster, connect
from kerasmlp.engine.trainer import Trainer
from kerasmlp.settings.config import Config
from kerasmlp.console import note
from kerasmlp.errors import Interrupted, UserError
from kerasmlp.engine.interruption import deferred_signals
from kerasmlp.engine.progress import epoch_display
from kerasmlp.runs.folder import RunFolder, differences, identity
from kerasmlp.model.scores import format_score, format_scores, headline
from kerasmlp.model.sizes import count_parameters, refuse_if_too_large
from kerasmlp.commands.planning import Plan, plan
from kerasmlp.commands.recording import Recorder


def train(config: Config, train_data: Any = None, test_data: Any = None) -> RunFolder | None:
    """Train on the data that `config` names, or on examples from Python. Only the chief gets the folder back."""
    # Workers must connect before TensorFlow runs anything, and preparing a tfds set does.
    cluster = connect(config)
    config = sources.with_absolute_paths(config)
    dataset = sources.load(config, train_data, test_data)
    for line in dataset.schema.account:
        note(line)
    return train_on(dataset, config, cluster)


def train_on(dataset: Dataset, config: Config, cluster: Cluster, score_test: bool = True) -> RunFolder | None:
    """Train on data that is already loaded. With `score_test` off, the test rows stay unseen."""
    run = plan(config, dataset)
    refuse_if_too_large(run.layers, min(run.config.batch_size or 1, len(dataset.train)))
    with cluster.explaining_failures(), tf.device(cluster.device), ExitStack() as stack:
        folder = RunFolder(config.model_dir) if config.model_dir else None
        finished, progress = _open(folder, run, cluster, stack) if folder else (False, Progress())
        _agree(cluster, run, "the finished run" if finished else progress.summary())
        if finished:
            note("This run has already finished.")
        elif cluster.is_chief:
            if folder is None:
                folder = RunFolder.new(config.model)
                stack.enter_context(folder.lock())
            folder.write_definition(run.config, dataset.schema, dataset.fingerprint)
            _fit(run, cluster, progress, folder, score_test)
        else:
            _fit(run, cluster, progress, None, score_test)
        # No worker leaves before the chief has saved the run.
        cluster.exchange(None)
    return folder if cluster.is_chief else None


def _open(folder: RunFolder, run: Plan, cluster: Cluster, stack: ExitStack) -> tuple[bool, Progress]:
    """Claim a folder that the user named. Return whether its run has finished, and how far it has come."""
    folder.refuse_another_run(run.config, run.dataset.fingerprint)
    if cluster.is_chief and not folder.is_finished:
        stack.enter_context(folder.lock())
        # Another run may have come and gone before the lock was taken.
        folder.refuse_another_run(run.config, run.dataset.fingerprint)
    if folder.is_finished:
        return True, Progress()
    return False, checkpoints.restore(folder.checkpoints)


def _agree(cluster: Cluster, run: Plan, checkpoint: str) -> None:
    here = identity(run.config, run.dataset.fingerprint) | {"the restored checkpoint": checkpoint}
    for number, there in enumerate(cluster.exchange(here)):
        if changed := differences(here, there):
            raise UserError(
                f"Worker {number} differs from this one: {changed}. All workers need the same flags and data, and to "
                "resume they need the same --model_dir on shared storage."
            )


def _fit(run: Plan, cluster: Cluster, progress: Progress, folder: RunFolder | None, score_test: bool) -> None:
    """Run the remaining epochs and save the results. A worker that is not the chief has no folder."""
    _announce(run, cluster, progress)
    with deferred_signals() as signals, ExitStack() as stack:
        trainer = Trainer(run.config, run.dataset, run.encoding, cluster, progress)
        started = time.perf_counter()
        trainer.loop.compile()
        compile_seconds = time.perf_counter() - started
        recorder = stack.enter_context(closing(Recorder(folder, trainer))) if folder else None
        with epoch_display(progress.epochs, trainer.epochs) as show:
            while not trainer.is_done:
                row = trainer.run_epoch()
                signal_number = max(cluster.exchange(max(signals, default=0)))
                if recorder:
                    recorder.after_epoch(row, must_checkpoint=trainer.is_done or bool(signal_number))
                show(row)
                if signal_number and not trainer.is_done:
                    model_dir = cluster.exchange(folder and str(folder.path))[0]
                    raise Interrupted(
                        f"Stopped after epoch {progress.epochs}, with a checkpoint.", signal_number, model_dir
                    )
        if recorder:
            recorder.finish(compile_seconds, score_test)


def _announce(run: Plan, cluster: Cluster, progress: Progress) -> None:
    dataset, schema = run.dataset, run.dataset.schema
    task = f"{schema.task} with {len(schema.classes):,} classes" if schema.task == "multiclass" else schema.task
    if schema.task == "binary":
        task += f", {schema.classes[1]!r} against {schema.classes[0]!r}"
    widths = "-".join(map(str, [run.layers[0].inputs, *(layer.units for layer in run.layers)]))
    rows = f"{len(dataset.train):,} train, {len(dataset.validation):,} validation, {len(dataset.test):,} test"
    note(f"Task: {task}. Rows: {rows}.")
    note(f"Model: {run.config.model} {widths}, {count_parameters(run.layers):,} parameters. Strategy: {cluster}.")
    if progress.epochs:
        note(f"Resuming after epoch {progress.epochs}.")


def summarise(folder: RunFolder) -> str:
    """A finished run's best available score, anything that qualifies it, and where the run is."""
    metrics = folder.read_metrics()
    if metrics["test"]:
        scores = format_scores("Test", metrics["test"])
    elif metrics["validation"]:
        scores = format_scores("Validation", metrics["validation"])
    else:
        name = headline(metrics["task"])
        scores = f"Training {name}: {format_score(name, metrics['history'][-1][name])}, with no rows held out"
    return "\n".join([scores, *metrics["caveats"], f"Run folder: {folder.path}"])
