"""Train every preset on every fold, blend and calibrate the members, and score them out of fold. It needs no folder.

- A *preset* is one set of hyperparameters, and a *recipe* is all the presets of a run.
- A *member* is the network of one preset for one fold. A preset's members train together, as one Keras model.
- The *head* turns the members' mean output into calibrated logits or a prediction.
- A *probe* is a quick extra fit that answers a question about the data. See `probes.py`.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kerasmlp.data.folds import ALWAYS_TRAINED, UNUSED
from kerasmlp.data.structure import Structure
from kerasmlp.ensemble import shift
from kerasmlp.ensemble.blending import Blender
from kerasmlp.ensemble.forecasts import TimeFindings, probe_time
from kerasmlp.ensemble.threads import side_by_side
from kerasmlp.hardware import single_threaded_blas
from kerasmlp.network.context import TrainingContext
from kerasmlp.network.data import TrainingData
from kerasmlp.network.own_network import OwnNetwork
from kerasmlp.network.own_train import train_own_network
from kerasmlp.network.penalty import choose_penalty
from kerasmlp.network.train import TrainedNetwork, train_network
from kerasmlp.predictor import intervals
from kerasmlp.predictor.encoders.number_transform import NumberTransform
from kerasmlp.predictor.heads import Regression
from kerasmlp.predictor.member import Member
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import sample_of
from kerasmlp.predictor.scores import Outcomes
from kerasmlp.runs.checkpoints import mean_history
from kerasmlp.runs.results import Results
from kerasmlp.settings.hyperparameters import FROM_THE_DATA
from kerasmlp.training.strategies import true_float32

MAX_TOTALLED_ROWS = 200_000


def train_ensemble(
    data: TrainingData,
    context: TrainingContext,
    structures: Sequence[Structure] = (),
    own_network: OwnNetwork | None = None,
) -> Results:
    """Train the recipe of `data`.

    Args:
        data: The rows, their splits and the recipe.
        context: Where to train, what to resume from, and the callbacks.
        structures: The dates and subjects on which the score might be worse than on random rows.
        own_network: The user's own model, which then takes the place of the presets.
    """
    cluster = context.cluster
    blas = single_threaded_blas() if cluster.device_type == "CPU" else nullcontext()
    with cluster.explaining_failures(), true_float32(), blas:
        is_new = data.initial_model is None
        data = _with_penalty(data, context)
        time = probe_time(data, context, may_choose=not own_network) if is_new else TimeFindings()
        tasks: dict[str, Callable[[], Any]] = {}
        for preset in data.recipe.presets:
            if own_network:
                tasks[preset.preset] = partial(train_own_network, own_network, context)
            else:
                folds = data.folds(preset, time.mode)
                tasks[preset.preset] = partial(train_network, preset.preset, preset, folds, data, context)
        if is_new and (probes := shift.find_probes(data, structures)):
            tasks["shift"] = partial(shift.shifted_scores, probes, data, context)
        finished = dict(zip(tasks, _run(list(tasks.values()), data, context), strict=True))
        networks = {preset.preset: finished[preset.preset] for preset in data.recipe.presets}
        context.checkpoints.write()

        blender = Blender(data, {preset: network.members for preset, network in networks.items()})
        predictor = blender.predictor()
        if data.recipe.matches_total and not (own_network and own_network.outputs.is_compiled):
            predictor = _with_total(data, predictor)
        held_out = {}
        if data.splits.count > 1:
            held_out["validation"] = _out_of_fold(data, blender, context)
        elif data.splits.count:
            held_out["validation"] = predictor.outcomes(data.rows[data.splits.validated])
        if held_out and not predictor.schema.classes and not data.splits.is_validation_trained_on:
            predictor = _with_intervals(data, predictor, held_out["validation"], time.forecasts)
    metrics = _metrics(data, predictor, networks, held_out.get("validation"))
    metrics |= {"strategy": cluster.name, "replicas": cluster.replicas, "transfer": finished.get("shift", [])}
    return Results(predictor, metrics, held_out)


def _run(tasks: Sequence[Callable[[], Any]], data: TrainingData, context: TrainingContext) -> list[Any]:
    """Side by side where that is safe: replicas must exchange in one order, and a user's callback has one model."""
    if context.cluster.is_one_cpu and data.store.fits_in(context.cluster.shard_bytes) and not context.user_callbacks:
        return side_by_side(tasks, context.cancelled)
    return [task() for task in tasks]


def _with_penalty(data: TrainingData, context: TrainingContext) -> TrainingData:
    """The data with a recipe whose linear model, if it has one, knows its L2 penalty."""
    preset = data.recipe.presets[0]
    if preset.l2_penalty != FROM_THE_DATA:
        return data
    context.stop_if_requested()
    penalty = context.cluster.exchange(choose_penalty(data, preset))[0]
    return data.with_recipe(replace(data.recipe, presets=(replace(preset, l2_penalty=penalty),)))


def _with_total(data: TrainingData, predictor: Predictor) -> Predictor:
    """A regression whose predictions for its training rows add up to their targets. One of medians is left alone."""
    head = predictor.head
    if not isinstance(head, Regression) or data.recipe.presets[0].loss == "absolute_error":
        return predictor
    rows = data.rows[data.trained_positions].sample(MAX_TOTALLED_ROWS)
    return replace(predictor, head=head.with_total(predictor.outcomes(rows)))


def _out_of_fold(data: TrainingData, blender: Blender, context: TrainingContext) -> Outcomes:
    """Each validation row's outcome, in the rows' order, from the members that never saw it.

    The shares and the temperature that it is scored with are those of the other folds.
    """
    count = data.splits.count
    positions = [data.splits.validation(fold) for fold in range(count)]
    predictors = [blender.predictor(without_fold=fold).of_fold(fold) for fold in range(count)]
    tasks = [partial(each.outcomes, data.rows[held]) for each, held in zip(predictors, positions, strict=True)]
    return Outcomes.join(side_by_side(tasks, context.cancelled))[np.argsort(np.concatenate(positions))]


def _with_intervals(
    data: TrainingData, predictor: Predictor, out_of_fold: Outcomes, forecast: intervals.Forecasts | None
) -> Predictor:
    """The predictor with what its prediction intervals need, fitted to the errors of a sample of the rows."""
    rows, folds = data.rows, data.splits.folds
    sample = sample_of(np.flatnonzero((folds >= ALWAYS_TRAINED) & (rows.read_weights() > 0)), intervals.MAX_ROWS)
    # The first fold's member needs both rows that it trained on and rows that it did not.
    if not 0 < np.count_nonzero(folds[sample] == 0) < len(sample):
        return predictor
    errors = np.full(len(rows), np.nan)
    errors[data.splits.validated] = out_of_fold.errors
    never_held_out = sample[folds[sample] == ALWAYS_TRAINED]
    if len(never_held_out):
        errors[never_held_out] = predictor.outcomes(rows[never_held_out]).errors
    predictor = intervals.with_intervals(predictor, rows[sample], folds[sample], errors[sample])
    earlier = data.initial_model
    if rows.time is not None and earlier and len(earlier.conformal_scores):
        # A probe that went on from that model would have seen the rows to forecast, so its calibration is kept.
        return replace(predictor, conformal_scores=earlier.conformal_scores, interval_growth=earlier.interval_growth)
    return intervals.with_forecasts(predictor, forecast) if forecast else predictor


def _metrics(
    data: TrainingData, predictor: Predictor, networks: dict[str, TrainedNetwork], validation: Outcomes | None
) -> dict[str, Any]:
    """What metrics.json says of the model. docs/runs.md explains each key."""
    scores = None
    if validation:
        is_training_score = data.splits.is_validation_trained_on
        trained_on = len(validation) if is_training_score else int(np.count_nonzero(data.splits.folds == UNUSED))
        scores = predictor.score(validation) | {"trained_on": trained_on, "is_training_score": is_training_score}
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
        "l2_penalty": data.recipe.presets[0].l2_penalty,
        "trivial_output": list(predictor.head.baseline),
        "caveats": list(predictor.schema.caveats),
        "history": mean_history([network.state.history for network in networks.values()]),
        "validation": scores,
        "test": None,
    }


def _member_record(member: Member, network: TrainedNetwork) -> dict[str, Any]:
    state = network.state
    time_modes = [each.time_mode for each in member.transforms if isinstance(each, NumberTransform)]
    return {
        "kind": member.preset,
        "fold": member.fold + 1,
        "share": member.share,
        "widths": member.widths,
        "epochs": len(state.history),
        "best_epoch": state.member_epochs[member.fold] if state.member_epochs else state.best_epoch,
        "time": time_modes[0] if time_modes else "held",
    }
