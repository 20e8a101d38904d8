"""Probes for a run with --time: what to make of the time column, and how large the errors of a forecast are.

Each probe trains on the rows up to some time, its *origin*, and is scored on the rows that follow.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kerasmlp.ensemble.probes import probe_fold, train_probes
from kerasmlp.network.context import TrainingContext
from kerasmlp.network.data import TrainingData
from kerasmlp.network.initialization import initial_members, trained_members
from kerasmlp.predictor.encoders.numbers import TIME_MODES
from kerasmlp.predictor.intervals import Forecasts
from kerasmlp.predictor.scores import Outcomes, clearly_better
from kerasmlp.runs.records import under

# The shares of the rows that come before each origin, and the share that a forecast covers.
ORIGINS = (0.5, 0.6, 0.7, 0.8, 0.9)
FORECAST_SHARE = 0.25
# To ignore time is to ignore a change in the very latest rows, so it must lower the loss by this share.
MIN_GAIN_OF_IGNORING = 0.1
MODE_PROBE = "mode_probe"


class Origin(NamedTuple):
    """A probe's rows, as positions among the run's, and the time of the last one that it trains on."""

    train: np.ndarray
    scored: np.ndarray
    time: float


class TimeFindings(NamedTuple):
    # One of `numbers.TIME_MODES`.
    mode: str = "held"
    # For a regression: the errors of that mode's probes.
    forecasts: Forecasts | None = None


def probe_time(data: TrainingData, context: TrainingContext, may_choose: bool) -> TimeFindings:
    """Forecast from each origin in each time mode that the model `may_choose`, and keep the mode that does best."""
    rows, schema = data.rows, data.rows.schema
    if rows.time is None or not data.has_member_axis:
        return TimeFindings()
    modes = ["held"]
    if may_choose and schema.time in [column.name for column in schema.columns]:
        modes = _possible_modes(data)
        if not context.checkpoints.state_of(MODE_PROBE).is_finished:
            modes = _mode_of_checkpoint(modes, data, context) or modes
    origins = _origins(data, rows.time[rows.index])
    if not origins or (len(modes) == 1 and schema.classes):
        return TimeFindings(modes[0] if len(modes) == 1 else "held")

    folds = [probe_fold(data, origin.train, origin.scored, mode) for mode in modes for origin in origins]
    outcomes: dict[str, list[Outcomes]] = {mode: [] for mode in modes}
    name = MODE_PROBE if len(modes) > 1 else "forecast_probe"
    for fold, predictor in zip(folds, train_probes(name, folds, data, context), strict=True):
        outcomes[fold.time_mode].append(predictor.outcomes(rows[fold.validation]))
    mode = context.cluster.exchange(_best_mode(outcomes))[0]
    if schema.classes:
        return TimeFindings(mode)
    scored = rows[np.concatenate([origin.scored for origin in origins])]
    numbers = np.repeat(np.arange(len(origins)), [len(origin.scored) for origin in origins])
    horizons = rows.time[scored.index] - np.array([origin.time for origin in origins])[numbers]
    pooled = Outcomes.join(outcomes[mode])
    return TimeFindings(mode, Forecasts(scored, pooled.targets - pooled.predicted, horizons, numbers))


def _possible_modes(data: TrainingData) -> list[str]:
    head = data.predictor.head
    # A trend changes a predicted quantity, so classes cannot have one.
    is_regression = head.task == "regression"
    is_possible = {
        "trend": is_regression and head.activation != "exponential",
        "growth": is_regression and data.rows[data.trained_positions].read_targets().min() >= 0,
    }
    return [mode for mode in TIME_MODES if is_possible.get(mode, True)]


def _origins(data: TrainingData, all_times: np.ndarray) -> list[Origin]:
    """Under --group, each probe also leaves some groups out of its training, and is scored on those alone."""
    positions = data.trained_positions[data.rows[data.trained_positions].read_weights() > 0]
    times, groups = all_times[positions], data.rows[positions].read_group_hashes()
    origins = []
    for number, share in enumerate(ORIGINS):
        last_time = np.quantile(times, share, method="lower")
        later_times = times[times > last_time]
        if not len(later_times):
            continue
        end = max(later_times.min(), np.quantile(times, min(1, share + FORECAST_SHARE)))
        is_trained, is_scored = times <= last_time, (last_time < times) & (times <= end)
        if groups is not None:
            is_left_out = np.unique(groups, return_inverse=True)[1] % len(ORIGINS) == number
            is_trained, is_scored = is_trained & ~is_left_out, is_scored & is_left_out
        if is_trained.any() and is_scored.any():
            origins.append(Origin(positions[is_trained], data.sample_to_score(positions[is_scored]), last_time))
    return origins


def _mode_of_checkpoint(modes: list[str], data: TrainingData, context: TrainingContext) -> list[str]:
    """The one mode that a begun preset's weights fit best, or none. A run of format 2 did not store its mode."""
    for preset in data.recipe.presets:
        state = context.checkpoints.state_of(preset.preset)
        weights = under("weights", state.variables) or state.best_weights
        losses = {}
        for mode in modes if weights else ():
            folds = data.folds(preset, mode)
            initial = initial_members(data, preset, folds)
            if all(array.shape == weights[name].shape[1:] for name, array in initial[0].weights.items()):
                predictor = replace(data.predictor, members=tuple(trained_members(initial, weights)[:1]))
                losses[mode] = predictor.outcomes(data.rows[data.sample_to_score(folds[0].train)]).loss
        if losses:
            return [min(losses, key=losses.__getitem__)]
    return []


def _best_mode(outcomes: dict[str, list[Outcomes]]) -> str:
    """`outcomes` has, for each mode, those from each origin."""
    if len(outcomes) == 1:
        return next(iter(outcomes))
    pooled = {mode: Outcomes.join(of_origins) for mode, of_origins in outcomes.items()}
    best = "held"
    if "ignored" in pooled and pooled["ignored"].loss < (1 - MIN_GAIN_OF_IGNORING) * pooled["held"].loss:
        best = "ignored"
    trends = []
    for mode in pooled.keys() & {"trend", "growth"}:
        # One long rise can pass for a trend, so it must also do better from all origins but one.
        pairs = zip(outcomes[mode], outcomes[best], strict=True)
        if clearly_better(pooled[mode], pooled[best]) and sum(own.loss >= other.loss for own, other in pairs) <= 1:
            trends.append(mode)
    return min(sorted(trends), key=lambda mode: pooled[mode].loss, default=best)
