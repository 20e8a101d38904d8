"""The two stages between a row's values and a network's first layer.

1. A `FeatureEncoder` is fitted once, on all training rows, and covers all columns of its type. It *prepares* rows as
   a few compact arrays, such as a matrix of numbers or of category codes. These are what the device holds.
2. A `Transform` belongs to one member of the ensemble, and is fitted on that member's rows alone, so that nothing
   about the targets of its validation rows can reach it. It expands the prepared arrays into features, a batch at a
   time, and may have weights that training learns.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from kerasmlp.predictor.heads import Head
from kerasmlp.predictor.ops import Arrays, Ops, Tensor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema
from kerasmlp.settings.hyperparameters import Hyperparameters

# A column's statistics come from a sample of the rows that holds about this many values.
SAMPLE_VALUES = 4_000_000


class Encoded(NamedTuple):
    """What transforms give to a network."""

    # Blocks of shape (rows, any width). Side by side, they are the first layer's inputs.
    features: Sequence[Tensor]
    # Each (rows, first layer's units): sums of embeddings, added to the first layer before its activation.
    bags: Sequence[Tensor] = ()
    # Each (rows, 1): added to the network's output.
    trends: Sequence[Tensor] = ()
    # Each takes the network's output and returns it grown, before the trends are added.
    growths: Sequence[Callable[[Tensor], Tensor]] = ()

    def with_trends(self, outputs: Tensor) -> Tensor:
        for grow in self.growths:
            outputs = grow(outputs)
        return sum(self.trends, outputs)


class FeatureBlock(NamedTuple):
    """Where a block of features comes from, and how strongly the first layer should see it at the start."""

    # For each feature, its column's position in the rows.
    columns: np.ndarray
    scale: float = 1.0
    # Whether the block starts fainter if its column says little about the target.
    follows_relevance: bool = True


@dataclass(frozen=True)
class MemberData:
    """What one member's transforms are fitted on."""

    hyperparameters: Hyperparameters
    rows: Rows
    # (rows, a few columns), from `Head.standardize`.
    standardized_targets: np.ndarray
    head: Head
    first_layer_units: int
    # What the member makes of the --time column: one of `numbers.TIME_MODES`.
    time_mode: str
    random: np.random.Generator


@dataclass(frozen=True)
class Transform(ABC):
    """Its fields are arrays, or dataclasses and tuples of them."""

    @abstractmethod
    def __call__(self, ops: Ops, inputs: Mapping[str, Tensor]) -> Encoded:
        """Expand the arrays that its encoder has prepared."""

    @property
    def weights(self) -> Arrays:
        """Those of its arrays that training learns, under the names that files and TensorBoard know them by."""
        return {}

    def with_weights(self, weights: Arrays) -> Self:
        """A copy in which the learned arrays are those of the same names in `weights`."""
        new = {id(array): weights[name] for name, array in self.weights.items()}
        return map_fields(lambda array: new.get(id(array), array), self) if new else self


@dataclass(frozen=True)
class FeatureEncoder(ABC):
    # The positions of its columns among a row's values.
    positions: np.ndarray

    @classmethod
    @abstractmethod
    def fit(cls, rows: Rows) -> tuple[Self, dict[int, Column]] | None:
        """Return the encoder, and its columns with their levels or ranges; or None if there is no such column."""

    @abstractmethod
    def prepare(self, rows: Rows, values: Any, schema: Schema, training: bool) -> Arrays:
        """Turn `values`, which are those of `rows`, into the arrays that its transforms take."""

    @abstractmethod
    def prepare_in_keras(self, keras: Any, take: Callable[[np.ndarray], Tensor], schema: Schema) -> dict[str, Tensor]:
        """Do what `prepare` does, in stock Keras layers. `take(positions)` gives those input columns side by side."""

    @abstractmethod
    def fit_transform_for(self, member: MemberData, schema: Schema) -> Transform:
        """Fit a member's transform, with any weights at their initial values."""

    @abstractmethod
    def feature_blocks(self, transform: Any, hyperparameters: Hyperparameters | None = None) -> list[FeatureBlock]:
        """Describe the features that `transform` gives, in their order. The scales need the `hyperparameters`."""

    def relevance(self, member: MemberData, transform: Any, schema: Schema) -> dict[int, float]:
        """By column position, how much of the target that column explains alone. See `relevance.py`."""
        return {}

    def input_dtypes(self) -> dict[int, str]:
        """By column position, the type that `model.keras` takes, where that is not float32."""
        return {}

    def drift_counts(self, values: Any, prepared: Arrays) -> dict[str, np.ndarray]:
        """For each way of being unlike all training rows, how many values in each of its columns are."""
        return {}


def map_fields(function: Callable[[Any], Any], value: Any) -> Any:
    """Copy a dataclass with `function` applied to each array in it, at any depth and always in the same order."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: map_fields(function, getattr(value, field.name)) for field in dataclasses.fields(value)}
        return type(value)(**fields)
    if isinstance(value, tuple):
        return tuple(map_fields(function, item) for item in value)
    return function(value) if isinstance(value, np.ndarray) else value


def arrays_in(value: Any) -> list[np.ndarray]:
    """The arrays of a dataclass, in the order in which `map_fields` meets them."""
    arrays: list[np.ndarray] = []
    map_fields(arrays.append, value)
    return arrays


def positions_of(schema: Schema, *kinds: str) -> np.ndarray:
    return np.array([position for position, column in enumerate(schema.columns) if column.kind in kinds], np.intp)


def columns_at(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    flat = values.reshape(len(values), -1)
    return flat if len(positions) == flat.shape[1] else flat.take(positions, axis=1)


def sample_size(schema: Schema) -> int:
    """Rows enough for a column's statistics."""
    return max(256, SAMPLE_VALUES // schema.width)


def rounded_up(count: int, min_step: int = 1) -> int:
    """A size at most an eighth larger. XLA compiles for exact shapes, so other rows of a table then often reuse it."""
    step = max(min_step, 1 << max(0, count.bit_length() - 4))
    return -(-count // step) * step
