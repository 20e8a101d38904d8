"""Checks for distribution shift: quick fits that ask how a model will do on later rows, or on unseen subjects.

Each is a *probe*: the recipe's first preset, trained briefly on rows of its own. One check's probes are the members of
one Keras model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kerasmlp.data.splits import hold_out
from kerasmlp.data.structure import Structure, find_structure
from kerasmlp.network.context import TrainingContext
from kerasmlp.network.data import Fold, TrainingData
from kerasmlp.network.train import train_network
from kerasmlp.predictor.encoders.numbers import TIME_MODES
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import sample_of
from kerasmlp.predictor.scores import Outcomes, clearly_better
from kerasmlp.settings.seeds import SeedStream

# The share of the rows that a probe holds out as later or as unseen, and the share that it holds out at random.
SHIFTED_SHARE = 0.25
RANDOM_SHARE = 0.12
MAX_ROWS = 30_000
SHARE_OF_EPOCHS = 0.3
# A loss is clearly worse than on random rows if it is this many times as large, and by twice its standard error.
CLEARLY_WORSE = 1.7


@dataclass(frozen=True)
class Probe:
    structure: Structure
    # Its validation rows are random ones. Scoring on both keeps its short training from passing for a shift.
    fold: Fold
    # The later rows, or those of unseen subjects.
    shifted: np.ndarray


def choose_time_mode(data: TrainingData, context: TrainingContext) -> str:
    """Under --time, the one of TIME_MODES that does best beyond the times that it was trained on.

    The earliest rows are tried as well as the latest, since at one end alone a season can pass for a lasting change.
    """
    rows, trained = data.rows, data.trained_positions
    if rows.time is None or rows.schema.time not in [column.name for column in rows.schema.columns]:
        return "held"
    times = rows.time[rows.index[trained]]
    ends = [is_held_out for is_held_out in (_latest(times), _latest(-times)) if is_held_out.any()]
    if not ends:
        return "held"
    # A trend is added to a predicted quantity, so classes cannot have one.
    modes = [mode for mode in TIME_MODES if mode != "trend" or not rows.schema.classes]
    folds = [_fold(data, trained[~end], trained[end], mode) for mode in modes for end in ends]
    outcomes: dict[str, list[Outcomes]] = {mode: [] for mode in modes}
    for fold, predictor in zip(folds, _train_probes("time_probe", folds, data, context), strict=True):
        outcomes[fold.time_mode].append(predictor.outcomes(rows[fold.validation]))
    best = "ignored" if any(map(clearly_better, outcomes["ignored"], outcomes["held"])) else "held"
    if "trend" in modes and all(map(clearly_better, outcomes["trend"], outcomes[best])):
        best = "trend"
    return context.cluster.exchange(best)[0]


def find_probes(data: TrainingData) -> list[Probe]:
    """A probe for each column that may make random rows too easy: a date, or a subject that repeats."""
    trained = data.trained_positions
    rows = data.rows[trained]
    random = np.random.default_rng([data.recipe.seed, SeedStream.PROBES])
    probes = []
    for structure in find_structure(rows):
        values = rows.values[rows.index, structure.position]
        if structure.by == "time":
            is_shifted = _latest(values)
        else:
            is_shifted = hold_out(np.zeros(len(rows)), values, SHIFTED_SHARE, random)
        rest = random.permutation(trained[~is_shifted])
        control, train = map(np.sort, np.split(rest, [int(RANDOM_SHARE * len(rest))]))
        if is_shifted.any() and len(control):
            probes.append(Probe(structure, _fold(data, train, control), data.sample_to_score(trained[is_shifted])))
    return probes


def shifted_scores(probes: Sequence[Probe], data: TrainingData, context: TrainingContext) -> list[dict[str, Any]]:
    """The scores on later rows or unseen subjects, for each probe that does clearly worse there than on random rows."""
    predictors = _train_probes("shift_probe", [probe.fold for probe in probes], data, context)
    found = []
    for probe, predictor in zip(probes, predictors, strict=True):
        rows, position = data.rows[probe.shifted], probe.structure.position
        shifted, control = predictor.outcomes(rows), predictor.outcomes(data.rows[probe.fold.validation])
        if _is_clearly_worse(shifted, rows.values[rows.index, position], control):
            scores = {name: value for name, value in predictor.score(shifted).items() if name != "per_class"}
            found.append({"column": predictor.column_name(position), "by": probe.structure.by, **scores})
    return found


def _is_clearly_worse(shifted: Outcomes, clusters: np.ndarray, control: Outcomes) -> bool:
    if not control.loss or not shifted.loss > CLEARLY_WORSE * control.loss:
        return False
    # The losses are compared as logarithms, since a few subjects' losses differ by factors.
    shifted_error = shifted.standard_error(shifted.losses, clusters) / shifted.loss
    control_error = control.standard_error(control.losses) / control.loss
    return bool(np.log(shifted.loss / control.loss) >= 2 * np.hypot(shifted_error, control_error))


def _latest(times: np.ndarray) -> np.ndarray:
    return times > np.nanquantile(times, 1 - SHIFTED_SHARE)


def _fold(data: TrainingData, train: np.ndarray, validation: np.ndarray, time_mode: str = "held") -> Fold:
    return Fold(0, sample_of(train, MAX_ROWS), data.sample_to_score(validation), data.recipe.seed, time_mode)


def _train_probes(name: str, folds: Sequence[Fold], data: TrainingData, context: TrainingContext) -> list[Predictor]:
    """A predictor for each fold, calibrated on that fold's validation rows."""
    preset = data.recipe.presets[0]
    if preset.preset == "own":
        # The shift is a property of the data, so a built-in network can stand in for the user's.
        preset = replace(preset, hidden=(64, 64), activation="relu")
    brief = replace(preset, epochs=max(1, round(SHARE_OF_EPOCHS * preset.epochs)), patience=0)
    predictors = []
    for fold, member in zip(folds, train_network(name, brief, folds, data, context).members, strict=True):
        predictor, rows = replace(data.predictor, members=(member,)), data.rows[fold.validation]
        chunks = rows.chunks(predictor.rows_per_chunk)
        raw = np.concatenate([predictor.raw_outputs(predictor.prepare(chunk)) for chunk in chunks])
        head = predictor.head.calibrated(raw, rows.read_targets(), rows.read_weights())
        predictors.append(replace(predictor, head=head))
    return predictors
