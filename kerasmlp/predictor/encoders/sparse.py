"""A sparse matrix. The first layer's product with a row is a sum of embeddings, one for each entry that is not 0.

A column that most rows fill, such as a price beside one-hot columns, is standardised and given as a plain feature.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from kerasmlp.predictor.encoders.base import Encoded, FeatureBlock, FeatureEncoder, MemberData, Transform, rounded_up
from kerasmlp.predictor.ops import Arrays, Ops, Tensor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema
from kerasmlp.settings.hyperparameters import Hyperparameters

INITIAL_EMBEDDING_SPREAD = 0.01
# Columns' entries may differ in size by this factor, as TF-IDF's do on purpose. Larger gaps come from units.
MAX_SIZE_RATIO = 2.0
MIN_FILLED_SHARE = 0.5
MAX_FILLED_COLUMNS = 256


@dataclass(frozen=True)
class SparseTransform(Transform):
    """Takes "entries" and "amounts", both (rows, entries). Without "entries", "amounts" are the rows in dense form.

    Where there are filled columns, it also takes "filled", of shape (rows, filled columns).
    """

    scale: np.ndarray
    # (columns in use, first layer's units), and learned.
    embeddings: np.ndarray

    def __call__(self, ops: Ops, inputs: Mapping[str, Tensor]) -> Encoded:
        amounts = inputs["amounts"] * self.scale
        bag = ops.embedding_bag(self.embeddings, inputs.get("entries"), ops.embedding_dropout(amounts))
        if "filled" in inputs:
            return Encoded([inputs["filled"]], [bag])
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
    # (columns in use,), or (1,) for all: what brings a column's entries near the size of the other columns'.
    column_scales: np.ndarray = field(default_factory=lambda: np.ones(1, np.float32))
    # Each (filled columns,): their places among the `positions`, their means, and their standard deviations.
    filled: np.ndarray = field(default_factory=lambda: np.zeros(0, np.intp))
    means: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    deviations: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))

    @classmethod
    def fit(cls, rows: Rows) -> tuple[Self, dict[int, Column]] | None:
        if rows.schema.source != "sparse":
            return None
        matrix = rows.read_features()
        used, columns = np.unique(matrix.indices if matrix.nnz else [0], return_inverse=True)
        squares = np.bincount(columns[: matrix.nnz], np.square(np.nan_to_num(matrix.data), dtype=np.float64), len(used))
        counts = np.bincount(columns)
        filled = np.sort(np.argsort(-counts, kind="stable")[:MAX_FILLED_COLUMNS])
        filled = filled[counts[filled] >= MIN_FILLED_SHARE * len(rows)]
        dense = np.nan_to_num(matrix[:, used[filled]].toarray()).astype(np.float64)
        means, deviations = dense.mean(axis=0), dense.std(axis=0)

        sizes = np.sqrt(squares / counts)
        usual = np.median(sizes) or 1.0
        sizes[sizes == 0] = usual
        column_scales = sizes.clip(usual / MAX_SIZE_RATIO, usual * MAX_SIZE_RATIO) / sizes
        column_scales[filled] = 0
        norm = np.sqrt(squares @ column_scales**2 / len(rows)) or 1.0
        # A column that was constant teaches nothing, so its later values must not reach untrained weights.
        figures = np.array(1 / norm), column_scales, means, np.where(deviations > 0, deviations, np.inf)
        scale, column_scales, means, deviations = (each.astype(np.float32) for each in figures)
        return cls(used, np.array(_padded_length(matrix)), scale, column_scales, filled, means, deviations), {}

    def prepare(self, rows: Rows, values: Any, schema: Schema, training: bool) -> Arrays:
        matrix = values[:, self.positions]
        counts = np.diff(matrix.indptr)
        length = int(self.length) if training else max(1, counts.max())
        is_filled = np.arange(length) < counts[:, None]
        entries = np.zeros(is_filled.shape, np.int32)
        amounts = np.zeros(is_filled.shape, np.float32)
        entries[is_filled] = matrix.indices
        amounts[is_filled] = (
            np.nan_to_num(matrix.data) * np.resize(self.column_scales, len(self.positions))[matrix.indices]
        )
        prepared = {"entries": entries, "amounts": amounts}
        if len(self.filled):
            dense = np.nan_to_num(matrix[:, self.filled].toarray()).astype(np.float32)
            prepared["filled"] = (dense - self.means) / self.deviations
        return prepared

    def with_room_for(self, rows: Rows) -> Self:
        """A copy that can prepare `rows` for training, though they may have more entries than any it was fitted on."""
        length = max(int(self.length), _padded_length(rows.read_features()))
        return replace(self, length=np.array(length))

    def prepare_in_keras(self, keras: Any, take: Callable[[np.ndarray], Tensor], schema: Schema) -> dict[str, Tensor]:
        amounts = take(self.positions)
        # NaN is the one value that does not equal itself.
        amounts = keras.ops.where(keras.ops.equal(amounts, amounts), amounts, 0.0)
        prepared = {"amounts": amounts * self.column_scales}
        if len(self.filled):
            prepared["filled"] = (keras.ops.take(amounts, self.filled, axis=1) - self.means) * (1 / self.deviations)
        return prepared

    def fit_transform_for(self, member: MemberData, schema: Schema) -> SparseTransform:
        shape = (len(self.positions), member.first_layer_units)
        if not member.hyperparameters.hidden:
            return SparseTransform(self.scale, np.zeros(shape, np.float32))
        # The output layer starts at 0. If these did too, no hidden unit would ever get a gradient.
        embeddings = member.random.standard_normal(shape, np.float32) * np.float32(INITIAL_EMBEDDING_SPREAD)
        return SparseTransform(self.scale, embeddings)

    def feature_blocks(self, transform: Any, hyperparameters: Hyperparameters | None = None) -> list[FeatureBlock]:
        return [FeatureBlock(self.positions[self.filled if len(self.filled) else [0]], follows_relevance=False)]


def _padded_length(matrix: Any) -> int:
    return rounded_up(max(1, int(np.diff(matrix.indptr).max())), 8)
