"""Categories: one-hot where they have few levels; target-encoded and embedded where they have many."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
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
from kerasmlp.predictor.encoders.relevance import explained_squares
from kerasmlp.predictor.encoders.target_encoding import TargetEncoding, inner_folds
from kerasmlp.predictor.labels import meaning
from kerasmlp.predictor.ops import Arrays, Ops, Tensor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema
from kerasmlp.settings.hyperparameters import Hyperparameters

# No level can equal this, since readers trim the space around a level.
UNSEEN_LEVEL = " unseen "
# No code equals this, so a one-hot feature that waits for it is always 0.
NO_CODE = -1
INITIAL_EMBEDDING_SPREAD = 0.05


@dataclass(frozen=True)
class OneHot:
    """Codes of shape (rows, categories) give (rows, levels). Both fields have the shape (levels,)."""

    columns: np.ndarray
    codes: np.ndarray

    def __call__(self, ops: Ops, codes: Tensor) -> Tensor:
        return ops.to_float(ops.math.equal(ops.take_columns(codes, self.columns), self.codes))


@dataclass(frozen=True)
class LargeCategories:
    """The categories with too many levels for one-hot features. Their levels share one table, one after another."""

    # Both (large categories,): which columns they are, and where each one's codes start in the table.
    columns: np.ndarray
    offsets: np.ndarray
    target_encoding: TargetEncoding
    # (levels, embedding size), and learned.
    embeddings: np.ndarray | None

    def __call__(self, ops: Ops, codes: Tensor, folds: Tensor | None) -> list[Tensor]:
        levels = ops.take_columns(codes, self.columns) + self.offsets
        features = [self.target_encoding(ops, levels, folds)]
        if self.embeddings is not None:
            features.append(ops.merge_last_axes(ops.embedding_dropout(ops.lookup(self.embeddings, levels))))
        return features


@dataclass(frozen=True)
class CategoryTransform(Transform):
    one_hot: OneHot | None
    large: LargeCategories | None = None

    def __call__(self, ops: Ops, inputs: Mapping[str, Tensor]) -> Encoded:
        features = []
        if self.one_hot:
            features.append(self.one_hot(ops, inputs["codes"]))
        if self.large:
            features += self.large(ops, inputs["codes"], inputs.get("inner_folds"))
        return Encoded(features)

    @property
    def weights(self) -> Arrays:
        if self.large and self.large.embeddings is not None:
            return {"categories/embeddings": self.large.embeddings}
        return {}


@dataclass(frozen=True)
class CategoryEncoder(FeatureEncoder):
    """Prepares "codes", of shape (rows, categories), and for training also "inner_folds", of shape (rows, 1).

    A code is 1 + the level's position among its column's levels, or 0 for a level that training did not see.
    """

    @classmethod
    def fit(cls, rows: Rows) -> tuple[Self, dict[int, Column]] | None:
        positions = positions_of(rows.schema, "category")
        columns = {}
        for position in positions.tolist():
            texts = rows.texts[position]
            counts = np.bincount(rows.values[rows.index, position].astype(np.intp))
            levels = tuple(sorted({texts[index] for index in np.flatnonzero(counts).tolist()}))
            commonest = texts[int(counts.argmax())]
            columns[position] = replace(rows.schema.columns[position], levels=levels, commonest=commonest)
        return (cls(positions), columns) if columns else None

    def prepare(self, rows: Rows, values: Any, schema: Schema, training: bool) -> Arrays:
        codes = np.empty((len(values), len(self.positions)), np.int32)
        for index, position in enumerate(self.positions.tolist()):
            texts = rows.texts[position]
            pointers = values[:, position].astype(np.intp)
            used = np.flatnonzero(np.bincount(pointers))
            code_of_text = np.zeros(len(texts), np.int32)
            code_of_text[used] = _codes([texts[pointer] for pointer in used.tolist()], schema.columns[position].levels)
            codes[:, index] = code_of_text[pointers]
        return {"codes": codes, "inner_folds": inner_folds(rows)[:, None]} if training else {"codes": codes}

    def prepare_in_keras(self, keras: Any, take: Callable[[np.ndarray], Tensor], schema: Schema) -> dict[str, Tensor]:
        # Two lookups serve any number of columns. The first numbers a text among the levels of all columns, and the
        # second finds the pair of that number and its column among the pairs that training saw.
        levels = [schema.columns[position].levels for position in self.positions]
        count = len(self.positions)
        number_of_text = {text: number for number, text in enumerate(dict.fromkeys(chain(*levels)), 1)}
        pairs = [number_of_text[text] * count + index for index, texts in enumerate(levels) for text in texts]
        look_up_text = keras.layers.StringLookup(vocabulary=list(number_of_text), oov_token=UNSEEN_LEVEL)
        look_up_pair = keras.layers.IntegerLookup(vocabulary=pairs)
        found = look_up_pair(look_up_text(take(self.positions)) * count + np.arange(count))
        levels_before = np.cumsum([0, *map(len, levels[:-1])])
        return {"codes": keras.ops.cast(keras.ops.maximum(found - levels_before, 0), "int32")}

    def fit_transform_for(self, member: MemberData, schema: Schema) -> CategoryTransform:
        codes = self.codes_of(member.rows, schema)
        # For each column, and each of its codes from 0 on, whether any of this member's rows has it.
        is_seen = [
            np.bincount(own_codes, minlength=len(schema.columns[position].levels) + 1) > 0
            for position, own_codes in zip(self.positions, codes.T, strict=True)
        ]
        is_large = np.array([len(seen) - 1 > member.hyperparameters.max_one_hot_levels for seen in is_seen])
        return CategoryTransform(
            _fit_one_hot(member, np.flatnonzero(~is_large), is_seen),
            _fit_large(member, np.flatnonzero(is_large), is_seen, codes),
        )

    def feature_blocks(
        self, transform: CategoryTransform, hyperparameters: Hyperparameters | None = None
    ) -> list[FeatureBlock]:
        blocks = []
        if transform.one_hot:
            blocks.append(FeatureBlock(self.positions[transform.one_hot.columns]))
        if large := transform.large:
            positions = self.positions[large.columns]
            blocks.append(FeatureBlock(positions.repeat(large.target_encoding.statistics.shape[1])))
            if large.embeddings is not None:
                # Embeddings start near 0, and are there for what a column says together with others.
                blocks.append(FeatureBlock(positions.repeat(large.embeddings.shape[1]), follows_relevance=False))
        return blocks

    def relevance(self, member: MemberData, transform: Any, schema: Schema) -> dict[int, float]:
        columns = zip(self.positions.tolist(), self.codes_of(member.rows, schema).T, strict=True)
        return {position: explained_squares(codes, member.standardized_targets) for position, codes in columns}

    def input_dtypes(self) -> dict[int, str]:
        return dict.fromkeys(self.positions.tolist(), "string")

    def drift_counts(self, values: Any, prepared: Arrays) -> dict[str, np.ndarray]:
        return {"Categories unseen in training": (prepared["codes"] == 0).sum(axis=0)}

    def codes_of(self, rows: Rows, schema: Schema) -> np.ndarray:
        chunks = [self.prepare(chunk, chunk.read_features(), schema, training=False) for chunk in rows.chunks()]
        return np.concatenate([chunk["codes"] for chunk in chunks])


def _fit_one_hot(member: MemberData, columns: np.ndarray, is_seen: list[np.ndarray]) -> OneHot | None:
    # A level that only other members' rows have would meet untrained weights, so here it stays as unknown as a new one.
    features = [
        (column, code if is_seen[column][code] else NO_CODE)
        for column in columns
        for code in range(1, len(is_seen[column]))
    ]
    if not features:
        return None
    if member.hyperparameters.hidden:
        features += [(0, NO_CODE)] * (rounded_up(len(features), 8) - len(features))
    return OneHot(*np.array(features, np.int32).T.copy())


def _fit_large(
    member: MemberData, columns: np.ndarray, is_seen: list[np.ndarray], codes: np.ndarray
) -> LargeCategories | None:
    if not len(columns):
        return None
    sizes = np.array([len(is_seen[column]) for column in columns])
    length = rounded_up(int(sizes.sum()))
    target_encoding = TargetEncoding.fit(
        codes[:, columns],
        sizes,
        length,
        inner_folds(member.rows),
        member.standardized_targets,
        member.rows.read_weights(),
    )
    embeddings = None
    if size := member.hyperparameters.embedding_size:
        # A level that this member never sees is never trained, so its embedding is 0.
        is_trained = np.pad(np.concatenate([is_seen[column] for column in columns]), (0, length - sizes.sum()))
        drawn = member.random.normal(0, INITIAL_EMBEDDING_SPREAD, (length, size))
        embeddings = (is_trained[:, None] * drawn).astype(np.float32)
    offsets = np.cumsum(sizes) - sizes
    return LargeCategories(columns.astype(np.int32), offsets.astype(np.int32), target_encoding, embeddings)


def _codes(texts: Sequence[str], levels: tuple[str, ...]) -> list[int]:
    exact = _code_by_text(levels)
    codes = [exact.get(text, 0) for text in texts]
    if all(codes):
        return codes
    # Spreadsheets and pandas turn 01067 into 1067, and true into TRUE.
    loose = _code_by_meaning(levels)
    return [code or loose.get(meaning(text), 0) for code, text in zip(codes, texts, strict=True)]


@lru_cache(maxsize=256)
def _code_by_text(levels: tuple[str, ...]) -> dict[str, int]:
    return {level: code for code, level in enumerate(levels, 1)}


@lru_cache(maxsize=256)
def _code_by_meaning(levels: tuple[str, ...]) -> dict[Any, int]:
    return {meaning(level): code for code, level in enumerate(levels, 1)}
