"""Checks for distribution shift: probes that ask how a model will do on later rows, or on unseen subjects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerasmlp.data.folds import hold_out_groups
from kerasmlp.data.structure import MISSING, Structure
from kerasmlp.ensemble.probes import probe_fold, train_probes
from kerasmlp.network.context import TrainingContext
from kerasmlp.network.data import Fold, TrainingData
from kerasmlp.predictor.scores import Outcomes
from kerasmlp.settings.seeds import SeedStream

# The share of the rows that a probe holds out as later or as unseen, and the share that it holds out at random.
SHIFTED_SHARE = 0.25
RANDOM_SHARE = 0.12
# A loss is clearly worse than on random rows if it is this many times as large, and by twice its standard error.
CLEARLY_WORSE = 1.7


@dataclass(frozen=True)
class Probe:
    structure: Structure
    # Its validation rows are random ones. Scoring on both keeps its short training from passing for a shift.
    fold: Fold
    # The later rows, or those of unseen subjects.
    shifted: np.ndarray


def find_probes(data: TrainingData, structures: Sequence[Structure]) -> list[Probe]:
    """A probe for each column that may make random rows too easy: a date, or a subject that repeats."""
    trained = data.trained_positions
    random = np.random.default_rng([data.recipe.seed, SeedStream.PROBES])
    probes = []
    for structure in structures:
        ranks = structure.ranks[trained]
        if structure.by == "time":
            is_shifted = ranks > np.quantile(ranks, 1 - SHIFTED_SHARE)
        else:
            ones = np.ones(len(ranks), np.intp)
            is_shifted = hold_out_groups(ones, ranks, SHIFTED_SHARE, random, ones) & (ranks != MISSING)
        rest = random.permutation(trained[~is_shifted])
        control, train = map(np.sort, np.split(rest, [int(RANDOM_SHARE * len(rest))]))
        if is_shifted.any() and len(control):
            probes.append(Probe(structure, probe_fold(data, train, control), data.sample_to_score(trained[is_shifted])))
    return probes


def shifted_scores(probes: Sequence[Probe], data: TrainingData, context: TrainingContext) -> list[dict[str, Any]]:
    """The scores on later rows and on unseen subjects, of the first probe of each kind that does clearly worse."""
    predictors = train_probes("shift_probe", [probe.fold for probe in probes], data, context)
    found: dict[str, dict[str, Any]] = {}
    for probe, predictor in zip(probes, predictors, strict=True):
        column, by, ranks = probe.structure
        shifted, control = (predictor.outcomes(data.rows[part]) for part in (probe.shifted, probe.fold.validation))
        if by not in found and _is_clearly_worse(shifted, ranks[probe.shifted], control):
            scores = {name: value for name, value in predictor.score(shifted).items() if name != "per_class"}
            found[by] = {"column": column, "by": by, **scores}
    return list(found.values())


def _is_clearly_worse(shifted: Outcomes, clusters: np.ndarray, control: Outcomes) -> bool:
    if not control.loss or not shifted.loss > CLEARLY_WORSE * control.loss:
        return False
    # The losses are compared as logarithms, since a few subjects' losses differ by factors.
    shifted_error = shifted.standard_error(shifted.losses, clusters) / shifted.loss
    control_error = control.standard_error(control.losses) / control.loss
    return bool(np.log(shifted.loss / control.loss) >= 2 * np.hypot(shifted_error, control_error))
