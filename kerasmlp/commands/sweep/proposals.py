"""The next values for a sweep to try, chosen by Optuna.

The study is rebuilt from the trials each time, so a resumed sweep tries just what an unbroken one would have.
"""

import itertools
from collections.abc import Iterator
from contextlib import suppress

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from kerasmlp.commands.sweep.folder import Trial
from kerasmlp.settings.search_space import Range, Space, rounded

RANDOM_TRIALS = 6
DRAWS = 10


def propose(space: Space, trials: list[Trial], seed: int) -> dict[str, str] | None:
    """Values that no trial has had, or None if there are none left."""
    grid = (dict(zip(space, values, strict=True)) for values in itertools.product(*space.values()))
    tried = [trial.values for trial in trials]
    return next((values for values in itertools.chain(_draws(space, trials, seed), grid) if values not in tried), None)


def _draws(space: Space, trials: list[Trial], seed: int) -> Iterator[dict[str, str]]:
    distributions = {name: _distribution(values) for name, values in space.items()}
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=(seed * 100_003 + len(trials)) % 2**32)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=sampler)
    for trial in trials:
        # The first trial may lie outside the space. A failed trial's infinite loss steers the search away from it.
        with suppress(ValueError):
            params = {name: _parameter(space[name], text) for name, text in trial.values.items()}
            study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=trial.loss))
    for _ in range(DRAWS):
        yield {name: _text(space[name], value) for name, value in study.ask(distributions).params.items()}


def _distribution(values: Range | tuple[str, ...]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(values)
    kind = IntDistribution if isinstance(values.low, int) else FloatDistribution
    return kind(values.low, values.high, log=values.low > 0)


def _parameter(values: Range | tuple[str, ...], text: str) -> float | str:
    return type(values.low)(text) if isinstance(values, Range) else text


def _text(values: Range | tuple[str, ...], parameter: float | str) -> str:
    if isinstance(values, Range) and isinstance(parameter, float) and values.low <= rounded(parameter) <= values.high:
        return str(rounded(parameter))
    return str(parameter)
