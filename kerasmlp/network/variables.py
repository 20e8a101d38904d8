"""A Keras model's variables as named arrays: to start from, to score, and to store in a checkpoint.

Each array of weights has a leading axis for the members, followed by the shape that one member's has in prediction.
"""

from collections.abc import Sequence

import keras
import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.layers.encoding import TableEncoding
from kerasmlp.layers.ensemble import ScaledDense
from kerasmlp.network import layers_for
from kerasmlp.network.initialization import InitialMember
from kerasmlp.predictor.ops import Arrays
from kerasmlp.runs.checkpoints import NetworkState
from kerasmlp.settings.seeds import SeedStream

# What Keras's optimizers keep for each weight.
SLOTS = ("momentum", "velocity", "average")


def weights_by_name(model: keras.Model) -> dict[str, keras.Variable]:
    """The trainable weights of a model from `build_model`, under the names that `InitialMember.weights` has."""
    weights: dict[str, keras.Variable] = {}
    for layer in _sequential(model).layers:
        if isinstance(layer, TableEncoding):
            weights |= layer.learned
        elif layer.trainable_weights:
            weights |= {f"{layer.name}/kernel": layer.kernel, f"{layer.name}/bias": layer.bias}
        if isinstance(layer, ScaledDense):
            weights["inputs/scales"] = layer.learned_scales
    return weights


class ModelVariables:
    """Reads and sets the variables of a compiled and built `model`, whose members started as `initial`."""

    def __init__(self, model: keras.Model, initial: Sequence[InitialMember]) -> None:
        self.model = model
        self.shapes = {name: (len(initial), *array.shape) for name, array in initial[0].weights.items()}
        # By names such as "weights/output/bias" and "momentum/output/bias".
        self.per_weight = {}
        optimizer_variables = {variable.name: variable for variable in model.optimizer.variables}
        for name, weight in weights_by_name(model).items():
            self.per_weight[f"weights/{name}"] = weight
            for slot in SLOTS:
                # This is how Keras names a weight's slots.
                variable = optimizer_variables.get(f"{weight.path.replace('/', '_')}_{slot}")
                if variable is not None:
                    self.per_weight[f"{slot}/{name}"] = variable
        weights = set(map(id, model.weights))
        self.seed_states = [variable for variable in model.variables if id(variable) not in weights]

    def reset(self, initial: Sequence[InitialMember], seed: int) -> None:
        """Put the model into the state of one that has never trained."""
        for layer in _sequential(self.model).layers:
            if isinstance(layer, TableEncoding):
                layer.set_transforms([each.member.transforms for each in initial])
            for pairs in zip(*(layers_for.fixed_weights(layer, each) for each in initial), strict=True):
                variable = pairs[0][0]
                variable.assign(np.reshape([value for _, value in pairs], variable.shape))
        for key in self.per_weight:
            slot, name = key.split("/", 1)
            if slot in ("momentum", "velocity"):
                self._write(key, np.zeros(self.shapes[name]))
            else:
                self._write(key, np.stack([each.weights[name] for each in initial]))
        seeds = np.random.default_rng([seed, SeedStream.NOISE]).integers(2**31, size=len(self.seed_states))
        for state, own_seed in zip(self.seed_states, seeds, strict=True):
            state.assign([own_seed, 0])

    def restore(self, network: str, state: NetworkState, steps_per_epoch: int) -> None:
        """Go on from a checkpoint. A variable that it does not hold stays as it is."""
        self.model.optimizer.iterations.assign(len(state.history) * steps_per_epoch + state.step)
        others = self._others(with_metrics=True)
        for key, array in state.variables.items():
            shape = (
                self.shapes[key.split("/", 1)[1]] if key in self.per_weight else getattr(others.get(key), "shape", "")
            )
            if shape != array.shape:
                raise UserError(
                    f"The checkpoint does not fit this run: {key} of {network} is {array.shape} there and "
                    f"{shape or 'absent'} here. Choose a new --model_dir."
                )
            if key in self.per_weight:
                self._write(key, array)
            else:
                others[key].assign(array)

    def read_weights(self) -> Arrays:
        """The weights that the model would get if training ended now: their moving average, where one is kept."""
        slot = "average" if self.model.optimizer.use_ema else "weights"
        return {name: self._read(f"{slot}/{name}") for name in self.shapes}

    def read_state(self, with_metrics: bool) -> Arrays:
        """All that training needs to go on. Among several workers, all must ask for the metrics together."""
        state = {key: self._read(key) for key in self.per_weight}
        return state | {key: variable.numpy() for key, variable in self._others(with_metrics).items()}

    def _others(self, with_metrics: bool) -> dict[str, keras.Variable]:
        others = {f"seeds/{index}": variable for index, variable in enumerate(self.seed_states)}
        if with_metrics:
            others |= {f"metrics/{index}": variable for index, variable in enumerate(self.model.metrics_variables)}
        return others

    def _read(self, key: str) -> np.ndarray:
        name, array = key.split("/", 1)[1], self.per_weight[key].numpy()
        # The output layer stores its kernel transposed.
        if name == "output/kernel":
            array = np.ascontiguousarray(array.swapaxes(-1, -2))
        return array.reshape(self.shapes[name])

    def _write(self, key: str, array: np.ndarray) -> None:
        variable = self.per_weight[key]
        if key.endswith("/output/kernel"):
            array = array.swapaxes(-1, -2)
        variable.assign(array.reshape(variable.shape).astype(np.float32, copy=False))


def _sequential(model: keras.Model) -> keras.Sequential:
    return model if isinstance(model, keras.Sequential) else model.network
