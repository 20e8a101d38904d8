"""Training a user's own network: what `train.py` does for a built-in one, given a model that is already there."""

import time
from dataclasses import replace
from typing import Any

from kerasmlp.network.context import NetworkInTraining, TrainingContext
from kerasmlp.network.epoch_scores import EpochScores
from kerasmlp.network.own_network import OwnNetwork, OwnVariables
from kerasmlp.network.train import TrainedNetwork, fit_with_callbacks
from kerasmlp.predictor.member import Member
from kerasmlp.training.epochs import EpochRunner

# The training scores of the history come from this many rows.
SCORED_ROWS = 2000


def train_own_network(own: OwnNetwork, context: TrainingContext) -> TrainedNetwork:
    hyperparameters, model, fold = own.hyperparameters, own.model, own.fold
    name = hyperparameters.preset
    state = context.checkpoints.state_of(name)
    started = time.perf_counter()
    compile_seconds = 0.0
    if not state.is_finished:
        batches = own.batches(fold.train, training=True)
        own.compile_if_needed(hyperparameters.epochs * batches.steps_per_epoch)
        variables = OwnVariables(model)
        # Whether XLA is used depends on the number of steps, and must not change when the run is resumed.
        runner = EpochRunner(model, batches, training=True, epochs=hyperparameters.epochs)
        untrained = variables.read_state(with_metrics=False)
        runner.warm_up()
        del runner
        compile_seconds = time.perf_counter() - started
        variables.restore(untrained | state.variables)

        # A compiled model's own metrics need Keras's validation. The run's scores do not.
        validation = None
        if own.outputs.is_compiled and len(fold.validation):
            validation = own.batches(own.data.sample_to_score(fold.validation), training=False)
        network = NetworkInTraining(
            name, hyperparameters, [fold], variables, lambda: [own.current_member()], list(state.history)
        )
        scores = OwnEpochScores(network, own.data, context.cluster)
        state = fit_with_callbacks(model, batches, network, state, scores, context, validation)
        context.checkpoints.put(name, state)
    member = own.finished_member(state.best_weights)
    return TrainedNetwork(hyperparameters, [fold], [member], state, compile_seconds)


class OwnEpochScores(EpochScores):
    """The model's loss and metrics may be anything, so the history's usual figures are worked out beside them."""

    def training_scores(self, logs: dict[str, Any], members: list[Member]) -> dict[str, float]:
        renamed = {"loss": "compiled_loss", "val_loss": "val_compiled_loss"}
        own_figures = {renamed.get(name, name): value for name, value in logs.items() if isinstance(value, float)}
        rows = self.data.rows[self.network.folds[0].train].sample(SCORED_ROWS)
        outcomes = replace(self.data.predictor, members=tuple(members)).outcomes(rows)
        return own_figures | {"loss": outcomes.loss, self.head.metric: getattr(outcomes, self.head.metric)}

    def last_learning_rate(self, epoch: int) -> float:
        return float(self.model.optimizer.learning_rate)
