"""The trained model: plain data that predicts with NumPy."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from kerasmlp.console import note
from kerasmlp.errors import listing
from kerasmlp.predictor.encoders import ENCODERS, FeatureEncoder, SparseEncoder, TextEncoder
from kerasmlp.predictor.heads import Head, fit_head
from kerasmlp.predictor.keras_part import Backbone
from kerasmlp.predictor.member import DenseNetwork, Member
from kerasmlp.predictor.naive import NaiveForecaster
from kerasmlp.predictor.ops import NUMPY, Arrays
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Schema
from kerasmlp.predictor.scores import Outcomes, Scores

# Rows are predicted in chunks that are small enough for the processor's cache, and large enough for fast products.
VALUES_PER_CHUNK = 2**20
MIN_ROWS_PER_CHUNK = 64
# Counts of values that are unlike all training rows, by the way in which they are and by their column's name.
DriftCounts = Counter[tuple[str, str]]


@dataclass(frozen=True)
class Predictor:
    """Rows go through the `encoders`, then through all `members`, and their weighted mean goes through the `head`."""

    schema: Schema
    encoders: tuple[FeatureEncoder, ...]
    head: Head
    members: tuple[Member, ...] = ()
    # For intervals: the held-out rows' errors over their expected size, in rising order.
    conformal_scores: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    # Under --backbone: it turns the schema's pictures into the features that the encoders take.
    backbone: Backbone | None = None
    # Under --time: the share by which an interval's squared width grows in each unit of time after the last row.
    interval_growth: float = 0.0
    naive_forecaster: NaiveForecaster | None = None

    @classmethod
    def fit(cls, rows: Rows, is_linear: bool, loss: str | None = None) -> Self:
        """Fit the encoders and the head on the training `rows`. The members come from training."""
        encoders, columns = [], list(rows.schema.columns)
        for encoder_type in ENCODERS:
            if fitted := encoder_type.fit(rows):
                encoder, fitted_columns = fitted
                encoders.append(encoder)
                for position, column in fitted_columns.items():
                    columns[position] = column
        schema = replace(rows.schema, columns=tuple(columns))
        head = fit_head(schema, rows.read_targets(), rows.read_weights(), is_linear, loss)
        return cls(schema, tuple(encoders), head)

    @cached_property
    def classes(self) -> np.ndarray:
        return np.array(self.schema.classes)

    @property
    def parameters(self) -> int:
        return sum(member.parameters for member in self.members)

    @property
    def special_dtypes(self) -> dict[int, str]:
        """By column position: the type that `model.keras` takes, where it is not float32."""
        if self.backbone:
            return {}
        return {position: dtype for encoder in self.encoders for position, dtype in encoder.input_dtypes().items()}

    @property
    def encoded_schema(self) -> Schema:
        """The form of what the encoders take."""
        return feature_schema(self.schema, len(self.encoders[0].positions)) if self.backbone else self.schema

    @property
    def is_dense(self) -> bool:
        """Whether it is all built-in Dense layers, which NumPy can run and explain."""
        return not self.backbone and all(isinstance(member.network, DenseNetwork) for member in self.members)

    @property
    def has_bags(self) -> bool:
        return any(isinstance(encoder, TextEncoder | SparseEncoder) for encoder in self.encoders)

    @cached_property
    def rows_per_chunk(self) -> int:
        # A bag looks up a whole embedding for each term of each row.
        if self.has_bags:
            return MIN_ROWS_PER_CHUNK
        widest = max(max(member.widths) for member in self.members)
        return max(MIN_ROWS_PER_CHUNK, VALUES_PER_CHUNK // widest)

    def column_name(self, position: int) -> str:
        return self.schema.columns[position].name if self.schema.columns else f"column{position}"

    def prepare(self, rows: Rows, training: bool = False, drift_counts: DriftCounts | None = None) -> Arrays:
        """The members' inputs for `rows`. Values that are unlike all training rows are added to `drift_counts`."""
        values = rows.read_features()
        if self.backbone:
            # A feature that lies outside the range of training would mean nothing to the user.
            values, drift_counts = self.backbone(values), None
        inputs: Arrays = {}
        for encoder in self.encoders:
            inputs |= encoder.prepare(rows, values, self.schema, training)
            if drift_counts is None:
                continue
            for way, counts in encoder.drift_counts(values, inputs).items():
                for index in np.flatnonzero(counts):
                    drift_counts[way, self.column_name(encoder.positions[index])] += int(counts[index])
        return inputs

    def layer_outputs(self, member: Member, inputs: Arrays) -> list[np.ndarray]:
        with np.errstate(over="ignore", invalid="ignore"):
            return member.layer_outputs(NUMPY, inputs)

    def raw_outputs(self, inputs: Arrays) -> np.ndarray:
        """(rows, head's width): the members' weighted mean, before the head's link."""
        total = sum(member.share for member in self.members)
        first, *others = (self.layer_outputs(member, inputs)[-1] * (member.share / total) for member in self.members)
        return sum(others, first)

    def outputs(self, rows: Rows, drift_counts: DriftCounts | None = None) -> Iterator[tuple[Rows, Arrays, np.ndarray]]:
        """Yield chunks of the rows, each with its inputs, and with its calibrated logits or its predictions."""
        for chunk in rows.chunks(self.rows_per_chunk):
            inputs = self.prepare(chunk, drift_counts=drift_counts)
            yield chunk, inputs, self.head.link(self.raw_outputs(inputs))

    def outcomes(self, rows: Rows, drift_counts: DriftCounts | None = None) -> Outcomes:
        return Outcomes.join(
            self.head.outcomes(outputs, chunk.read_targets(), chunk.read_weights())
            for chunk, _, outputs in self.outputs(rows, drift_counts)
        )

    def score(self, outcomes: Outcomes) -> Scores:
        return self.head.score(outcomes, self.schema.classes)

    def score_test(self, rows: Rows, outcomes: Outcomes) -> Scores:
        """`score`, and beside it the better naive forecast's if the `rows` are later than training's."""
        naive = self.naive_forecaster and self.naive_forecaster.score(rows, self.head)
        return self.score(outcomes) | ({"naive": naive} if naive else {})

    def of_fold(self, fold: int) -> Self:
        """The part of the model that never saw the rows of `fold`."""
        return replace(self, members=tuple(member for member in self.members if member.fold == fold))


def feature_schema(pictures: Schema, features: int) -> Schema:
    """The form of a backbone's features."""
    return replace(pictures, source="array", input_shape=(features,), strokes=None)


def note_drift(drift_counts: DriftCounts) -> None:
    """Tell the user, in a line for each way, of the values that were unlike all training rows."""
    for way in dict.fromkeys(way for way, _ in drift_counts):
        counts = [f"{count:,} in {column}" for (its_way, column), count in drift_counts.most_common() if its_way == way]
        note(f"{way}: {listing(counts)}.")
