"""`train`: from settings and data to a finished run folder, starting wherever the folder left off."""

from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from kerasmlp.commands import planning
from kerasmlp.commands.planning import Intent
from kerasmlp.console import note
from kerasmlp.data import sources
from kerasmlp.data.dataset import Given
from kerasmlp.engine import memory
from kerasmlp.engine.interruption import deferred_signals
from kerasmlp.engine.observers import Checkpointer, Keeper, Observer
from kerasmlp.engine.progress import Display
from kerasmlp.engine.startup import start_tensorflow, starting_tensorflow
from kerasmlp.errors import Interrupted, UserError, listing
from kerasmlp.predictor.network import count_parameters
from kerasmlp.predictor.summary import format_result
from kerasmlp.runs import archives, checkpoints, migration
from kerasmlp.runs.checkpoints import Checkpoint
from kerasmlp.runs.folder import RunFolder, differences
from kerasmlp.runs.results import Results
from kerasmlp.settings.config import Config

if TYPE_CHECKING:
    from kerasmlp.engine.cluster import Cluster


def train(config: Config) -> str | None:
    folder = train_folder(config)
    return format_result(folder.read_metrics(), f"Run folder: {folder.path}") if folder else None


def train_folder(config: Config, given: Given | None = None) -> RunFolder | None:
    """Train on the data that `config` names, or on examples from Python. Only the chief gets the folder back."""
    sources.import_reader(config)
    with starting_tensorflow():
        config, dataset = planning.load(config, given)
        for line in dataset.schema.account:
            note(line)
        intent = planning.intend(config, dataset)
        intent.plan.refuse_if_larger_than(memory.free_bytes())
        intent.plan.prepare_ahead((config.slab_mb or memory.SLAB_MB) * 10**6)
    return carry_out(intent)


def carry_out(intent: Intent, score_test: bool = True) -> RunFolder | None:
    """With `score_test` off, the test rows stay unseen."""
    from kerasmlp.engine.cluster import connect

    config = intent.config
    cluster = connect(config)
    cluster.refuse_if_too_large(intent.plan)
    with cluster.explaining_failures(), ExitStack() as stack:
        folder = migration.open_folder(config.model_dir, intent.dataset) if config.model_dir else None
        if folder and cluster.is_chief and not _is_complete(folder):
            stack.enter_context(folder.lock())
            # Another run may have come and gone before the lock was taken.
            planning.own_definition(folder, intent.given, config, intent.dataset)
        complete = folder is not None and _is_complete(folder)
        arrays = checkpoints.newest_whole(folder.checkpoints) if folder and not complete else {}
        checkpoint = migration.read_checkpoint(arrays, intent.plan.recipe, intent.plan.first)
        _agree(cluster, intent, "the finished run" if complete else checkpoint.summary())
        if complete:
            note("This run has already finished.")
        else:
            if cluster.is_chief and folder is None:
                folder = RunFolder.new(config.model)
                stack.enter_context(folder.lock())
            _fit(intent, cluster, checkpoint, folder if cluster.is_chief else None, score_test)
        # No worker leaves before the chief has saved the run.
        cluster.exchange(None)
    return folder if cluster.is_chief else None


def _is_complete(folder: RunFolder) -> bool:
    """Whether the run has finished and all its files are whole. If not, training writes them from its checkpoint."""
    if not folder.is_finished:
        return False
    try:
        folder.read_config(), folder.read_metrics()
    except UserError:
        return False
    return all(map(archives.is_whole, folder.archives))


def _agree(cluster: "Cluster", intent: Intent, checkpoint: str) -> None:
    here = intent.identity | {"the restored checkpoint": checkpoint}
    for number, there in enumerate(cluster.exchange(here)):
        if changed := differences(here, there):
            raise UserError(
                f"Worker {number} differs from this one: {changed}. All workers need the same flags and data, and to "
                "resume they need the same --model_dir on shared storage."
            )


def _fit(
    intent: Intent, cluster: "Cluster", checkpoint: Checkpoint, folder: RunFolder | None, score_test: bool
) -> None:
    """Run the remaining epochs and save the results. A worker that is not the chief has no folder."""
    from kerasmlp.engine.fit import fit
    from kerasmlp.engine.tensorboard.observer import TensorBoard

    plan, config, keeper = intent.plan, intent.config, Keeper()
    _announce(intent, cluster, checkpoint)
    with deferred_signals() as signals, ExitStack() as stack:
        observers: list[Observer] = [keeper]
        if folder:
            folder.write_definition(intent.given, config, plan.recipe, intent.dataset, plan.model.schema)
            observers.append(stack.enter_context(closing(TensorBoard(folder.path, config, plan, checkpoint.epochs))))
            observers.append(Checkpointer(folder.checkpoints, config.checkpoint_secs))
        observers.append(stack.enter_context(closing(Display())))
        try:
            fit(
                plan.rows,
                plan.splits,
                plan.recipe,
                observers,
                plan=plan,
                cluster=cluster,
                checkpoint=checkpoint,
                signals=signals,
            )
        except Interrupted as stop:
            stop.model_dir = cluster.exchange(folder and str(folder.path))[0]
            raise
    if folder:
        save(folder, config, keeper.results.with_test(intent.dataset.test) if score_test else keeper.results)


def save(folder: RunFolder, config: Config, results: Results) -> None:
    start_tensorflow()
    from kerasmlp.engine.keras_model import save_keras
    from kerasmlp.engine.tensorboard.summaries import write_hparams

    save_keras(results.model, folder.keras_file)
    write_hparams(folder.path, config, results.metrics)
    folder.write_results(results)


def _announce(intent: Intent, cluster: "Cluster", checkpoint: Checkpoint) -> None:
    dataset, plan, schema = intent.dataset, intent.plan, intent.dataset.schema
    task = f"{schema.task} with {len(schema.classes):,} classes" if schema.task == "multiclass" else schema.task
    if schema.task == "binary":
        task += f", {schema.classes[1]!r} against {schema.classes[0]!r}"
    folds, size = plan.splits.count, next(iter(plan.sizes.values()))
    held_out = f" in {folds} folds" if folds > 1 else f", {len(dataset.validation):,} validation"
    ways = "".join(f", split by {name}" for name in (schema.group, schema.time) if name)
    note(f"Task: {task}. Rows: {len(dataset.train):,} train{held_out}, {len(dataset.test):,} test{ways}.")
    model = intent.config.model
    if folds * len(plan.sizes) > 1:
        model = f"an ensemble of MLPs ({listing(list(plan.sizes))}), the first"
    model += f" {'-'.join(map(str, size[0]))}, {count_parameters(*size):,} parameters"
    if plan.directions:
        model += f", learned in {plan.directions['directions/kernel'].shape[1]} principal directions"
    note(f"Model: {model}. Strategy: {cluster}.")
    dtypes = plan.model.special_dtypes
    if fine := [plan.model.column_name(position) for position, dtype in dtypes.items() if dtype == "float64"]:
        note(f"Too fine for float32, so model.keras and exports take float64 for: {listing(fine)}.")
    if checkpoint.networks:
        note(f"Resuming after epoch {checkpoint.epochs}." if checkpoint.epochs else "Resuming.")
