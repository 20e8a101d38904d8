"""Quick extra fits that ask how a model will do on later rows, or on subjects that it has not seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kerasmlp.data.splits import hold_out
from kerasmlp.data.structure import Structure, find_structure
from kerasmlp.engine.learner import Learner
from kerasmlp.engine.plan import Job
from kerasmlp.engine.trainer import Trainer
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import sample_of
from kerasmlp.predictor.scores import Outcomes, clearly_better
from kerasmlp.settings.hyperparameters import Hyperparameters

HELD_OUT = 0.25
RANDOM_SHARE = 0.12
MAX_ROWS = 30_000
SHARE_OF_EPOCHS = 0.3
# A loss must be this many times that on random rows, and by twice its standard error, to be clearly worse.
CLEARLY_WORSE = 1.7


def with_time_settled(trainer: Trainer) -> Sequence[Hyperparameters]:
    """Under --time, try each way to use that column beyond the rows it was learned on, and give every kind the best.

    The earliest rows are tried as well as the latest, since at one end alone a season can pass for a lasting change.
    """
    plan, networks = trainer.plan, trainer.plan.recipe.networks
    schema, trained = plan.rows.schema, plan.splits.trained
    if plan.rows.time is None or schema.time not in [column.name for column in schema.columns]:
        return networks
    times = plan.rows.time[plan.rows.index[trained]]
    ends = {end: held for end, held in (("latest", _latest(times)), ("earliest", _latest(-times))) if held.any()}
    ways = ("ignored", "held") if schema.classes else ("ignored", "held", "trend")
    jobs = [
        _quick(trainer, f"time_{way}_{end}", replace(networks[0], time=way), trained[~held], trained[held])
        for way in ways
        for end, held in ends.items()
    ]
    outcomes: dict[str, list[Outcomes]] = {way: [] for way in ways}
    for learner in trainer.train(jobs, f"Trying {len(ways)} ways to use {schema.time}"):
        rows = plan.rows[plan.validation_sample(learner.job.validation)]
        outcomes[learner.network.time].append(_model(learner).outcomes(rows))
    best = "ignored" if any(map(clearly_better, outcomes["ignored"], outcomes["held"])) else "held"
    if outcomes.get("trend") and all(map(clearly_better, outcomes["trend"], outcomes[best])):
        best = "trend"
    best = trainer.cluster.exchange(best)[0]
    return [replace(network, time=best) for network in networks]


def transfer(trainer: Trainer, network: Hyperparameters) -> list[dict[str, Any]]:
    """The scores on later rows or unseen subjects, where they are clearly worse than on random rows."""
    plan, trained = trainer.plan, trainer.plan.splits.trained
    rows = plan.rows[trained]
    random = np.random.default_rng([plan.recipe.seed, 4])
    jobs, apart = [], {}
    for found in find_structure(rows) if plan.recipe.checks_transfer else ():
        values = rows.values[rows.index, found.position]
        held = _latest(values) if found.by == "time" else hold_out(np.zeros(len(rows)), values, HELD_OUT, random)
        # The same network is scored on random rows too, so its short training does not pass for a gap.
        rest = random.permutation(trained[~held])
        control, train = (np.sort(part) for part in np.split(rest, [int(RANDOM_SHARE * len(rest))]))
        if held.any() and len(control):
            jobs.append(_quick(trainer, f"transfer_{found.by}", network, train, control))
            apart[found] = plan.validation_sample(trained[held])
    learners = trainer.train(jobs, "Checking the score on later rows or new subjects") if jobs else []
    return [entry for pair in zip(learners, apart.items(), strict=True) if (entry := _gap(pair[0], *pair[1]))]


def _gap(learner: Learner, found: Structure, positions: np.ndarray) -> dict[str, Any] | None:
    plan, model = learner.plan, _model(learner)
    rows = plan.rows[positions]
    control, outcomes = model.outcomes(plan.rows[plan.validation_sample(learner.job.validation)]), model.outcomes(rows)
    # Logarithms, since a few subjects' losses differ by factors.
    errors = (
        outcomes.standard_error(outcomes.losses, rows.values[rows.index, found.position]),
        control.standard_error(control.losses),
    )
    if not control.loss or not outcomes.loss > CLEARLY_WORSE * control.loss:
        return None
    if np.log(outcomes.loss / control.loss) < 2 * np.hypot(errors[0] / outcomes.loss, errors[1] / control.loss):
        return None
    figures = {name: value for name, value in model.score(outcomes).items() if name != "per_class"}
    return {"column": model.column_name(found.position), "by": found.by, **figures}


def _latest(times: np.ndarray) -> np.ndarray:
    return times > np.nanquantile(times, 1 - HELD_OUT)


def _quick(trainer: Trainer, name: str, network: Hyperparameters, train: np.ndarray, validation: np.ndarray) -> Job:
    train = sample_of(train, MAX_ROWS)
    network = replace(network, epochs=max(1, round(SHARE_OF_EPOCHS * network.epochs)), patience=0)
    return Job(name, network, trainer.plan.recipe.seed, train, validation)


def _model(learner: Learner) -> Predictor:
    _, targets, weights = learner.feed.validation(learner.job)
    head = learner.head.calibrated(learner.validation_raw(), targets, weights)
    return replace(learner.plan.model, head=head, members=(learner.member(),))
