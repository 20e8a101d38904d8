"""What every kind of column does. An instance covers all the columns of its kind, so wide tables stay fast."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from kerasmlp.predictor.backend import Arrays, Backend, Tensor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema
from kerasmlp.settings.hyperparameters import Hyperparameters

SAMPLE_VALUES = 4_000_000
# Where no column clearly gains more than this, all count alike.
CHANCE = 0.5
FAINTEST = 0.1


class Encoded(NamedTuple):
    # Side by side, these are the first layer's inputs.
    features: Sequence[Tensor]
    # Added to the first layer's sums, and to the raw output.
    looked_up: Sequence[Tensor] = ()
    trends: Sequence[Tensor] = ()


@dataclass
class Start:
    """A member before training. Each kind reads the first six fields and adds to the rest."""

    network: Hyperparameters
    rows: Rows
    # The rows' targets as a few standardised columns.
    signals: np.ndarray
    # What turns those into raw outputs, and the width of the first layer.
    gain: float
    first_width: int
    random: np.random.Generator
    constants: Arrays = field(default_factory=dict)
    weights: Arrays = field(default_factory=dict)
    # Sizes that the first fold settled for the others.
    shapes: dict[str, int] = field(default_factory=dict)
    # By column: how much of the targets it explains alone.
    gains: dict[int, float] = field(default_factory=dict)
    # By feature, in the order of `encode`: its column, and the scale at which the first layer learns it.
    features: list[tuple[int, float]] = field(default_factory=list)

    def add_features(self, positions: np.ndarray, factor: float = 1.0) -> None:
        self.features += [(position, factor) for position in positions.tolist()]

    def input_factors(self) -> np.ndarray:
        """Columns that say little alone start faint, so the network ignores them unless they prove useful."""
        most = max(self.gains.values(), default=0.0) + CHANCE
        shares = np.array([(self.gains.get(position, most) + CHANCE) / most for position, _ in self.features])
        factors = np.array([factor for _, factor in self.features])
        return (factors * np.maximum(shares**self.network.relevance, FAINTEST)).astype(np.float32)


@dataclass(frozen=True)
class FeatureEncoder(ABC):
    """Its fields are arrays fitted on the training rows. `positions` are its columns among the rows' values."""

    positions: np.ndarray

    @classmethod
    @abstractmethod
    def fit(cls, rows: Rows) -> tuple[Self, dict[int, Column]] | None:
        """Return the kind and its columns with their levels or ranges, or None if the rows have no such column."""

    @abstractmethod
    def prepare(self, rows: Rows, values: Any, schema: Schema, training: bool) -> Arrays:
        """Turn `values`, which are those of `rows`, into the arrays that `encode` takes."""

    @abstractmethod
    def start(self, member: Start, schema: Schema) -> None:
        """Add what `encode` reads to a new member, from that member's own training rows."""

    @staticmethod
    @abstractmethod
    def encode(backend: Backend, inputs: Mapping[str, Tensor]) -> Encoded:
        """The kind's part of the forward pass. It reads only `backend`, so one compilation serves any statistics."""

    @abstractmethod
    def prepare_in_keras(self, keras: Any, raw: Any, schema: Schema) -> dict[str, Tensor]:
        """`prepare` in stock layers. `raw(positions)` gives those columns, which share a type, side by side."""

    def input_dtypes(self) -> dict[int, str]:
        """The type that `model.keras` takes for each column, where it is not float32."""
        return {}

    def drift_counts(self, values: Any, prepared: Arrays) -> dict[str, np.ndarray]:
        """For each way to differ from all training rows, how many values of each column do."""
        return {}


def gain(levels: np.ndarray, signals: np.ndarray) -> float:
    """The signals' sum of squares that their means by level explain, less what chance would."""
    counts = np.bincount(levels)
    explained = sum(np.square(np.bincount(levels, signal)) for signal in signals.T) / np.maximum(counts, 1)
    return max(0.0, float(explained.sum()) - np.count_nonzero(counts) + 1)


def positions_of(schema: Schema, *kinds: str) -> np.ndarray:
    return np.array([index for index, column in enumerate(schema.columns) if column.kind in kinds], np.intp)


def take_columns(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    flat = values.reshape(len(values), -1)
    return flat if len(positions) == flat.shape[1] else flat.take(positions, axis=1)


def sample_size(schema: Schema) -> int:
    """Rows enough for a column's statistics."""
    return max(256, SAMPLE_VALUES // schema.width)


def rounded_up(count: int, least_step: int = 1) -> int:
    """A size at most an eighth larger, so that other rows of one table mostly reuse a compilation."""
    step = max(least_step, 1 << max(0, count.bit_length() - 4))
    return -(-count // step) * step
