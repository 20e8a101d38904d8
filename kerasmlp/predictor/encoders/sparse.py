"""A sparse matrix. The first layer's product with a row is a sum of embeddings, one for each entry that is not 0."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kerasmlp.predictor.encoders.base import Encoded, FeatureBlock, FeatureEncoder, MemberData, Transform, rounded_up
from kerasmlp.predictor.ops import Arrays, Ops, Tensor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema
from kerasmlp.settings.hyperparameters import Hyperparameters

INITIAL_EMBEDDING_SPREAD = 0.01


@dataclass(frozen=True)
class SparseTransform(Transform):
    """Takes "entries" and "amounts", both (rows, entries). Without "entries", "amounts" are the rows in dense form."""

    scale: np.ndarray
    # (columns in use, first layer's units), and learned.
    embeddings: np.ndarray

    def __call__(self, ops: Ops, inputs: Mapping[str, Tensor]) -> Encoded:
        amounts = inputs["amounts"] * self.scale
        bag = ops.embedding_bag(self.embeddings, inputs.get("entries"), ops.embedding_dropout(amounts))
        # The first Dense layer needs some input, so it gets a column of zeros. They are made by clipping, since
        # LiteRT's converter gives a product with 0 the wrong shape.
        zeros = ops.math.clip(amounts[..., :1], 0.0, 0.0)
        return Encoded([zeros], [bag])

    @property
    def weights(self) -> Arrays:
        return {"sparse/table": self.embeddings}


@dataclass(frozen=True)
class SparseEncoder(FeatureEncoder):
    """Its `positions` are the columns that hold a value in some training row. A hashed matrix has far more."""

    # The most entries in a training row.
    length: np.ndarray
    # What brings the usual row to a norm of 1.
    scale: np.ndarray

    @classmethod
    def fit(cls, rows: Rows) -> tuple[Self, dict[int, Column]] | None:
        if rows.schema.source != "sparse":
            return None
        matrix = rows.read_features()
        norm = np.sqrt(np.nansum(np.square(matrix.data, dtype=np.float64)) / len(rows)) or 1.0
        used = np.unique(matrix.indices) if matrix.nnz else np.arange(1)
        return cls(used, np.array(_padded_length(matrix)), np.array(1 / norm, np.float32)), {}

    def prepare(self, rows: Rows, values: Any, schema: Schema, training: bool) -> Arrays:
        matrix = values[:, self.positions]
        counts = np.diff(matrix.indptr)
        length = int(self.length) if training else max(1, counts.max())
        is_filled = np.arange(length) < counts[:, None]
        entries = np.zeros(is_filled.shape, np.int32)
        amounts = np.zeros(is_filled.shape, np.float32)
        entries[is_filled] = matrix.indices
        amounts[is_filled] = np.nan_to_num(matrix.data)
        return {"entries": entries, "amounts": amounts}

    def with_room_for(self, rows: Rows) -> Self:
        """A copy that can prepare `rows` for training, though they may have more entries than any it was fitted on."""
        length = max(int(self.length), _padded_length(rows.read_features()))
        return type(self)(self.positions, np.array(length), self.scale)

    def prepare_in_keras(self, keras: Any, take: Callable[[np.ndarray], Tensor], schema: Schema) -> dict[str, Tensor]:
        amounts = take(self.positions)
        # NaN is the one value that does not equal itself.
        return {"amounts": keras.ops.where(keras.ops.equal(amounts, amounts), amounts, 0.0)}

    def fit_transform_for(self, member: MemberData, schema: Schema) -> SparseTransform:
        shape = (len(self.positions), member.first_layer_units)
        if not member.hyperparameters.hidden:
            return SparseTransform(self.scale, np.zeros(shape, np.float32))
        # The output layer starts at 0. If these did too, no hidden unit would ever get a gradient.
        embeddings = member.random.standard_normal(shape, np.float32) * np.float32(INITIAL_EMBEDDING_SPREAD)
        return SparseTransform(self.scale, embeddings)

    def feature_blocks(self, transform: Any, hyperparameters: Hyperparameters | None = None) -> list[FeatureBlock]:
        return [FeatureBlock(self.positions[:1], follows_relevance=False)]


def _padded_length(matrix: Any) -> int:
    return rounded_up(max(1, int(np.diff(matrix.indptr).max())), 8)
