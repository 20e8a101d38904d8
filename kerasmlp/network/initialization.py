"""Members before their first step: their transforms, fitted on their own rows, and their initial weights.

The weights are drawn with NumPy and then given to the Keras model. That way a member's weights depend on its seed
alone, whichever members it is stacked with, and a compiled model can be used again for another fit.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kerasmlp.network.continuation import extended_members
from kerasmlp.network.data import Fold, TrainingData
from kerasmlp.predictor.encoders import MemberData, Transform
from kerasmlp.predictor.encoders.number_transform import NumberTransform, with_one_shape
from kerasmlp.predictor.encoders.relevance import initial_scales
from kerasmlp.predictor.member import DenseLayer, DenseNetwork, Member, encode
from kerasmlp.predictor.ops import NUMPY, Arrays
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.reparameterization import FeatureScales, PrincipalAxes, Reparameterization, Whitening
from kerasmlp.predictor.rows import Rows
from kerasmlp.settings.hyperparameters import Hyperparameters
from kerasmlp.settings.seeds import SeedStream

MAX_WHITENED_FEATURES = 2048
# The covariance comes from as many rows as this many multiply-adds allow.
WHITENING_WORK = 2 * 10**11
MAX_WIDE_VALUES = 5 * 10**7


@dataclass(frozen=True)
class InitialMember:
    # Its network is in the coordinates of the `reparameterization`.
    member: Member
    reparameterization: Reparameterization = field(default_factory=Reparameterization)

    @property
    def weights(self) -> Arrays:
        """All that training will learn, by name."""
        if isinstance(self.reparameterization, FeatureScales):
            return self.member.weights | {"inputs/scales": np.ones_like(self.reparameterization.fixed_scales)}
        return self.member.weights

    @property
    def has_trend(self) -> bool:
        return any(
            isinstance(each, NumberTransform) and each.time_mode in ("trend", "growth")
            for each in self.member.transforms
        )


class NetworkSize(NamedTuple):
    widths: list[int]
    encoder_parameters: int


def initial_members(data: TrainingData, hyperparameters: Hyperparameters, folds: Sequence[Fold]) -> list[InitialMember]:
    """A member for each fold. All have arrays of the same shapes, so that they can be stacked."""
    if data.initial_model:
        return list(map(InitialMember, _continued_members(data, data.initial_model, hyperparameters, folds)))
    members = [_member_data(data, hyperparameters, fold) for fold in folds]
    transforms = _fit_transforms(data.predictor, members)
    return [
        _initial_member(data, *each, is_alone=len(folds) == 1) for each in zip(folds, members, transforms, strict=True)
    ]


def trained_members(initial: Sequence[InitialMember], stacked_weights: Arrays) -> list[Member]:
    """The members as a model keeps them, given weights that have a leading axis for the members."""
    members = []
    for index, each in enumerate(initial):
        weights = {name: stacked[index] for name, stacked in stacked_weights.items()}
        members.append(each.member.with_weights(each.reparameterization.to_plain(weights)))
    return members


def network_size(data: TrainingData, hyperparameters: Hyperparameters) -> NetworkSize:
    """The size that a preset's members will have. No Dense layer is made, so this is safe for one that is too large."""
    if data.initial_model:
        (member,) = _continued_members(data, data.initial_model, hyperparameters, data.folds(hyperparameters)[:1])
        return NetworkSize(member.widths, member.encoder_parameters)
    member_data = _member_data(data, hyperparameters, data.folds(hyperparameters)[0])
    (transforms,) = _fit_transforms(data.predictor, [member_data])
    features = _features(data.predictor, transforms, member_data.rows[:1]).shape[1]
    encoder_parameters = sum(array.size for transform in transforms for array in transform.weights.values())
    return NetworkSize([features, *hyperparameters.hidden, data.predictor.head.width], encoder_parameters)


def fit_fixed_transforms(data: TrainingData, hyperparameters: Hyperparameters, fold: Fold) -> tuple[Transform, ...]:
    """One member's transforms, for `hyperparameters` with no hidden layers. Those have nothing to learn."""
    (transforms,) = _fit_transforms(data.predictor, [_member_data(data, hyperparameters, fold)])
    return transforms


def linear_features(data: TrainingData, hyperparameters: Hyperparameters, fold: Fold) -> Callable[[Rows], np.ndarray]:
    """The function that gives a linear model's features for some training rows."""
    return partial(_features, data.predictor, fit_fixed_transforms(data, hyperparameters, fold), training=True)


def principal_axes(rows: Rows, features_of: Callable[[Rows], np.ndarray], may_be_wide: bool) -> PrincipalAxes | None:
    """The axes to whiten along, or None if there would be too many. Wide features have one for each row."""
    features = features_of(rows[:1]).shape[1]
    if features <= MAX_WHITENED_FEATURES:
        return PrincipalAxes.fit(map(features_of, rows.sample(WHITENING_WORK // features**2).chunks(4096)))
    if may_be_wide and len(rows) <= MAX_WHITENED_FEATURES and len(rows) * features <= MAX_WIDE_VALUES:
        return PrincipalAxes.fit_wide(np.concatenate(list(map(features_of, rows.chunks()))))
    return None


def _continued_members(
    data: TrainingData, model: Predictor, hyperparameters: Hyperparameters, folds: Sequence[Fold]
) -> list[Member]:
    """Each fold goes on from the member of `model` that never saw its rows."""
    earlier = [member for member in model.members if member.preset == hyperparameters.preset]
    members = [replace(earlier[fold.number % len(earlier)], fold=fold.number, error_model=None) for fold in folds]
    if not data.extends_model or not model.schema.columns:
        return members
    member_data = [_member_data(data, hyperparameters, fold) for fold in folds]
    return extended_members(members, member_data, model, data.predictor, data.rows[data.trained_positions])


def _member_data(data: TrainingData, hyperparameters: Hyperparameters, fold: Fold) -> MemberData:
    rows, head = data.rows[fold.train].counted(), data.predictor.head
    return MemberData(
        hyperparameters,
        rows,
        standardized_targets=head.standardize(rows.read_targets()),
        head=head,
        first_layer_units=hyperparameters.hidden[0] if hyperparameters.hidden else head.width,
        time_mode=fold.time_mode,
        random=np.random.default_rng([fold.seed, SeedStream.INITIAL_WEIGHTS]),
    )


def _fit_transforms(predictor: Predictor, members: Sequence[MemberData]) -> list[tuple[Transform, ...]]:
    """For each member, a transform for each encoder."""
    by_encoder = []
    for encoder in predictor.encoders:
        transforms: Sequence[Transform] = [encoder.fit_transform_for(member, predictor.schema) for member in members]
        numbers = [transform for transform in transforms if isinstance(transform, NumberTransform)]
        by_encoder.append(with_one_shape(numbers) if numbers else transforms)
    return list(zip(*by_encoder, strict=True))


def _initial_member(
    data: TrainingData, fold: Fold, member: MemberData, transforms: tuple[Transform, ...], is_alone: bool
) -> InitialMember:
    """A member that `is_alone` need not have the shapes of any other."""
    predictor, hyperparameters, head = data.predictor, member.hyperparameters, data.predictor.head
    features = _features(predictor, transforms, member.rows[:1]).shape[1]
    reparameterization = Reparameterization()
    output_bias = np.zeros(head.width, np.float32)
    if data.projection:
        reparameterization = data.projection
        features = len(data.projection.bias)
    elif data.has_member_axis and hyperparameters.hidden:
        reparameterization = FeatureScales(_feature_scales(predictor, member, transforms), head.raw_spread)
        output_bias = head.initial_bias() / head.raw_spread
    elif data.has_member_axis and hyperparameters.whitening:
        penalty = max(0.0, hyperparameters.l2_penalty)
        features_of = partial(_features, predictor, transforms)
        if axes := principal_axes(member.rows, features_of, may_be_wide=penalty > 0 and is_alone):
            reparameterization = Whitening.of(axes, penalty, head.curvature)
            features = len(axes.variances)

    widths = [features, *hyperparameters.hidden]
    layers = []
    for inputs, units in pairwise(widths):
        # This is `keras.initializers.VarianceScaling`, uniform: by "fan_avg" for tables and by "fan_in" for pictures.
        fan = (inputs + units) / 2 if data.has_member_axis else inputs
        limit = np.float32(math.sqrt(3 * hyperparameters.initial_variance / fan))
        kernel = (member.random.random((inputs, units), np.float32) * 2 - 1) * limit
        layers.append(DenseLayer(kernel, np.zeros(units, np.float32)))
    # With an output kernel of zeros, the first predictions ignore the input.
    layers.append(DenseLayer(np.zeros((widths[-1], head.width), np.float32), output_bias))
    network = DenseNetwork(tuple(layers), hyperparameters.activation)
    return InitialMember(Member(hyperparameters.preset, transforms, network, fold.number), reparameterization)


def _feature_scales(predictor: Predictor, member: MemberData, transforms: tuple[Transform, ...]) -> np.ndarray:
    power = member.hyperparameters.relevance_power
    blocks = []
    relevance: dict[int, float] = {}
    for encoder, transform in zip(predictor.encoders, transforms, strict=True):
        blocks += encoder.feature_blocks(transform, member.hyperparameters)
        if power:
            relevance |= encoder.relevance(member, transform, predictor.schema)
    return initial_scales(blocks, relevance, power)


def _features(
    predictor: Predictor, transforms: tuple[Transform, ...], rows: Rows, training: bool = False
) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return encode(NUMPY, transforms, predictor.prepare(rows, training)).features[0]
