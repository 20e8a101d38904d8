"""A user's own Keras model as a run's network. It is trained by the same `fit` and callbacks as the built-in ones.

The model is compiled as it stands, so nothing can be put in front of it. Its rows are therefore encoded beforehand.
"""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.errors import UserError, listing
from kerasmlp.network import own_source
from kerasmlp.network.data import TrainingData
from kerasmlp.network.initialization import fit_fixed_transforms
from kerasmlp.network.losses import loss_for
from kerasmlp.network.optimizers import optimizer_for
from kerasmlp.network.own_outputs import OwnOutputs
from kerasmlp.network.policy import dtype_policy
from kerasmlp.predictor.encoders.pixels import PixelScaling
from kerasmlp.predictor.keras_part import KerasNetwork, KerasPart
from kerasmlp.predictor.member import Member, encode
from kerasmlp.predictor.ops import NUMPY, Arrays
from kerasmlp.predictor.rows import Rows
from kerasmlp.settings.config import COMPILE_SETTINGS, IN_MEMORY, Config
from kerasmlp.training.batches import Data, PlainBatches, RowStore
from kerasmlp.training.strategies import Cluster

# Layers that a model may have ahead of its own scaling, besides Keras's augmentations, whose names start with Random.
SHAPING_LAYERS = (keras.layers.InputLayer, keras.layers.Flatten, keras.layers.Reshape, keras.layers.Resizing)


class OwnNetwork:
    """Builds and checks the model, in the strategy's scope. A model object is copied, so the user's is not changed.

    Args:
        config: The settings as they were given.
        source: A Keras model, or a function `(input_shape, outputs)` that returns one. With None, `config.model` says.
        data: The run's rows.
        cluster: Where it will train.
    """

    def __init__(self, config: Config, source: Any, data: TrainingData, cluster: Cluster) -> None:
        if data.predictor.has_bags:
            raise UserError(
                "Your own model cannot take free text or a sparse matrix. Leave the text out with --ignore."
            )
        if source is None and config.model == IN_MEMORY:
            raise UserError("This run's model was passed from Python. Pass it to kerasmlp.train again.")
        self.config = config
        self.source = source
        self.data = data
        self.cluster = cluster
        (self.hyperparameters,) = data.recipe.presets
        (self.fold,) = data.folds(self.hyperparameters)
        self.transforms = fit_fixed_transforms(data, self.hyperparameters, self.fold)
        sample = data.rows[self.fold.train[:8]]
        self.feature_count = self._features(sample, training=False).shape[1]
        schema = data.predictor.schema
        self.input_shape = schema.input_shape if self.feature_count == schema.width else (self.feature_count,)

        with cluster.strategy.scope(), _seeded(self.fold.seed):
            model = self._build(config, source or own_source.open_source(config.model))
            self.input_shape = _input_shape_of(model, self.input_shape)
            self.scales_its_input = _begins_with_scaling(model)
            if self.scales_its_input:
                self.transforms = tuple(map(_without_scaling, self.transforms))
            with own_source.blaming_the_users_code(f"The model cannot take inputs of shape {self.input_shape}"):
                outputs = np.asarray(model(self._inputs(sample), training=False), np.float32)
            self.outputs = OwnOutputs.of(model, outputs, data.predictor.head)
            _refuse_conflicts(config, self.outputs)
            self.custom_objects = own_source.custom_objects_in(model)
            self.model = own_source.copy_of(model, self.custom_objects, with_compilation=True)
        self.checksum = own_source.checksum(self.model)
        self.batch_size = min(self.hyperparameters.batch_size, len(self.fold.train))
        # Each replica must get the same number of rows.
        self.batch_size += -self.batch_size % cluster.replicas
        self.live_part = KerasPart(self._with_raw_outputs(self.model))

    def untrained_for(self, data: TrainingData) -> "OwnNetwork":
        """The model as the user gave it, for other rows."""
        return OwnNetwork(self.config, self.source, data, self.cluster)

    def compile_if_needed(self, steps: int) -> None:
        """A model that came uncompiled gets the run's optimizer and loss."""
        if self.outputs.is_compiled:
            return
        head = self.data.predictor.head
        is_like_built_in = not self.outputs.are_probabilities and self.outputs.width == head.width
        with self.cluster.strategy.scope():
            self.model.compile(
                optimizer_for(self.hyperparameters, steps, _weights_by_role(self.model)),
                loss_for(head, self.hyperparameters) if is_like_built_in else self.outputs.loss(),
            )

    def batches(self, positions: np.ndarray, training: bool) -> PlainBatches:
        """Batches of the rows at some `positions`, with sample weights only if the run has any."""
        rows = self.data.rows[positions]
        mean_weight = rows.read_weights().mean()

        def read(indices: np.ndarray) -> Data:
            some = rows[indices]
            x, y = self._inputs(some, training), self.outputs.training_targets(some.read_targets())
            return (x, y) if rows.weights is None else (x, y, (some.read_weights() / mean_weight).astype(np.float32))

        seed = self.fold.seed if training else None
        return PlainBatches(RowStore(read, len(rows)), self.batch_size, seed, self.cluster.shard_bytes)

    def current_member(self) -> Member:
        """The member as it trains. Its answers follow the model's weights."""
        return self._member(self.live_part, {weight.path: weight.numpy() for weight in self.model.trainable_weights})

    def finished_member(self, weights: Arrays) -> Member:
        """The member with those weights. It has no optimizer or loss, so a finished run needs no code for them."""
        model = own_source.copy_of(self.model, self.custom_objects, with_compilation=False)
        model.set_weights([weights[str(index)] for index in range(len(weights))])
        return self._member(KerasPart(self._with_raw_outputs(model), self.custom_objects), {})

    def _build(self, config: Config, source: Any) -> keras.Model:
        model = source
        if not isinstance(source, keras.Model):
            with dtype_policy(config.precision), own_source.blaming_the_users_code("The model's function failed"):
                model = source(self.input_shape, self.data.predictor.head.width)
        elif config.precision != "float32":
            raise UserError("--precision has no effect on a model that is already built. Give its layers that dtype.")
        if not isinstance(model, keras.Model):
            raise UserError(f"The model's function must return a Keras model, and it returned {type(model).__name__}.")
        if model.name in ("table_model", "array_model"):
            raise UserError("That is the model.keras of a table or an array. To train it further, use --init_from.")
        return model

    def _member(self, part: KerasPart, weights: Arrays) -> Member:
        widths = [self.feature_count, self.data.predictor.head.width]
        network = KerasNetwork(part, widths, self.model.count_params(), _layer_rows(self.model), weights)
        return Member(self.hyperparameters.preset, self.transforms, network)

    def _with_raw_outputs(self, model: keras.Model) -> keras.Model:
        with dtype_policy("float32"):
            features = keras.Input((self.feature_count,))
            outputs = model(keras.layers.Reshape(self.input_shape)(features))
            return keras.Model(features, self.outputs.to_raw(outputs), name="own_network")

    def _features(self, rows: Rows, training: bool) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return encode(NUMPY, self.transforms, self.data.predictor.prepare(rows, training)).features[0]

    def _inputs(self, rows: Rows, training: bool = False) -> np.ndarray:
        return self._features(rows, training).reshape(-1, *self.input_shape)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Layers that are given no seed draw one from Python's generator, which is put back as it was afterwards."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def _input_shape_of(model: keras.Model, encoded_shape: tuple[int, ...]) -> tuple[int, ...]:
    """The model's own input shape, where that only arranges the same values in another way."""
    try:
        inputs, outputs = model.inputs, model.outputs
    except (AttributeError, ValueError):
        # It has not been built, and takes whatever it is given.
        return encoded_shape
    if len(inputs) != 1 or len(outputs) != 1:
        raise UserError("In a run, a model has one input and one output. kerasmlp.fit trains one that has several.")
    shape = tuple(inputs[0].shape[1:])
    if None in shape:
        return encoded_shape
    # Two pictures of different proportions may have equally many pixels.
    sides, encoded_sides = ([side for side in each if side > 1] for each in (shape, encoded_shape))
    is_rearranged = sides == encoded_sides or 1 in (len(sides), len(encoded_sides))
    if math.prod(shape) != math.prod(encoded_shape) or not is_rearranged:
        raise UserError(
            f"The model takes inputs of shape {shape}, and the encoded examples have the shape {encoded_shape}. A "
            "function (input_shape, outputs) is told the right shape."
        )
    return shape


def _begins_with_scaling(model: keras.Model) -> bool:
    for layer in _innermost_layers(model):
        if not isinstance(layer, SHAPING_LAYERS) and not type(layer).__name__.startswith("Random"):
            return isinstance(layer, keras.layers.Rescaling) or _is_adapted_normalization(layer)
    return False


def _is_adapted_normalization(layer: keras.Layer) -> bool:
    """A `Normalization` that has been given no mean and variance passes its input on as it is."""
    if not isinstance(layer, keras.layers.Normalization):
        return False
    if layer.input_mean is not None:
        return True
    return layer.built and bool(np.any(layer.adapt_mean.numpy() != 0) or np.any(layer.adapt_variance.numpy() != 1))


def _innermost_layers(model: keras.Model) -> Iterator[keras.Layer]:
    for layer in model.layers:
        yield from _innermost_layers(layer) if isinstance(layer, keras.Model) else [layer]


def _without_scaling(transform: Any) -> Any:
    """A transform that leaves pixels and numbers in their own units. Missing numbers are still filled in."""
    if isinstance(transform, PixelScaling):
        return PixelScaling(np.array(1, np.float32), np.array(0, np.float32))
    if scaler := getattr(transform, "scaler", None):
        largest = np.full_like(scaler.scale, np.finfo(np.float32).max)
        return replace(transform, scaler=type(scaler)(np.zeros_like(largest), np.ones_like(largest), -largest, largest))
    return transform


def _refuse_conflicts(config: Config, outputs: OwnOutputs) -> None:
    given = [f"--{name}" for name in COMPILE_SETTINGS if getattr(config, name) is not None]
    if outputs.is_compiled and given:
        raise UserError(
            f"The model is compiled, and keeps its own optimizer and loss. Leave out {listing(given)}, or give the "
            "model uncompiled."
        )
    if config.label_smoothing and (outputs.are_probabilities or outputs.width != outputs.head.width):
        raise UserError(f"--label_smoothing needs a model that gives {outputs.head.width} logits, with no activation.")


def _weights_by_role(model: keras.Model) -> dict[str, keras.Variable]:
    """The trainable weights under names that tell `optimizer_for` the hidden Dense kernels, and what to decay."""
    layers = _innermost_layers(model)
    hidden = [id(layer.kernel) for layer in layers if isinstance(layer, keras.layers.Dense)][:-1]
    # The numbers start at 2, since "hidden_1" stands for a built-in network's first layer, which has its own rules.
    return {
        f"{'hidden' if id(weight) in hidden else 'other'}_{number}/{weight.name}": weight
        for number, weight in enumerate(model.trainable_weights, 2)
    }


def _layer_rows(model: keras.Model) -> list[list[str]]:
    rows = []
    for layer in model.layers:
        try:
            shape = str(tuple(layer.output.shape)).replace("None", "batch", 1)
        except (AttributeError, ValueError):
            # The layers of a subclassed model have no symbolic output.
            shape = ""
        rows.append([layer.name, type(layer).__name__, shape, f"{layer.count_params() if layer.built else 0:,}"])
    return rows


class OwnVariables:
    """What `ModelVariables` is for a built-in network. Variables are known by their order, as in Keras's own files."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model

    def restore(self, arrays: Arrays) -> None:
        variables = self._named(with_metrics=True)
        for key, array in arrays.items():
            variables[key].assign(tf.constant(array))

    def read_weights(self) -> Arrays:
        return {str(index): array for index, array in enumerate(self.model.get_weights())}

    def read_state(self, with_metrics: bool) -> Arrays:
        return {key: variable.numpy() for key, variable in self._named(with_metrics).items()}

    def _named(self, with_metrics: bool) -> dict[str, keras.Variable]:
        groups = {"model": self.model.variables, "optimizer": self.model.optimizer.variables}
        if with_metrics:
            groups["metrics"] = self.model.metrics_variables
        named: dict[str, keras.Variable] = {}
        for group, variables in groups.items():
            named |= {f"{group}/{index}": variable for index, variable in enumerate(variables)}
        return named
