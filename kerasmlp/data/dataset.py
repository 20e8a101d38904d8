"""A run's data from start to finish: read, split, and summed up in a fingerprint."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from kerasmlp.data import sources
from kerasmlp.data.earlier import Earlier
from kerasmlp.data.hashes import row_hashes
from kerasmlp.data.splits import Splits, split
from kerasmlp.errors import UserError
from kerasmlp.predictor.rows import Rows, spool
from kerasmlp.predictor.schema import Schema
from kerasmlp.settings.config import Config
from kerasmlp.settings.defaults import Shape


class Given(NamedTuple):
    """Examples passed from Python, in place of the paths in the settings."""

    train: Any = None
    validation: Any = None
    test: Any = None


@dataclass(frozen=True)
class Dataset:
    rows: Rows
    splits: Splits
    hashes: np.ndarray
    # Test rows that came apart from the others.
    own_test: Rows | None = None
    earlier: Earlier | None = None

    @property
    def schema(self) -> Schema:
        return self.rows.schema

    @property
    def train(self) -> Rows:
        return self.rows[self.splits.trained]

    @property
    def validation(self) -> Rows:
        return self.rows[self.splits.validated]

    @property
    def test(self) -> Rows:
        return self.rows[self.splits.test] if self.own_test is None else self.own_test

    @cached_property
    def shape(self) -> Shape:
        schema = self.schema
        outputs = len(schema.classes) if schema.task == "multiclass" else 1
        bags = (schema.source == "sparse") + sum(column.kind == "text" for column in schema.columns)
        rows = len(self.splits.train(0))
        return Shape(
            schema.source, schema.task, outputs, rows, self.splits.count, schema.width, bags, schema.has_pictures
        )

    @cached_property
    def fingerprint(self) -> str:
        """A short text that changes when any example, label, weight or column name does."""
        rows, test = self.rows, self.own_test
        names = repr((self.schema.classes, [column.name for column in self.schema.columns])).encode()
        extras = [values[rows.index] for values in (rows.weights, rows.groups, rows.time) if values is not None]
        tested = [row_hashes(test), test.read_weights()] if test else []
        parts = ([names], [self.hashes, *extras], tested)
        return "-".join(f"{zlib.crc32(b''.join(map(bytes, part))):08x}" for part in parts)


def load(config: Config, given: Given | None = None, earlier: Earlier | None = None) -> Dataset:
    """Read and split what `config` names. After an `earlier` run, rows take its form and keep its splits."""
    paths = (config.train_data, config.validation_data, config.test_data)
    train, validation, test = (
        path if data is None else data for data, path in zip(given or Given(), paths, strict=True)
    )
    rows, own_test = (earlier.read_training if earlier else sources.read_training)(train, config)
    if test is not None:
        own_test = sources.read_labelled(test, rows.schema, config)
    if own_test is not None and config.test_split:
        raise UserError("--test_split has no effect, because the data comes with test examples. Leave it out.")
    hashes = row_hashes(rows)
    splits = split(rows, hashes, config, own_test is not None)
    if validation is not None:
        more = sources.read_labelled(validation, rows.schema, config)
        splits = Splits(np.append(splits.folds, np.zeros(len(more), np.int8)))
        rows, hashes = _joined(rows, more), np.append(hashes, row_hashes(more))
    if rows.weights is not None:
        _require_weight(rows, splits)
    if earlier:
        splits, own_test = earlier.keep_folds(splits, rows, hashes), own_test and earlier.unseen(own_test)
    return Dataset(rows, splits, hashes, own_test, earlier)


def _require_weight(rows: Rows, splits: Splits) -> None:
    parts = [splits.train(0), splits.test, *(splits.validation(fold) for fold in range(splits.count))]
    if any(len(part) and not rows[part].read_weights().any() for part in parts):
        raise UserError("So many weights are 0 that a split has none above it. Remove the rows of weight 0.")


def _joined(first: Rows, second: Rows) -> Rows:
    schema, both = first.schema, (first, second)
    if schema.source == "sparse":
        import scipy.sparse

        values = scipy.sparse.vstack([rows.read_features() for rows in both], "csr")
    elif schema.source == "table":
        values = np.concatenate([rows.read_features() for rows in both])
        for position, texts in first.texts.items():
            values[len(first) :, position] += len(texts)
    else:
        chunks = (chunk.read_features() for chunk in chain(first.chunks(), second.chunks()))
        values = spool(
            chunks, np.result_type(first.values, second.values), (len(first) + len(second), *schema.input_shape)
        )

    def padded(column: np.ndarray | None) -> np.ndarray | None:
        """Groups and time only decide splits, and the second rows' split is settled."""
        return None if column is None else np.pad(column[first.index], (0, len(second)), "maximum")

    return Rows.whole(
        schema,
        values,
        np.concatenate([rows.read_targets() for rows in both]),
        texts={position: [*texts, *second.texts[position]] for position, texts in first.texts.items()},
        source_rows=np.concatenate([rows.read_source_rows() for rows in both]),
        weights=None if first.weights is None else np.concatenate([rows.read_weights() for rows in both]),
        groups=padded(first.groups),
        time=padded(first.time),
    )
