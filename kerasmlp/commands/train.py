"""`train`: read, split and encode the data, fit the model, and save it, from wherever its folder left off.

`preparation.py` has the first three steps. The fit is `ensemble/train.py`, which has `network/train.py` build, compile
and fit each Keras model. TensorFlow is imported only inside the functions, once the data has been read.
"""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kerasmlp.commands import preparation
from kerasmlp.commands.announcement import announce
from kerasmlp.commands.preparation import PreparedRun
from kerasmlp.console import note
from kerasmlp.data.dataset import Given
from kerasmlp.data.structure import Structure
from kerasmlp.errors import Interrupted, UserError
from kerasmlp.network.memory import refuse_if_too_large
from kerasmlp.predictor.naive import NaiveForecaster
from kerasmlp.predictor.summary import format_result
from kerasmlp.runs import checkpoints
from kerasmlp.runs.checkpoints import CheckpointStore
from kerasmlp.runs.config_file import FINGERPRINT, differences
from kerasmlp.runs.folder import RunFolder
from kerasmlp.runs.opening import open_folder, read_checkpoint
from kerasmlp.runs.results import Results
from kerasmlp.runs.splits_file import splits_arrays
from kerasmlp.settings.config import Config
from kerasmlp.signals import deferred_signals
from kerasmlp.startup import start_tensorflow

if TYPE_CHECKING:
    from kerasmlp.training.strategies import Cluster


def train(config: Config) -> str | None:
    """The command. Among several workers, only the chief has a result to print."""
    folder = train_in_folder(prepare(config))
    return format_result(folder.read_metrics(), f"Run folder: {folder.path}") if folder else None


def prepare(config: Config, given: Given | None = None, own_model: Any = None) -> PreparedRun:
    """Read, split and encode the data that `config` names, or the examples `given` from Python."""
    config, dataset = preparation.read_data(config, given)
    for line in dataset.schema.data_summary:
        note(line)
    return preparation.prepare(config, dataset, own_model)


def train_in_memory(run: PreparedRun) -> Results:
    """Fit with no folder, as the estimators do."""
    return _fit(run, _connect(run), CheckpointStore())


def train_in_folder(run: PreparedRun, callbacks: Sequence[Any] = (), is_trial: bool = False) -> RunFolder | None:
    """Fit and save, or finish what the run's folder holds.

    Args:
        run: What to train.
        callbacks: The user's Keras callbacks.
        is_trial: For a sweep. The test rows then stay unseen, and the checks for shift are not paid for.

    Returns:
        The folder; or None, for a worker that is not the chief.
    """
    cluster = _connect(run)
    model_dir = run.config.model_dir
    with cluster.explaining_failures(), ExitStack() as stack:
        folder = open_folder(model_dir) if model_dir else None
        if folder and cluster.is_chief and not folder.is_complete:
            stack.enter_context(folder.lock())
            # Another run may have come and gone before the lock was taken.
            folder = open_folder(folder.path)
        if folder and cluster.is_chief:
            preparation.require_same_run(folder, run.definition.given, run.definition.settings, run.dataset)
        if folder and folder.is_complete:
            _require_agreement(cluster, run, "the finished run")
            note("This run has already finished.")
            return folder if cluster.is_chief else None

        data = run.data
        states = read_checkpoint(folder, data.recipe, max(1, data.splits.count), data.initial_model) if folder else {}
        _require_agreement(cluster, run, checkpoints.checksum(states))
        if not cluster.is_chief:
            folder = None
        elif folder:
            # Whatever format the folder had, all that is written to it has today's.
            folder = RunFolder(folder.path)
        else:
            folder = RunFolder.new("own" if run.own_network else run.config.model)
            stack.enter_context(folder.lock())
        announce(run, str(cluster), states)
        with deferred_signals() as signals:
            if folder:
                _write_definition(folder, run)
            store = CheckpointStore(states, folder.checkpoints if folder else None)
            structures = () if is_trial else run.dataset.findings.structures
            results = _fit(run, cluster, store, folder, signals, callbacks, structures)
            if not is_trial:
                results = results.with_test(run.dataset.test_to_score)
            if not is_trial and run.dataset.needs_refit and run.data.recipe.refits:
                note("The latest rows have been scored. Training again with them, for the model that is saved.")
                refit = _fit(preparation.for_refit(run), cluster, store.for_refit(), folder, signals, callbacks)
                results = results.with_refit(refit)
            if folder:
                save(folder, run.config, results)
            # No worker leaves before the chief has saved the run.
            cluster.exchange(None)
    return folder


def save(folder: RunFolder, config: Config, results: Results) -> None:
    start_tensorflow()
    from kerasmlp.network.keras_file import save_keras
    from kerasmlp.tensorboard.summaries import write_hparams

    save_keras(results.predictor, folder.keras_file, config.loss)
    write_hparams(folder.path, config, results.metrics)
    folder.write_results(results)


def _connect(run: PreparedRun) -> "Cluster":
    cluster = preparation.connect(run.config)
    if cluster.device_type == "GPU":
        store = run.data.store
        rows = min(cluster.shard_bytes, store.count * store.row_bytes)
        refuse_if_too_large(run.data, run.sizes, max(0, cluster.gpu_bytes - rows), "GPU memory")
    return cluster


def _fit(
    run: PreparedRun,
    cluster: "Cluster",
    store: CheckpointStore,
    folder: RunFolder | None = None,
    signals: Sequence[int] = (),
    callbacks: Sequence[Any] = (),
    structures: Sequence[Structure] = (),
) -> Results:
    """Train from the states in the `store` on. TensorBoard's files in the `folder` are those of a run's first fit."""
    from kerasmlp.commands.progress import Progress
    from kerasmlp.ensemble.train import train_ensemble
    from kerasmlp.network.context import TrainingContext
    from kerasmlp.tensorboard.callback import RunSummaries

    with ExitStack() as stack:
        watchers: list[RunSummaries | Progress] = []
        if folder and not store.prefix:
            watchers.append(stack.enter_context(closing(RunSummaries(folder.path, run.config, run.data, store.states))))
        watchers.append(stack.enter_context(closing(Progress(run.data.recipe, store.own_states))))
        callback_makers = [watcher.callback for watcher in watchers]
        seconds = run.config.checkpoint_secs if folder else float("inf")
        context = TrainingContext(cluster, store, seconds, callback_makers, callbacks, signals)
        try:
            results = train_ensemble(run.data, context, structures, run.own_network)
        except Interrupted as stop:
            epochs = checkpoints.epochs_completed(store.own_states, run.data.recipe)
            where = f"after epoch {epochs}" if epochs else "early in training"
            model_dir = cluster.exchange(str(folder.path) if folder else "")[0]
            raise Interrupted(f"Stopped {where}, with a checkpoint.", stop.signal_number, model_dir) from None
        for watcher in watchers:
            watcher.finish(results)
    known_rows = replace(run.dataset, splits=run.data.splits).known_rows
    predictor = replace(results.predictor, naive_forecaster=NaiveForecaster.fit(known_rows))
    if run.backbone:
        # The members were trained on its features, and the model takes pictures.
        predictor = replace(predictor, schema=run.dataset.schema, backbone=run.backbone)
    return replace(results, predictor=predictor)


def _write_definition(folder: RunFolder, run: PreparedRun) -> None:
    if run.data.initial_model and not run.config.init_from:
        folder.write_initial_model(run.data.initial_model)
    folder.write_definition(run.definition, run.config, splits_arrays(run.dataset))


def _require_agreement(cluster: "Cluster", run: PreparedRun, checkpoint: str) -> None:
    here = run.definition.settings | {FINGERPRINT: run.definition.fingerprint, "the restored checkpoint": checkpoint}
    for number, there in enumerate(cluster.exchange(here)):
        if changed := differences(here, there):
            raise UserError(
                f"Worker {number} differs from this one: {changed}. All workers need the same flags and data, and to "
                "resume they need the same --model_dir on shared storage."
            )
