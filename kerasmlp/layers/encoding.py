"""A table's transforms as a Keras layer: the code of `predictor/encoders/`, run on all members' tensors at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.layers.noise import HashGaussianNoise, Noise
from kerasmlp.predictor.encoders import Transform
from kerasmlp.predictor.encoders.base import arrays_in, map_fields
from kerasmlp.predictor.member import encode
from kerasmlp.predictor.ops import Ops


class EnsembleOps(Ops):
    """Inputs have the shape (members, batch, ...), and each array of a transform has (members, 1, ...)."""

    math = keras.ops

    def __init__(self, noise: Noise | None = None, dropout_rate: float = 0.0) -> None:
        self.noise = noise
        self.dropout_rate = dropout_rate

    def to_float(self, values: tf.Tensor) -> tf.Tensor:
        return tf.cast(values, tf.float32)

    def take_columns(self, values: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        return tf.gather(values, tf.squeeze(columns, 1), axis=2, batch_dims=1)

    def lookup(self, table: tf.Tensor, codes: tf.Tensor) -> tf.Tensor:
        members, _, entries, width = table.shape
        first_entries = tf.range(members)[:, None, None] * entries
        return tf.gather(tf.reshape(table, (members * entries, width)), codes + first_entries)

    def embedding_dropout(self, values: tf.Tensor) -> tf.Tensor:
        if not self.noise:
            return values
        mask = self.noise.dropout_mask(values.shape[:3], self.dropout_rate)
        return values * (mask if len(values.shape) == 3 else mask[..., None])

    def cosine(self, turns: tf.Tensor) -> tf.Tensor:
        """A polynomial within 1e-6 of the cosine, since XLA does not vectorise its own on a CPU."""
        x = tf.abs(turns - tf.floor(turns) - 0.5) - 0.25
        return x * tf.math.polyval([-70.99332, 81.340767, -41.337142, 6.283164], x * x)


class TableEncoding(keras.Layer):
    """Turns a dict of prepared columns into features of shape (members, batch, features).

    With text or sparse columns it gives a pair: the features, and the sum of the bags for the first layer to add.
    The transforms' statistics are held in weights that are not trained, so one compilation serves any values of them.

    Args:
        transforms: One member's, which show the structure and the shapes. `set_transforms` gives the values.
        members: The number of members.
        embedding_dropout: The share of embeddings, words and sparse entries that is dropped in each training step.
        input_noise: The standard deviation of the noise that training adds to the features.
    """

    def __init__(
        self,
        transforms: tuple[Transform, ...],
        members: int,
        embedding_dropout: float = 0.0,
        input_noise: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        learned = {id(array): name for transform in transforms for name, array in transform.weights.items()}
        self.arrays = []
        # The trainable weights, by the names that the transforms have for them.
        self.learned = {}
        for index, array in enumerate(arrays_in(transforms)):
            name = learned.get(id(array))
            # TensorFlow keeps int32 variables off GPUs.
            dtype = "int64" if array.dtype.kind == "i" else "float32"
            shape = (members, 1, *(array.shape or (1,)))
            self.arrays.append(self.add_weight(shape, "zeros", dtype, trainable=bool(name), name=f"array_{index}"))
            if name:
                self.learned[name] = self.arrays[-1]
        # Only the structure is kept, so that the layer does not keep one table's statistics alive.
        self.structure = [map_fields(lambda _: np.empty(0), transform) for transform in transforms]
        self.embedding_dropout = embedding_dropout if learned else 0.0
        self.seed_generator = keras.random.SeedGenerator(0)
        self.input_noise = HashGaussianNoise(input_noise) if input_noise else None
        self.built = True

    def set_transforms(self, of_members: Sequence[tuple[Transform, ...]]) -> None:
        for variable, *arrays in zip(self.arrays, *map(arrays_in, of_members), strict=True):
            variable.assign(np.reshape(arrays, variable.shape))

    def call(self, inputs: Mapping[str, tf.Tensor], training: bool = False) -> tf.Tensor | tuple[tf.Tensor, tf.Tensor]:
        noise = Noise(self.seed_generator) if training and self.embedding_dropout else None
        (features,), bags, *_ = encode(EnsembleOps(noise, self.embedding_dropout), self._transforms(), inputs)
        if self.input_noise:
            features = self.input_noise(features, training=training)
        return (features, tf.add_n(bags)) if bags else features

    def with_trends(self, inputs: Mapping[str, tf.Tensor], outputs: tf.Tensor) -> tf.Tensor:
        """The network's `outputs`, of shape (members, batch, 1), after the transforms' trends."""
        return encode(EnsembleOps(), self._transforms(), inputs).with_trends(outputs)

    def _transforms(self) -> list[Transform]:
        tensors = (tf.cast(each.value, tf.int32 if each.dtype == "int64" else tf.float32) for each in self.arrays)
        return [map_fields(lambda _: next(tensors), transform) for transform in self.structure]
