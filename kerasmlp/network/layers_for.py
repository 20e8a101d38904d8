"""The layers that a run's options put around the Dense stack."""

from collections.abc import Callable
from functools import partial

import keras

from kerasmlp.layers.bfloat16 import dense_layer
from kerasmlp.layers.ensemble import EnsembleDense, ScaledDense, WhitenedDense
from kerasmlp.layers.noise import HashGaussianNoise
from kerasmlp.layers.warp import RandomWarp
from kerasmlp.network.data import TrainingData
from kerasmlp.network.initialization import InitialMember
from kerasmlp.predictor.reparameterization import FeatureScales, Projected, Whitening
from kerasmlp.settings.hyperparameters import Hyperparameters


def picture_preprocessing(hyperparameters: Hyperparameters, data: TrainingData) -> list[keras.Layer]:
    """From flattened pixels to the first layer's inputs. Rows that were projected beforehand need only the noise."""
    layers = []
    if not data.is_projected_beforehand:
        pixels = data.pixel_encoder
        if hyperparameters.warp:
            layers.append(RandomWarp(data.predictor.schema.input_shape, hyperparameters.warp))
        layers.append(keras.layers.Rescaling(float(pixels.scale), float(pixels.offset)))
        if data.projection:
            dense, components = dense_layer(hyperparameters.precision), len(data.projection.bias)
            layers.append(dense(components, kernel_initializer="zeros", trainable=False, name="projection"))
    if hyperparameters.input_noise:
        layers.append(HashGaussianNoise(hyperparameters.input_noise))
    return layers


def first_layer(initial: InitialMember) -> Callable[..., EnsembleDense]:
    """The class of a table's first layer, which carries out the member's reparameterization."""
    if isinstance(initial.reparameterization, FeatureScales):
        return ScaledDense
    if isinstance(initial.reparameterization, Whitening):
        return partial(WhitenedDense, features=len(initial.reparameterization.mean))
    return EnsembleDense


def add_output_scale(model: keras.Sequential, initial: InitialMember) -> None:
    if isinstance(scales := initial.reparameterization, FeatureScales) and scales.output_scale != 1:
        model.add(keras.layers.Rescaling(scales.output_scale))


def fixed_weights(layer: keras.Layer, initial: InitialMember) -> list[tuple[keras.Variable, object]]:
    """Each weight of `layer` that is not trained, with the value that a member's reparameterization gives it."""
    values = initial.reparameterization
    if isinstance(layer, ScaledDense) and isinstance(values, FeatureScales):
        return [(layer.fixed_scales, values.fixed_scales)]
    if isinstance(layer, WhitenedDense) and isinstance(values, Whitening):
        return [(layer.mean, values.mean), (layer.whitening, values.matrix), (layer.penalties, values.penalties)]
    if layer.name == "projection" and isinstance(values, Projected):
        return [(layer.kernel, values.kernel), (layer.bias, values.bias)]
    return []
