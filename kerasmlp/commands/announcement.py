"""What a run says of itself before it trains."""

from typing import TYPE_CHECKING

from kerasmlp.commands.preparation import PreparedRun
from kerasmlp.console import note
from kerasmlp.errors import listing
from kerasmlp.predictor.member import count_parameters
from kerasmlp.runs.checkpoints import States, epochs_completed

if TYPE_CHECKING:
    from kerasmlp.network.own_network import OwnNetwork


def announce(run: PreparedRun, strategy: str, states: States) -> None:
    note(f"Task: {_task(run)}. Rows: {_rows(run)}.")
    note(f"Model: {_model(run)}. Strategy: {strategy}.")
    predictor = run.data.predictor
    positions = [position for position, dtype in predictor.special_dtypes.items() if dtype == "float64"]
    if positions:
        names = listing(list(map(predictor.column_name, positions)))
        note(f"Too fine for float32, so model.keras and exports take float64 for: {names}.")
    if states:
        epochs = epochs_completed(states, run.data.recipe)
        note(f"Resuming after epoch {epochs}." if epochs else "Resuming.")


def _task(run: PreparedRun) -> str:
    schema = run.dataset.schema
    if schema.task == "multiclass":
        return f"multiclass with {len(schema.classes):,} classes"
    if schema.task == "binary":
        return f"binary, {schema.classes[1]!r} against {schema.classes[0]!r}"
    loss = run.config.loss
    return schema.task if loss in (None, "squared_error") else f"{schema.task}, with --loss={loss}"


def _rows(run: PreparedRun) -> str:
    dataset, folds = run.dataset, run.dataset.splits.count
    held_out = f" in {folds} folds" if folds > 1 else f", {len(dataset.validation):,} validation"
    split_by = "".join(f", split by {name}" for name in (dataset.schema.group, dataset.schema.time) if name)
    return f"{len(dataset.train):,} train{held_out}, {len(dataset.test_to_score.rows):,} test{split_by}"


def _model(run: PreparedRun) -> str:
    if run.own_network:
        return _own_model(run, run.own_network)
    name = run.config.model
    if run.dataset.splits.count > 1 or len(run.sizes) > 1:
        name = f"an ensemble of MLPs ({listing(list(run.sizes))}), the first"
    size = next(iter(run.sizes.values()))
    text = f"{name} {'-'.join(map(str, size.widths))}, {count_parameters(*size):,} parameters"
    if run.backbone:
        text += f", on the features of {run.config.backbone}"
    if projection := run.data.projection:
        text += f", learned in {len(projection.bias)} principal directions"
    return text


def _own_model(run: PreparedRun, own: "OwnNetwork") -> str:
    compilation = "as you compiled it" if run.is_compiled else "compiled with the run's settings"
    sentences = [f"your own, {own.model.count_params():,} parameters, {compilation}"]
    inputs = "pictures" if run.data.rows.schema.source == "pictures" else "numbers"
    if own.scales_its_input:
        sentences.append(f"It scales its own input, so it gets the {inputs} unscaled, in the shape {own.input_shape}")
    else:
        sentences.append(f"It gets the {inputs} scaled and centred, in the shape {own.input_shape}")
    if run.dataset.schema.classes:
        sentences.append(f"Its outputs are taken as {'probabilities' if own.outputs.are_probabilities else 'logits'}")
    return ". ".join(sentences)
