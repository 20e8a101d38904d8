"""Free text as a bag of words and word pairs, whose embeddings are added to the first layer."""

import re
import string
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, Self

import numpy as np

from kerasmlp.predictor.encoders.base import (
    Encoded,
    FeatureBlock,
    FeatureEncoder,
    MemberData,
    Transform,
    positions_of,
    rounded_up,
)
from kerasmlp.predictor.ops import Arrays, Ops, Tensor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema
from kerasmlp.settings.hyperparameters import Hyperparameters

# Over all text columns together.
MAX_VOCABULARY = 20_000
VOCABULARY_ROWS = 100_000
MIN_ROWS_PER_PAIR = 2
PAIR_WEIGHT = 0.5
MAX_TRAINING_TERMS = 1024
# Keras's TextVectorization keeps 0 for padding and 1 for an unknown term.
FIRST_TERM = 2
LOWER_AND_STRIP = str.maketrans(string.ascii_uppercase, string.ascii_lowercase, string.punctuation)
WORD = re.compile(r"\S+", re.ASCII)


def terms(text: str) -> list[str]:
    """The words and then the word pairs, just as Keras's TextVectorization makes them."""
    words = WORD.findall(text.translate(LOWER_AND_STRIP))
    return [*words, *map(" ".join, pairwise(words))]


@dataclass(frozen=True)
class BagOfTerms:
    """One text column."""

    # Its index among the text columns.
    index: int
    # (vocabulary, 1): 1 for a word, less for a pair, and 0 for padding and unknown terms.
    term_weights: np.ndarray
    # (vocabulary, first layer's units), and learned.
    embeddings: np.ndarray

    @property
    def name(self) -> str:
        return f"terms_{self.index}"


@dataclass(frozen=True)
class TextTransform(Transform):
    """Each column's terms, of shape (rows, terms), give a bag, and one feature for the text's length."""

    columns: tuple[BagOfTerms, ...]

    @classmethod
    def of(cls, columns: list[BagOfTerms]) -> Self:
        """Stored models have their features in the order of the columns' names, where terms_10 precedes terms_2."""
        return cls(tuple(sorted(columns, key=lambda column: column.name)))

    def __call__(self, ops: Ops, inputs: Mapping[str, Tensor]) -> Encoded:
        lengths, bags = [], []
        for column in self.columns:
            codes = inputs[column.name]
            amounts = ops.math.squeeze(ops.lookup(column.term_weights, codes), axis=-1)
            # Long and short texts get bags of one size. The small constant keeps an empty text from dividing by 0.
            norm = ops.math.sqrt(ops.math.sum(ops.math.square(amounts), axis=-1, keepdims=True) + 0.01)
            bags.append(ops.embedding_bag(column.embeddings, codes, ops.embedding_dropout(amounts / norm)))
            # This is near 0 for a text of a sentence.
            lengths.append(ops.math.log(norm + 1.0) - 1.5)
        return Encoded(lengths, bags)

    @property
    def weights(self) -> Arrays:
        return {f"{column.name}/table": column.embeddings for column in self.columns}


@dataclass(frozen=True)
class TextEncoder(FeatureEncoder):
    """Prepares "terms_0", "terms_1" and so on: each column's known terms as codes, padded with 0 to (rows, terms)."""

    # (text columns,): how many terms training takes from a row, since its shapes are fixed. Prediction takes all.
    lengths: np.ndarray

    @classmethod
    def fit(cls, rows: Rows) -> tuple[Self, dict[int, Column]] | None:
        positions = positions_of(rows.schema, "text")
        if not len(positions):
            return None
        sample = rows.sample(VOCABULARY_ROWS)
        columns, lengths = {}, []
        for position in positions.tolist():
            bags = [terms(rows.texts[position][int(pointer)]) for pointer in rows.values[sample.index, position]]
            counts = Counter(term for bag in bags for term in dict.fromkeys(bag)).most_common()
            common = [term for term, count in counts if count >= MIN_ROWS_PER_PAIR or " " not in term]
            # Keras refuses an empty vocabulary.
            vocabulary = dict.fromkeys(common[: MAX_VOCABULARY // len(positions)] or ["a"])
            columns[position] = replace(rows.schema.columns[position], levels=tuple(vocabulary))
            sizes = [sum(term in vocabulary for term in bag) for bag in bags]
            lengths.append(min(MAX_TRAINING_TERMS, rounded_up(1 + int(np.quantile(sizes, 0.98)), 8)))
        return cls(positions, np.array(lengths)), columns

    def prepare(self, rows: Rows, values: Any, schema: Schema, training: bool) -> Arrays:
        prepared = {}
        for index, position in enumerate(self.positions.tolist()):
            code_of = _code_by_term(schema.columns[position].levels)
            texts = (rows.texts[position][int(pointer)] for pointer in values[:, position])
            bags = [[code_of[term] for term in terms(text) if term in code_of] for text in texts]
            length = self.lengths[index] if training else max(1, *map(len, bags))
            padded = np.zeros((len(bags), length), np.int32)
            for row, bag in zip(padded, bags, strict=True):
                row[: len(bag)] = bag[:length]
            prepared[f"terms_{index}"] = padded
        return prepared

    def prepare_in_keras(self, keras: Any, take: Callable[[np.ndarray], Tensor], schema: Schema) -> dict[str, Tensor]:
        prepared = {}
        for index, position in enumerate(self.positions):
            vectorize = keras.layers.TextVectorization(ngrams=2, vocabulary=list(schema.columns[position].levels))
            prepared[f"terms_{index}"] = vectorize(take(self.positions[[index]]))
        return prepared

    def fit_transform_for(self, member: MemberData, schema: Schema) -> TextTransform:
        columns = []
        for index, position in enumerate(self.positions):
            vocabulary = schema.columns[position].levels
            end = FIRST_TERM + len(vocabulary)
            term_weights = np.zeros((rounded_up(end), 1), np.float32)
            term_weights[FIRST_TERM:end, 0] = [PAIR_WEIGHT if " " in term else 1.0 for term in vocabulary]
            embeddings = np.zeros((len(term_weights), member.first_layer_units), np.float32)
            columns.append(BagOfTerms(index, term_weights, embeddings))
        return TextTransform.of(columns)

    def feature_blocks(
        self, transform: TextTransform, hyperparameters: Hyperparameters | None = None
    ) -> list[FeatureBlock]:
        return [FeatureBlock(self.positions[[column.index for column in transform.columns]])]

    def input_dtypes(self) -> dict[int, str]:
        return dict.fromkeys(self.positions.tolist(), "string")

    def drift_counts(self, values: Any, prepared: Arrays) -> dict[str, np.ndarray]:
        empty = [(prepared[f"terms_{index}"][:, 0] == 0).sum() for index in range(len(self.positions))]
        return {"Texts with no word seen in training": np.array(empty)}


@lru_cache(maxsize=16)
def _code_by_term(vocabulary: tuple[str, ...]) -> dict[str, int]:
    return {term: code for code, term in enumerate(vocabulary, FIRST_TERM)}
