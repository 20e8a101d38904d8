"""What the networks of one run share while they train, and what callbacks may see of each."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import keras

from kerasmlp.errors import Interrupted
from kerasmlp.network.data import Fold
from kerasmlp.predictor.member import Member
from kerasmlp.predictor.ops import Arrays
from kerasmlp.runs.checkpoints import CheckpointStore, History
from kerasmlp.settings.hyperparameters import Hyperparameters
from kerasmlp.training.strategies import Cluster


class Variables(Protocol):
    """A Keras model's variables as named arrays."""

    def read_weights(self) -> Arrays:
        """The weights that the members would get if training ended now."""

    def read_state(self, with_metrics: bool) -> Arrays:
        """All that a checkpoint needs."""


@dataclass(frozen=True)
class NetworkInTraining:
    name: str
    hyperparameters: Hyperparameters
    folds: Sequence[Fold]
    variables: Variables
    # Returns the members as they are now.
    current_members: Callable[[], list[Member]]
    # It grows by a row at the end of each epoch.
    history: History

    @property
    def is_probe(self) -> bool:
        """Whether it is one of the quick fits of `ensemble/probes.py`, which are no part of the model."""
        return self.name != self.hyperparameters.preset


class Cancelled(Exception):
    """Stops a network because another, in a thread beside it, has failed."""


@dataclass(frozen=True)
class TrainingContext:
    cluster: Cluster
    checkpoints: CheckpointStore = field(default_factory=CheckpointStore)
    checkpoint_seconds: float = float("inf")
    # Each of these makes a callback for one network, such as for TensorBoard.
    callback_makers: Sequence[Callable[[NetworkInTraining], keras.callbacks.Callback]] = ()
    user_callbacks: Sequence[keras.callbacks.Callback] = ()
    # The stop signals that this process has received.
    signals: Sequence[int] = ()
    cancelled: threading.Event = field(default_factory=threading.Event)

    def callbacks_for(self, network: NetworkInTraining) -> list[keras.callbacks.Callback]:
        if network.is_probe:
            return []
        return [*self.user_callbacks, *(make(network) for make in self.callback_makers)]

    def stop_if_requested(self) -> None:
        """For a network that has taken no step yet. Those that have finished before it are saved."""
        if stop := self.stop_request():
            self.checkpoints.write()
            raise stop

    def stop_request(self) -> BaseException | None:
        """The exception to stop with, if any worker has received a signal or the run has been cancelled."""
        if number := max(self.cluster.exchange(max(self.signals, default=0))):
            return Interrupted("Stopped by a signal.", number)
        return Cancelled() if self.cancelled.is_set() else None
