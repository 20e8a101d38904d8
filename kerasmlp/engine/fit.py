"""`fit`: from rows, their splits and a recipe to a `Predictor`. It needs no folder."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from kerasmlp.data.splits import TEST, Splits
from kerasmlp.engine import probes
from kerasmlp.engine.cluster import Cluster, connect
from kerasmlp.engine.learner import Learner, judged
from kerasmlp.engine.observers import Observer
from kerasmlp.engine.plan import Plan
from kerasmlp.engine.trainer import Trainer, history_row
from kerasmlp.predictor import blending, intervals
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows, sample_of
from kerasmlp.predictor.scores import Outcomes
from kerasmlp.runs.checkpoints import Checkpoint
from kerasmlp.runs.results import Results
from kerasmlp.settings.config import Config
from kerasmlp.settings.hyperparameters import Hyperparameters, Recipe

# A kind is dropped if its error on the first fold is over this many times the best one's.
WEAK = 1.1


def fit(
    rows: Rows,
    splits: Splits,
    recipe: Recipe,
    observers: Sequence[Observer] = (),
    *,
    plan: Plan | None = None,
    cluster: Cluster | None = None,
    checkpoint: Checkpoint | None = None,
    signals: list[int] | None = None,
) -> Predictor:
    """Train and calibrate. A caller may bring the `plan`, a `checkpoint` to resume from, and `signals` to stop on."""
    plan = plan or Plan(rows, splits, recipe)
    cluster = cluster or connect(Config())
    trainer = Trainer(plan, cluster, observers, checkpoint or Checkpoint(), [] if signals is None else signals)
    # NumPy's idle threads spin, on the cores that XLA needs.
    with cluster.explaining_failures(), threadpool_limits(1 if cluster.hardware == "CPU" else None, "blas"):
        networks = recipe.networks if plan.first else _worth_keeping(trainer, probes.with_time_settled(trainer))
        transfer = probes.transfer(trainer, networks[0])
        folds = range(max(1, splits.count))
        learners = trainer.train([plan.job(network, fold) for network in networks for fold in folds])
        model, kept = _blended(trainer, learners)
        model, held_out = _held_out(trainer, model)
    results = Results(model, _metrics(trainer, model, learners, kept, held_out) | {"transfer": transfer}, held_out)
    for observer in observers:
        observer.on_end(results)
    return model


def _worth_keeping(trainer: Trainer, networks: Sequence[Hyperparameters]) -> Sequence[Hyperparameters]:
    """Try every kind on the first fold, and drop the weak ones before the other folds are paid for."""
    plan = trainer.plan
    if len(networks) < 2 or plan.splits.count < 2:
        return networks
    learners = trainer.train([plan.job(network, 0) for network in networks], f"Trying {len(networks)} kinds of member")
    losses = {each.network.name: min(map(judged, each.progress.history)) for each in learners}
    # A squared error is the square of the error.
    limit = min(losses.values()) * WEAK ** (1 if plan.model.schema.classes else 2)
    return [network for network in networks if losses[network.name] <= limit]


def _validation(trainer: Trainer, learners: Sequence[Learner]) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Each kind's raw outputs on the folds' samples of validation rows, and those rows' targets and weights."""
    raws: dict[str, list[np.ndarray]] = {}
    for learner, raw in zip(learners, trainer.each(Learner.validation_raw, learners), strict=True):
        raws.setdefault(learner.network.name, []).append(raw)
    folds = [trainer.feed.validation(each.job) for each in learners if each.network is learners[0].network]
    targets, weights = (np.concatenate(side) for side in zip(*(fold[1:] for fold in folds), strict=True))
    return {name: np.concatenate(parts) for name, parts in raws.items()}, targets, weights


def _blended(trainer: Trainer, learners: Sequence[Learner]) -> tuple[Predictor, list[Learner]]:
    """Weight the kinds, and calibrate their mean, on rows that they did not train on."""
    model, folds = trainer.plan.model, trainer.plan.splits.count
    shares, head = {learner.network.name: 1.0 for learner in learners}, model.head
    if folds:
        raws, targets, weights = _validation(trainer, learners)
        shares = blending.shares(head, raws, targets, weights)
        head = head.calibrated(np.sum([raws[name] * share for name, share in shares.items()], axis=0), targets, weights)
    kept = [learner for name in shares for learner in learners if learner.network.name == name]
    total = sum(shares[learner.network.name] for learner in kept)
    members = tuple(replace(learner.member(), share=shares[learner.network.name] / total) for learner in kept)
    return replace(model, head=head, members=members), kept


def _held_out(trainer: Trainer, model: Predictor) -> tuple[Predictor, dict[str, Outcomes]]:
    """Predict each validation row with the members that never saw it. A regression model gets its intervals."""
    rows, splits = trainer.plan.rows, trainer.plan.splits
    if not splits.count:
        return model, {}
    folds = range(splits.count)
    parts = trainer.each(lambda fold: model.of_fold(fold).outcomes(rows[splits.validation(fold)]), folds)
    outcomes = Outcomes.join(parts)[np.argsort(np.concatenate([splits.validation(fold) for fold in folds]))]
    if not model.schema.classes:
        errors = np.full(len(rows), np.nan)
        errors[splits.validated] = np.sqrt(outcomes.losses)
        used = np.flatnonzero((splits.folds != TEST) & (rows.read_weights() > 0))
        sample = sample_of(used, intervals.MAX_ROWS)
        if len(trained := sample[np.isnan(errors[sample])]):
            errors[trained] = np.sqrt(model.outcomes(rows[trained]).losses)
        if 0 < np.count_nonzero(splits.folds[sample] == 0) < len(sample):
            model = intervals.with_intervals(model, rows[sample], splits.folds[sample], errors[sample])
    return model, {"validation": outcomes}


def _metrics(
    trainer: Trainer,
    model: Predictor,
    learners: Sequence[Learner],
    kept: Sequence[Learner],
    held_out: dict[str, Outcomes],
) -> dict[str, Any]:
    plan, validation = trainer.plan, held_out.get("validation")
    scores = model.score(validation) if validation else None
    if validation and scores and plan.splits.count > 1:
        folds = plan.splits.folds[plan.splits.validated]
        scores["folds"] = [model.head.summary(validation[folds == fold]) for fold in range(plan.splits.count)]
    members = [
        {"kind": member.name, "fold": member.fold + 1, "share": member.share, "widths": member.widths}
        | {"epochs": learner.epochs, "best_epoch": learner.progress.best_epoch, "time": learner.network.time}
        for member, learner in zip(model.members, kept, strict=True)
    ]
    return {
        "task": model.schema.task,
        "parameters": model.parameters,
        "widths": model.members[0].widths,
        "members": members,
        "directions": plan.directions["directions/kernel"].shape[1] if plan.directions else 0,
        "strategy": trainer.cluster.name,
        "replicas": trainer.cluster.replicas,
        "compile_seconds": trainer.compile_seconds,
        "train_examples": len(plan.splits.trained),
        "best_epoch": round(np.mean([learner.progress.best_epoch for learner in kept])),
        "temperature": model.head.temperature,
        "trivial_output": list(model.head.baseline),
        "caveats": list(model.schema.caveats),
        "history": [history_row(learners, epoch + 1) for epoch in range(max(each.epochs for each in learners))],
        "validation": scores,
        "test": None,
    }
