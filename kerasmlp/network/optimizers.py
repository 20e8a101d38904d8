"""The Keras optimizer for some hyperparameters."""

from collections.abc import Mapping
from typing import Any

import keras

from kerasmlp.settings.hyperparameters import Hyperparameters
from kerasmlp.training.muon import Muon
from kerasmlp.training.schedules import WarmUpAndDecay

SGD_MOMENTUM = 0.9
# Weights whose names end so are decayed. Biases, scales and frequencies are not.
DECAYED = ("/kernel", "/table", "/embeddings")


def optimizer_for(
    hyperparameters: Hyperparameters, steps: int, weights: Mapping[str, keras.Variable]
) -> keras.Optimizer:
    """An optimizer for a run of so many `steps`, and for `weights` with names such as "hidden_1/kernel"."""
    learning_rate: Any = hyperparameters.learning_rate
    if hyperparameters.schedule != "constant":
        learning_rate = WarmUpAndDecay(learning_rate, steps, hyperparameters.schedule)
    options: dict[str, Any] = {}
    if hyperparameters.averaging:
        options = {"use_ema": True, "ema_momentum": 1 - 1 / max(1, hyperparameters.averaging * steps)}
    if hyperparameters.optimizer == "muon":
        return _muon(hyperparameters, learning_rate, weights, options)

    options["weight_decay"] = hyperparameters.weight_decay or None
    if hyperparameters.optimizer == "sgd":
        optimizer = keras.optimizers.SGD(learning_rate, SGD_MOMENTUM, **options)
    else:
        optimizer = keras.optimizers.Adam(learning_rate, beta_2=hyperparameters.adam_beta_2, **options)
    optimizer.exclude_from_weight_decay([weight for name, weight in weights.items() if not name.endswith(DECAYED)])
    return optimizer


def _muon(
    hyperparameters: Hyperparameters, learning_rate: Any, weights: Mapping[str, keras.Variable], options: dict[str, Any]
) -> Muon:
    muon_paths, rates, decays = [], {}, {}
    for name, weight in weights.items():
        is_first_kernel = name == "hidden_1/kernel"
        is_hidden_kernel = name.startswith("hidden_") and name.endswith("/kernel")
        if is_hidden_kernel and (hyperparameters.muon_on_first_layer or not is_first_kernel):
            muon_paths.append(weight.path)
            rate = 1.0
        else:
            rate = rates[weight.path] = hyperparameters.adam_rate * _adam_multiplier(hyperparameters, name)
        if name.endswith(DECAYED):
            further = hyperparameters.first_layer_decay if is_first_kernel else 0.0
            decays[weight.path] = hyperparameters.weight_decay * (rate + further)
    precision, beta_2 = hyperparameters.precision, hyperparameters.adam_beta_2
    return Muon(learning_rate, muon_paths, rates, decays, precision, adam_beta_2=beta_2, **options)


def _adam_multiplier(hyperparameters: Hyperparameters, name: str) -> float:
    by_ending = {
        "hidden_1/kernel": hyperparameters.first_layer_rate,
        "/scales": hyperparameters.input_scale_rate,
        "/frequencies": hyperparameters.periodic_rate,
        "/phases": hyperparameters.periodic_rate,
        "/embeddings": hyperparameters.embedding_rate,
        "/table": hyperparameters.bag_rate,
    }
    return next((multiplier for ending, multiplier in by_ending.items() if name.endswith(ending)), 1.0)
