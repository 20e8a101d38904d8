"""Build a Keras model, compile it and fit it. Every built-in network is trained here.

A user's own model is built and compiled in `own_network.py`, and then shares `fit_with_callbacks`.
"""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras

from kerasmlp.layers.encoding import TableEncoding
from kerasmlp.layers.wrappers import AdversarialTraining, WithTrend
from kerasmlp.models import build_ensemble, build_linear, build_mlp
from kerasmlp.network import layers_for, model_cache
from kerasmlp.network.best_epochs import BestEpochs
from kerasmlp.network.context import NetworkInTraining, TrainingContext
from kerasmlp.network.data import Fold, TrainingData
from kerasmlp.network.epoch_scores import EpochScores
from kerasmlp.network.initialization import InitialMember, initial_members, trained_members
from kerasmlp.network.losses import loss_for, metrics_for
from kerasmlp.network.optimizers import optimizer_for
from kerasmlp.network.policy import dtype_policy
from kerasmlp.network.variables import ModelVariables, weights_by_name
from kerasmlp.predictor.member import Member
from kerasmlp.runs.checkpoints import NetworkState
from kerasmlp.settings.hyperparameters import Hyperparameters
from kerasmlp.training.batches import Batches
from kerasmlp.training.callbacks import Checkpoint, EarlyStopping
from kerasmlp.training.epochs import EpochRunner
from kerasmlp.training.fit import fit

# Folds whose validation loss is below this share of their first training loss are fitted almost exactly.
EXACT_SHARE = 0.01
# Tracing is Python's work, so threads cannot share it. If they take turns, one compiles while the next traces.
_tracing = threading.Lock()


@dataclass(frozen=True)
class TrainedNetwork:
    hyperparameters: Hyperparameters
    folds: Sequence[Fold]
    # One for each fold, as plain arrays.
    members: Sequence[Member]
    state: NetworkState
    compile_seconds: float


def train_network(
    name: str, hyperparameters: Hyperparameters, folds: Sequence[Fold], data: TrainingData, context: TrainingContext
) -> TrainedNetwork:
    """Train one Keras model, with a member for each of the `folds`, from wherever its checkpoint left off."""
    initial = initial_members(data, hyperparameters, folds)
    state = context.checkpoints.state_of(name)
    compile_seconds = 0.0
    if not state.is_finished:
        started = time.perf_counter()
        strategy = context.cluster.strategy
        batches = data.batches(hyperparameters, folds, context.cluster.replicas, context.cluster.shard_bytes)
        steps = hyperparameters.epochs * batches.steps_per_epoch

        def compiled_model() -> keras.Model:
            with _tracing, strategy.scope(), dtype_policy("float32"):
                model = build_model(hyperparameters, initial, data)
                model.compile(
                    optimizer=optimizer_for(hyperparameters, steps, weights_by_name(model)),
                    loss=loss_for(data.predictor.head, hyperparameters),
                    # Keras averages the loss over the members, and each needs the gradient of its own.
                    loss_weights=float(len(folds)),
                    weighted_metrics=metrics_for(data.predictor.head, hyperparameters),
                    # On several replicas, the loop compiles the step in parts.
                    jit_compile=strategy.num_replicas_in_sync == 1,
                )
            return model

        key = model_cache.key_of(hyperparameters, steps, strategy, initial, data)
        with model_cache.borrowed(None if context.user_callbacks else key, compiled_model) as model:
            # This traces the loop and has XLA compile it, so that no epoch's time includes that. `fit` reuses the loop.
            # Neither can be interrupted, and all presets together take seconds, so a signal is heeded before each.
            with _tracing:
                context.stop_if_requested()
                runner = EpochRunner(model, batches, training=True, epochs=hyperparameters.epochs)
            context.stop_if_requested()
            runner.warm_up()
            del runner
            compile_seconds = time.perf_counter() - started
            variables = ModelVariables(model, initial)
            variables.reset(initial, seed=folds[0].seed)
            variables.restore(name, state, batches.steps_per_epoch)

            def members_now() -> list[Member]:
                return trained_members(initial, variables.read_weights())

            network = NetworkInTraining(name, hyperparameters, folds, variables, members_now, list(state.history))
            state = fit_with_callbacks(
                model, batches, network, state, EpochScores(network, data, context.cluster), context
            )
        context.checkpoints.put(name, state)
    members = trained_members(initial, state.best_weights)
    return TrainedNetwork(hyperparameters, folds, members, state, compile_seconds)


def build_model(hyperparameters: Hyperparameters, initial: Sequence[InitialMember], data: TrainingData) -> keras.Model:
    """A Sequential for the members, whose weights are yet to be set. Two rare options wrap it in another model."""
    outputs = data.predictor.head.width
    hidden, activation, dropout = hyperparameters.hidden, hyperparameters.activation, hyperparameters.dropout
    precision = hyperparameters.precision
    trend = None
    if data.has_member_axis:
        transforms = initial[0].member.transforms
        encoding = TableEncoding(
            transforms, len(initial), hyperparameters.embedding_dropout, hyperparameters.input_noise, name="encoding"
        )
        widths, first_layer = initial[0].member.widths, layers_for.first_layer(initial[0])
        model = build_ensemble(encoding, len(initial), widths, activation, dropout, first_layer, precision)
        layers_for.add_output_scale(model, initial[0])
        if any(each.has_trend for each in initial):
            trend = encoding.with_trends
    else:
        input_shape = data.store.sample[0].shape[1:]
        preprocessing = layers_for.picture_preprocessing(hyperparameters, data)
        options: dict[str, Any] = {"preprocessing": preprocessing, "tuned_for_xla": True}
        # `ModelVariables.reset` sets the weights and the seeds, so nothing random need be drawn here.
        options |= {"initializer": "zeros", "seed": 0}
        if hidden:
            model = build_mlp(input_shape, outputs, hidden, activation, dropout, product_dtype=precision, **options)
        else:
            model = build_linear(input_shape, outputs, **options)
    if hyperparameters.adversarial:
        plain_loss = loss_for(data.predictor.head, replace(hyperparameters, label_smoothing=0.0))
        return AdversarialTraining(model, plain_loss, hyperparameters.adversarial, trend)
    return WithTrend(model, trend) if trend else model


def fit_with_callbacks(
    model: keras.Model,
    batches: Batches,
    network: NetworkInTraining,
    state: NetworkState,
    scores: EpochScores,
    context: TrainingContext,
    validation: Batches | None = None,
) -> NetworkState:
    """Run the remaining epochs, and return the finished state."""
    hyperparameters, variables = network.hyperparameters, network.variables
    early_stopping = EarlyStopping(
        scores.monitor,
        hyperparameters.patience,
        variables.read_weights,
        state.history,
        state.best_weights,
        EXACT_SHARE if len(network.folds) > 1 else 0.0,
    )
    best_epochs = BestEpochs(scores, variables.read_weights, state)
    keepers: list[EarlyStopping | BestEpochs] = []
    if hyperparameters.patience:
        keepers = [early_stopping, best_epochs] if len(network.folds) > 1 else [early_stopping]

    def state_now() -> NetworkState:
        now = NetworkState(list(network.history), best_weights=keepers[-1].best_weights if keepers else {})
        if best_epochs not in keepers or not best_epochs.epochs.all():
            return now
        return replace(now, member_epochs=best_epochs.epochs.tolist(), member_losses=best_epochs.losses.tolist())

    def save(step: int) -> None:
        arrays = variables.read_state(with_metrics=step > 0)
        context.checkpoints.put(network.name, replace(state_now(), step=step, variables=arrays))
        context.checkpoints.write()

    callbacks = [
        scores,
        *keepers,
        *context.callbacks_for(network),
        Checkpoint(save, context.checkpoint_seconds, context.stop_request),
    ]
    fit(
        model,
        batches,
        epochs=hyperparameters.epochs,
        initial_epoch=len(state.history),
        initial_step=state.step,
        validation_data=validation,
        callbacks=callbacks,
        verbose=0,
    )
    if hyperparameters.patience:
        return replace(state_now(), best_epoch=early_stopping.best_epoch + 1)
    return NetworkState(network.history, len(network.history), variables.read_weights())
