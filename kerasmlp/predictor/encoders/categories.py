"""Categories: one-hot where they have few levels, and looked up where they have many."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Any, Self

import numpy as np

from kerasmlp.predictor.backend import Arrays, Backend, Tensor
from kerasmlp.predictor.encoders.base import Encoded, FeatureEncoder, Start, gain, positions_of, rounded_up
from kerasmlp.predictor.labels import meaning
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema

# No level can equal this, since readers trim the space around a level.
UNSEEN_LEVEL = " unseen "
INNER_FOLDS = 10
MAX_MEANS = 8
COUNT_FACTOR, FIRST_EMBEDDINGS = 0.5, 0.05
# A level's target mean counts this many rows of the overall mean besides its own.
PRIOR_ROWS = 10


@dataclass(frozen=True)
class Categories(FeatureEncoder):
    """A code is 1 + the position among a column's levels, or 0 for a level that training did not see."""

    @classmethod
    def fit(cls, rows: Rows) -> tuple[Self, dict[int, Column]] | None:
        positions, columns = positions_of(rows.schema, "category"), {}
        for position in map(int, positions):
            counts, texts = np.bincount(rows.values[rows.index, position].astype(np.intp)), rows.texts[position]
            levels = tuple(sorted({texts[index] for index in np.flatnonzero(counts).tolist()}))
            columns[position] = replace(
                rows.schema.columns[position], levels=levels, commonest=texts[int(counts.argmax())]
            )
        return (cls(positions), columns) if columns else None

    def prepare(self, rows: Rows, values: Any, schema: Schema, training: bool) -> Arrays:
        codes = np.empty((len(values), len(self.positions)), np.int32)
        for index, position in enumerate(self.positions.tolist()):
            pointers, texts = values[:, position].astype(np.intp), rows.texts[position]
            used, table = np.flatnonzero(np.bincount(pointers)), np.zeros(len(texts), np.int32)
            table[used] = _codes([texts[pointer] for pointer in used.tolist()], schema.columns[position].levels)
            codes[:, index] = table[pointers]
        if not training:
            return {"codes": codes}
        # A row's target means come from the other inner folds, so they never hold its own target or its group's.
        keys = (rows.index if rows.groups is None else rows.groups[rows.index]).astype(np.uint64)
        folds = (keys * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)) % np.uint64(INNER_FOLDS)
        return {"codes": codes, "inner_folds": folds.astype(np.int32)[:, None]}

    def start(self, member: Start, schema: Schema) -> None:
        network, rows = member.network, member.rows
        chunks = [self.prepare(chunk, chunk.read_features(), schema, training=True) for chunk in rows.chunks()]
        codes, folds = (np.concatenate([chunk[name] for chunk in chunks]) for name in ("codes", "inner_folds"))
        sizes = np.array([len(schema.columns[position].levels) for position in self.positions])
        counts = [np.bincount(codes[:, index], minlength=size + 1) for index, size in enumerate(sizes)]
        member.gains |= {
            int(p): gain(column, member.signals) for p, column in zip(self.positions, codes.T, strict=True)
        }
        # A level that only other members see matches no row here, so it stays as unknown as a new one.
        small = np.flatnonzero(sizes <= network.most_one_hot)
        if levels := [
            (index, code if count else -1) for index in small for code, count in enumerate(counts[index][1:], 1)
        ]:
            padding = [(0, -1)] * (rounded_up(len(levels), 8) - len(levels) if network.hidden else 0)
            columns, wanted = np.array(levels + padding, np.int32).T
            member.constants |= {"categories/level_columns": columns, "categories/level_codes": wanted}
            member.add_features(self.positions[columns])
        if not len(large := np.flatnonzero(sizes > network.most_one_hot)):
            return
        offsets, signals = np.cumsum([0, *(sizes[large] + 1)]), member.signals[:, :MAX_MEANS]
        found = [
            _statistics(codes[:, index], folds[:, 0], signals, rows.read_weights(), sizes[index] + 1) for index in large
        ]
        spare = rounded_up(int(offsets[-1])) - offsets[-1]
        overall, crossed = (
            np.pad(np.concatenate(side), [(0, spare), (0, 0), (0, 0)]) for side in zip(*found, strict=True)
        )
        member.constants |= {
            "categories/large_columns": large.astype(np.int32),
            "categories/offsets": offsets[:-1].astype(np.int32),
            "categories/statistics": overall[:, 0],
            "categories/crossed_statistics": crossed.reshape(-1, crossed.shape[2]),
        }
        member.add_features(self.positions[large].repeat(overall.shape[2]))
        if network.embedding:
            seen = np.pad(np.concatenate([counts[index] for index in large]) > 0, (0, spare))[:, None]
            drawn = member.random.normal(0, FIRST_EMBEDDINGS, (len(seen), network.embedding))
            member.weights["categories/embeddings"] = (seen * drawn).astype(np.float32)
            member.add_features(np.full(len(large) * network.embedding, -1))

    @staticmethod
    def encode(backend: Backend, inputs: Mapping[str, Tensor]) -> Encoded:
        ops, codes, features = backend.ops, inputs["codes"], []
        if "categories/level_columns" in backend:
            matches = ops.equal(backend.columns("categories/level_columns", codes), backend["categories/level_codes"])
            features.append(backend.floats(matches))
        if "categories/large_columns" in backend:
            rows = backend.columns("categories/large_columns", codes) + backend["categories/offsets"]
            if "inner_folds" in inputs:
                found = [backend.lookup("categories/crossed_statistics", rows * INNER_FOLDS + inputs["inner_folds"])]
            else:
                found = [backend.lookup("categories/statistics", rows)]
            if "categories/embeddings" in backend:
                found.append(backend.thinned(backend.lookup("categories/embeddings", rows)))
            features += [ops.reshape(part, (-1, part.shape[1] * part.shape[2])) for part in found]
        return Encoded(features)

    def prepare_in_keras(self, keras: Any, raw: Any, schema: Schema) -> dict[str, Tensor]:
        # Two lookups serve any number of columns: of a text among all levels, and of that with its column's number.
        levels, count = [schema.columns[position].levels for position in self.positions], len(self.positions)
        texts = {text: number for number, text in enumerate(dict.fromkeys(chain(*levels)), 1)}
        pairs = [texts[text] * count + index for index, column in enumerate(levels) for text in column]
        numbers = keras.layers.StringLookup(vocabulary=list(texts), oov_token=UNSEEN_LEVEL)(raw(self.positions))
        found = keras.layers.IntegerLookup(vocabulary=pairs)(numbers * count + np.arange(count))
        return {"codes": keras.ops.cast(keras.ops.maximum(found - np.cumsum([0, *map(len, levels[:-1])]), 0), "int32")}

    def input_dtypes(self) -> dict[int, str]:
        return dict.fromkeys(self.positions.tolist(), "string")

    def drift_counts(self, values: Any, prepared: Arrays) -> dict[str, np.ndarray]:
        return {"Categories unseen in training": (prepared["codes"] == 0).sum(axis=0)}


def _codes(texts: Sequence[str], levels: tuple[str, ...]) -> list[int]:
    exact = _index(levels, loose=False)
    # Spreadsheets and pandas turn 01067 into 1067, and true into TRUE.
    return [exact.get(text) or _index(levels, loose=True).get(meaning(text), 0) for text in texts]


@lru_cache(maxsize=256)
def _index(levels: tuple[str, ...], loose: bool) -> dict[Any, int]:
    return {meaning(level) if loose else level: code for code, level in enumerate(levels, 1)}


def _statistics(
    codes: np.ndarray, folds: np.ndarray, signals: np.ndarray, weights: np.ndarray, levels: int
) -> tuple[np.ndarray, np.ndarray]:
    """By level and inner fold, the standardised log count and target means: from all rows, and from the other folds."""
    weights = weights / weights.mean()
    columns = (weights, *(signals.T * weights))
    sums = np.stack([np.bincount(codes * INNER_FOLDS + folds, column, levels * INNER_FOLDS) for column in columns], 1)
    sums = sums.reshape(levels, INNER_FOLDS, -1)
    total = sums.sum(axis=1, keepdims=True)
    overall, crossed = (
        np.concatenate([np.log1p(each[..., :1].clip(min=0)), each[..., 1:] / (each[..., :1] + PRIOR_ROWS)], axis=2)
        for each in (total, (total - sums) * INNER_FOLDS / (INNER_FOLDS - 1))
    )
    seen = crossed[codes, folds]
    scale = np.array([COUNT_FACTOR] + [1.0] * signals.shape[1]) / (seen.std(axis=0) + 0.01)
    return ((overall - seen.mean(axis=0)) * scale).astype(np.float32), ((crossed - seen.mean(axis=0)) * scale).astype(
        np.float32
    )
