"""The next values for a sweep to try, chosen by Optuna's tree-structured Parzen estimator (TPE).

The study is rebuilt from the trials each time, so a resumed sweep tries just what an unbroken one would have.
"""

import itertools
from collections.abc import Iterator
from contextlib import suppress

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from kerasmlp.commands.sweep.folder import Trial
from kerasmlp.settings.search_space import Dimension, Range, Space, rounded

# TPE draws at random until it has this many trials to learn from.
RANDOM_STARTUP_TRIALS = 6
# If this many of TPE's samples in a row have all been tried, the first untried point of the grid is taken.
MAX_TPE_SAMPLES = 10
# Each proposal has a seed of its own. This stride keeps those of neighbouring values of --seed apart.
SEED_STRIDE = 100_003


def propose(space: Space, trials: list[Trial], seed: int) -> dict[str, str] | None:
    """Choose values that no trial has had.

    Args:
        space: The flags to search.
        trials: The trials so far, with any that failed.
        seed: The sweep's seed.

    Returns:
        Each flag's value as it is written after `--name=`, or None if every combination has been tried.
    """
    tried = [trial.values for trial in trials]
    for values in itertools.chain(_tpe_samples(space, trials, seed), _grid_points(space)):
        if values not in tried:
            return values
    return None


def _tpe_samples(space: Space, trials: list[Trial], seed: int) -> Iterator[dict[str, str]]:
    distributions = {name: _distribution(dimension) for name, dimension in space.items()}
    proposal_seed = (seed * SEED_STRIDE + len(trials)) % 2**32
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_STARTUP_TRIALS, seed=proposal_seed)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=sampler)
    for trial in trials:
        # The first trial has the default settings, which Optuna refuses if they lie outside the space.
        with suppress(ValueError):
            params = {name: _parse_parameter(space[name], text) for name, text in trial.values.items()}
            # A failed trial has an infinite loss, which steers the search away from it.
            study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=trial.loss))
    for _ in range(MAX_TPE_SAMPLES):
        params = study.ask(distributions).params
        yield {name: _format_parameter(space[name], parameter) for name, parameter in params.items()}


def _grid_points(space: Space) -> Iterator[dict[str, str]]:
    for values in itertools.product(*space.values()):
        yield dict(zip(space, values, strict=True))


def _distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    log_scale = dimension.low > 0
    if dimension.is_integer:
        return IntDistribution(dimension.low, dimension.high, log=log_scale)
    return FloatDistribution(dimension.low, dimension.high, log=log_scale)


def _parse_parameter(dimension: Dimension, text: str) -> float | str:
    if not isinstance(dimension, Range):
        return text
    return int(text) if dimension.is_integer else float(text)


def _format_parameter(dimension: Dimension, parameter: float | str) -> str:
    """Spell a parameter as a flag's value. A float is rounded, unless that would take it out of its range."""
    if isinstance(dimension, Range) and isinstance(parameter, float):
        shortened = rounded(parameter)
        if dimension.low <= shortened <= dimension.high:
            return str(shortened)
    return str(parameter)
