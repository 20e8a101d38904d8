"""Train every preset on every fold, blend and calibrate the members, and score them out of fold. It needs no folder.

- A *preset* is one set of hyperparameters, and a *recipe* is all the presets of a run.
- A *member* is the network of one preset for one fold. A preset's members train together, as one Keras model.
- The *head* turns the members' mean output into calibrated logits or a prediction.
- A *probe* is a quick extra fit that checks for distribution shift. metrics.json has their scores under "transfer".
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kerasmlp.data.splits import ALWAYS_TRAINED, TEST
from kerasmlp.ensemble import shift
from kerasmlp.ensemble.blending import blend_shares
from kerasmlp.ensemble.threads import side_by_side
from kerasmlp.hardware import single_threaded_blas
from kerasmlp.network.context import TrainingContext
from kerasmlp.network.data import TrainingData
from kerasmlp.network.own_network import OwnNetwork
from kerasmlp.network.own_train import train_own_network
from kerasmlp.network.train import TrainedNetwork, train_network
from kerasmlp.network.validation import monitored_loss, predict_held_out
from kerasmlp.predictor import intervals
from kerasmlp.predictor.encoders.number_transform import NumberTransform
from kerasmlp.predictor.member import Member
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import sample_of
from kerasmlp.predictor.scores import Outcomes
from kerasmlp.runs.checkpoints import mean_history
from kerasmlp.runs.results import Results
from kerasmlp.training.strategies import true_float32


def train_ensemble(
    data: TrainingData, context: TrainingContext, checks_shift: bool = True, own_network: OwnNetwork | None = None
) -> Results:
    """Train the recipe of `data`.

    Args:
        data: The rows, their splits and the recipe.
        context: Where to train, what to resume from, and the callbacks.
        checks_shift: Whether to look for dates and subjects on which the score would be worse than on random rows.
        own_network: The user's own model, which then takes the place of the presets.
    """
    cluster = context.cluster
    blas = single_threaded_blas() if cluster.device_type == "CPU" else nullcontext()
    with cluster.explaining_failures(), true_float32(), blas:
        is_new = data.initial_model is None
        tasks: list[Callable[[], Any]]
        if own_network:
            tasks = [partial(train_own_network, own_network, context)]
        else:
            time_mode = shift.choose_time_mode(data, context) if is_new else "held"
            tasks = [
                partial(train_network, preset.preset, preset, data.folds(preset, time_mode), data, context)
                for preset in data.recipe.presets
            ]
        probes = shift.find_probes(data) if checks_shift and is_new else []
        if probes:
            tasks.append(partial(shift.shifted_scores, probes, data, context))
        finished = _run(tasks, data, context)
        shifted_scores = finished.pop() if probes else []
        networks = {network.hyperparameters.preset: network for network in finished}
        context.checkpoints.write()

        predictor = _blended(data, networks)
        held_out = {}
        if data.splits.count:
            held_out["validation"] = _out_of_fold(data, predictor, context)
            if not predictor.schema.classes:
                predictor = _with_intervals(data, predictor, held_out["validation"])
    metrics = _metrics(data, predictor, networks, held_out.get("validation"))
    metrics |= {"strategy": cluster.name, "replicas": cluster.replicas, "transfer": shifted_scores}
    return Results(predictor, metrics, held_out)


def _run(tasks: Sequence[Callable[[], Any]], data: TrainingData, context: TrainingContext) -> list[Any]:
    """Side by side where that is safe: replicas must exchange in one order, and a user's callback has one model."""
    if context.cluster.is_one_cpu and data.store.fits_in(context.cluster.shard_bytes) and not context.user_callbacks:
        return side_by_side(tasks, context.cancelled)
    return [task() for task in tasks]


def _blended(data: TrainingData, networks: dict[str, TrainedNetwork]) -> Predictor:
    """Weight the presets, and calibrate their mean, on rows that the members did not train on."""
    head, shares = data.predictor.head, dict.fromkeys(networks, 1 / len(networks))
    if data.splits.count:
        held_out = {preset: predict_held_out(data, network.members) for preset, network in networks.items()}
        rows, loss = next(iter(held_out.values())), data.recipe.presets[0].loss
        raws = {preset: predicted.raw for preset, predicted in held_out.items()}
        shares = blend_shares(raws, lambda raw: monitored_loss(head, loss, rows._replace(raw=raw)))
        blend = np.sum([raws[preset] * share for preset, share in shares.items()], axis=0)
        head = head.calibrated(blend, rows.targets, rows.weights)
    members = []
    for preset, share in shares.items():
        fold_members = networks[preset].members
        members += [replace(member, share=share / len(fold_members)) for member in fold_members]
    return replace(data.predictor, head=head, members=tuple(members))


def _out_of_fold(data: TrainingData, predictor: Predictor, context: TrainingContext) -> Outcomes:
    """Each validation row's outcome, in the rows' order, from the members that never saw it."""
    positions = [data.splits.validation(fold) for fold in range(data.splits.count)]
    tasks = [partial(predictor.of_fold(fold).outcomes, data.rows[held]) for fold, held in enumerate(positions)]
    return Outcomes.join(side_by_side(tasks, context.cancelled))[np.argsort(np.concatenate(positions))]


def _with_intervals(data: TrainingData, predictor: Predictor, out_of_fold: Outcomes) -> Predictor:
    """The predictor with what its prediction intervals need, fitted to the errors of a sample of the rows."""
    rows, folds = data.rows, data.splits.folds
    sample = sample_of(np.flatnonzero((folds != TEST) & (rows.read_weights() > 0)), intervals.MAX_ROWS)
    # The first fold's member needs both rows that it trained on and rows that it did not.
    if not 0 < np.count_nonzero(folds[sample] == 0) < len(sample):
        return predictor
    errors = np.full(len(rows), np.nan)
    errors[data.splits.validated] = np.sqrt(out_of_fold.losses)
    never_held_out = sample[folds[sample] == ALWAYS_TRAINED]
    if len(never_held_out):
        errors[never_held_out] = np.sqrt(predictor.outcomes(rows[never_held_out]).losses)
    return intervals.with_intervals(predictor, rows[sample], folds[sample], errors[sample])


def _metrics(
    data: TrainingData, predictor: Predictor, networks: dict[str, TrainedNetwork], validation: Outcomes | None
) -> dict[str, Any]:
    """What metrics.json says of the model. docs/runs.md explains each key."""
    scores = predictor.score(validation) if validation else None
    if validation and scores and data.splits.count > 1:
        folds = data.splits.folds[data.splits.validated]
        scores["folds"] = [predictor.head.summary(validation[folds == fold]) for fold in range(data.splits.count)]
    members = [_member_record(member, networks[member.preset]) for member in predictor.members]
    return {
        "task": predictor.schema.task,
        "parameters": predictor.parameters,
        "widths": predictor.members[0].widths,
        "members": members,
        "directions": len(data.projection.bias) if data.projection else 0,
        "compile_seconds": max(network.compile_seconds for network in networks.values()),
        "train_examples": len(data.trained_positions),
        "best_epoch": round(np.mean([member["best_epoch"] for member in members])),
        "temperature": predictor.head.temperature,
        "trivial_output": list(predictor.head.baseline),
        "caveats": list(predictor.schema.caveats),
        "history": mean_history([network.history for network in networks.values()]),
        "validation": scores,
        "test": None,
    }


def _member_record(member: Member, network: TrainedNetwork) -> dict[str, Any]:
    time_modes = [each.time_mode for each in member.transforms if isinstance(each, NumberTransform)]
    return {
        "kind": member.preset,
        "fold": member.fold + 1,
        "share": member.share,
        "widths": member.widths,
        "epochs": len(network.history),
        "best_epoch": network.best_epoch,
        "time": time_modes[0] if time_modes else "held",
    }
