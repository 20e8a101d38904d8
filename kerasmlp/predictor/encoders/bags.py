"""Free text and sparse matrices. Each row is a bag of entries, which the first layer looks up and adds."""

import re
import string
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, Self

import numpy as np

from kerasmlp.predictor.backend import Arrays, Backend, Tensor
from kerasmlp.predictor.encoders.base import Encoded, FeatureEncoder, Start, positions_of, rounded_up
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema

MAX_TERMS = 20_000
MIN_ROWS_PER_PAIR = 2
PAIR_WEIGHT = 0.5
VOCABULARY_ROWS = 100_000
MAX_TRAINING_TERMS = 1024
# Keras's TextVectorization keeps 0 for padding and 1 for an unknown term.
FIRST_TERM = 2
STANDARD = str.maketrans(string.ascii_uppercase, string.ascii_lowercase, string.punctuation)
WORD = re.compile(r"\S+", re.ASCII)


def terms(text: str) -> list[str]:
    """The words and then the word pairs, just as Keras's TextVectorization makes them."""
    words = WORD.findall(text.translate(STANDARD))
    return [*words, *map(" ".join, pairwise(words))]


@dataclass(frozen=True)
class Texts(FeatureEncoder):
    # The terms that training takes from a row of each column, since its shapes are fixed. Prediction takes all.
    lengths: np.ndarray

    @classmethod
    def fit(cls, rows: Rows) -> tuple[Self, dict[int, Column]] | None:
        positions, sample = positions_of(rows.schema, "text"), rows.sample(VOCABULARY_ROWS)
        columns, lengths = {}, []
        for position in positions.tolist():
            bags = [terms(rows.texts[position][int(pointer)]) for pointer in rows.values[sample.index, position]]
            counts = Counter(term for bag in bags for term in dict.fromkeys(bag)).most_common()
            common = [term for term, count in counts if count >= MIN_ROWS_PER_PAIR or " " not in term]
            kept = dict.fromkeys(common[: MAX_TERMS // len(positions)] or ["a"])
            columns[position] = replace(rows.schema.columns[position], levels=tuple(kept))
            sizes = [sum(term in kept for term in bag) for bag in bags]
            lengths.append(min(MAX_TRAINING_TERMS, rounded_up(1 + int(np.quantile(sizes, 0.98)), 8)))
        return (cls(positions, np.array(lengths)), columns) if columns else None

    def prepare(self, rows: Rows, values: Any, schema: Schema, training: bool) -> Arrays:
        prepared = {}
        for index, position in enumerate(self.positions.tolist()):
            known = _vocabulary(schema.columns[position].levels)
            texts = (rows.texts[position][int(pointer)] for pointer in values[:, position])
            bags = [[known[term] for term in terms(text) if term in known] for text in texts]
            padded = np.zeros((len(bags), self.lengths[index] if training else max(1, *map(len, bags))), np.int32)
            for row, bag in zip(padded, bags, strict=True):
                row[: len(bag)] = bag[: len(row)]
            prepared[f"terms_{index}"] = padded
        return prepared

    def start(self, member: Start, schema: Schema) -> None:
        for index, position in enumerate(self.positions):
            worth = [0.0] * FIRST_TERM + [
                PAIR_WEIGHT if " " in term else 1.0 for term in schema.columns[position].levels
            ]
            length = rounded_up(len(worth))
            member.constants[f"terms_{index}/worth"] = np.array(worth + [0.0] * (length - len(worth)), np.float32)[
                :, None
            ]
            member.weights[f"terms_{index}/table"] = np.zeros((length, member.first_width), np.float32)
        member.add_features(self.positions)

    @staticmethod
    def encode(backend: Backend, inputs: Mapping[str, Tensor]) -> Encoded:
        ops, sizes, bags = backend.ops, [], []
        for name in sorted(name for name in inputs if name.startswith("terms_")):
            worth = ops.squeeze(backend.lookup(f"{name}/worth", inputs[name]), axis=2)
            norm = ops.sqrt(ops.sum(ops.square(worth), axis=1, keepdims=True) + 0.01)
            bags.append(backend.bag(f"{name}/table", inputs[name], backend.thinned(worth / norm)))
            sizes.append(ops.log(norm + 1.0) - 1.5)
        return Encoded(sizes, bags)

    def prepare_in_keras(self, keras: Any, raw: Any, schema: Schema) -> dict[str, Tensor]:
        vocabularies = (list(schema.columns[position].levels) for position in self.positions)
        layers = (keras.layers.TextVectorization(ngrams=2, vocabulary=vocabulary) for vocabulary in vocabularies)
        return {f"terms_{index}": layer(raw(self.positions[[index]])) for index, layer in enumerate(layers)}

    def input_dtypes(self) -> dict[int, str]:
        return dict.fromkeys(self.positions.tolist(), "string")

    def drift_counts(self, values: Any, prepared: Arrays) -> dict[str, np.ndarray]:
        unknown = [(prepared[f"terms_{index}"][:, 0] == 0).sum() for index in range(len(self.positions))]
        return {"Texts with no word seen in training": np.array(unknown)}


@lru_cache(maxsize=16)
def _vocabulary(levels: tuple[str, ...]) -> dict[str, int]:
    return {term: number for number, term in enumerate(levels, FIRST_TERM)}


@dataclass(frozen=True)
class Sparse(FeatureEncoder):
    """`positions` are the columns that hold a value in some training row: a hashed matrix has far more."""

    # The most entries in a training row, and what brings the usual row to a length of 1.
    length: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, rows: Rows) -> tuple[Self, dict[int, Column]] | None:
        if rows.schema.source != "sparse":
            return None
        matrix = rows.read_features()
        size = np.sqrt(np.nansum(np.square(matrix.data, dtype=np.float64)) / len(rows)) or 1.0
        length = rounded_up(max(1, int(np.diff(matrix.indptr).max())), 8)
        used = np.unique(matrix.indices) if matrix.nnz else np.arange(1)
        return cls(used, np.array(length), np.array(1 / size, np.float32)), {}

    def prepare(self, rows: Rows, values: Any, schema: Schema, training: bool) -> Arrays:
        matrix = values[:, self.positions]
        counts = np.diff(matrix.indptr)
        filled = np.arange(int(self.length if training else max(1, counts.max()))) < counts[:, None]
        entries, amounts = np.zeros(filled.shape, np.int32), np.zeros(filled.shape, np.float32)
        entries[filled], amounts[filled] = matrix.indices, np.nan_to_num(matrix.data)
        return {"entries": entries, "amounts": amounts}

    def start(self, member: Start, schema: Schema) -> None:
        member.constants["sparse/scale"] = self.scale
        member.add_features(np.array([-1]))
        # From zeros, with no other input and an output layer of zeros, hidden units would never get a gradient.
        table = member.random.standard_normal((len(self.positions), member.first_width), np.float32)
        member.weights["sparse/table"] = table * np.float32(0.01 * bool(member.network.hidden))

    @staticmethod
    def encode(backend: Backend, inputs: Mapping[str, Tensor]) -> Encoded:
        amounts = inputs["amounts"] * backend["sparse/scale"]
        # The first Dense layer needs an input, and a constant one keeps the linear model linear.
        # It is no product with 0, which LiteRT's converter gives the wrong shape.
        zeros = backend.ops.clip(amounts[:, :1], 0.0, 0.0)
        return Encoded([zeros], [backend.bag("sparse/table", inputs.get("entries"), backend.thinned(amounts))])

    def prepare_in_keras(self, keras: Any, raw: Any, schema: Schema) -> dict[str, Tensor]:
        amounts = raw(self.positions)
        return {"amounts": keras.ops.where(keras.ops.equal(amounts, amounts), amounts, 0.0)}
