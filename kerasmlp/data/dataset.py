"""A run's data: `load` reads and splits it for training, and `load_stored` reads it again for a stored run."""

import zlib
from dataclasses import dataclass, replace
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
    """Examples passed from Python, in place of the paths in the settings.

    Attributes:
        train: A path, a frame, or a pair (features, labels).
        validation: Examples to validate on, in the form of `train`.
        test: Examples to score on, in the form of `train`.
        sample_weight: One weight for each row of the training source, counting rows that have no target. They are
            multiplied with those of a --weights column.
    """

    train: Any = None
    validation: Any = None
    test: Any = None
    sample_weight: np.ndarray | None = None


@dataclass(frozen=True)
class Dataset:
    """All the rows of a run, and the split that each belongs to.

    Attributes:
        rows: The rows of the training source, followed by those of any --validation_data.
        splits: The fold of each of `rows`.
        hashes: A uint64 for each of `rows`, from `row_hashes`.
        own_test: Test rows that came apart from `rows`: from --test_data, an .npz file's test pair or a tfds set.
        earlier: The rows used by the run in --init_from.
    """

    rows: Rows
    splits: Splits
    hashes: np.ndarray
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
        """The sizes from which the default hyperparameters follow."""
        schema = self.schema
        outputs = len(schema.classes) if schema.task == "multiclass" else 1
        # A sparse matrix is one bag of terms, and so is each column of free text.
        bags = 1 if schema.source == "sparse" else sum(column.kind == "text" for column in schema.columns)
        rows = len(self.splits.train(0))
        return Shape(
            schema.source, schema.task, outputs, rows, self.splits.count, schema.width, bags, schema.has_pictures
        )

    @cached_property
    def fingerprint(self) -> str:
        """A short text that changes when any example, label, weight or column name does."""
        rows, test = self.rows, self.own_test
        names = repr((self.schema.classes, [column.name for column in self.schema.columns])).encode()
        row_fields = [values[rows.index] for values in (rows.weights, rows.groups, rows.time) if values is not None]
        test_fields = [row_hashes(test), test.read_weights()] if test else []
        return f"{_checksum(names)}-{_checksum(self.hashes, *row_fields)}-{_checksum(*test_fields)}"


def load(config: Config, given: Given | None = None, earlier: Earlier | None = None) -> Dataset:
    """Read the data for a new run, infer its schema, and split it.

    Args:
        config: The run's settings, which name the sources.
        given: Examples from Python, which take the place of those sources.
        earlier: The run in --init_from. The rows take its schema, and those that it used keep their folds.
    """
    given = _with_paths(given or Given(), config)
    read_training = earlier.read_training if earlier else sources.read_training
    rows, own_test = read_training(given.train, config)
    rows = _with_sample_weight(rows, given.sample_weight)
    if given.test is not None:
        own_test = sources.read_labelled(given.test, rows.schema, config)
    if own_test is not None and config.test_split:
        raise UserError("--test_split has no effect, because the data comes with test examples. Leave it out.")

    hashes = row_hashes(rows)
    splits = split(rows, hashes, config, own_test is not None)
    if given.validation is not None:
        validation = sources.read_labelled(given.validation, rows.schema, config)
        splits = Splits(np.append(splits.folds, np.zeros(len(validation), np.int8)))
        hashes = np.append(hashes, row_hashes(validation))
        rows = _append_validation(rows, validation)
    if rows.weights is not None:
        _require_weight_in_each_split(rows, splits)

    if earlier:
        splits = earlier.keep_folds(splits, rows, hashes)
        if own_test:
            own_test = earlier.unseen(own_test)
    return Dataset(rows, splits, hashes, own_test, earlier)


def load_stored(
    config: Config, schema: Schema, splits: Splits, given: Given | None = None, earlier: Earlier | None = None
) -> Dataset:
    """Read a stored run's data again. The schema and the splits are taken as they are, and never inferred.

    Args:
        config: The run's settings, which name the sources.
        schema: The run's fitted schema, which the returned rows carry.
        splits: The run's splits.
        given: Examples from Python, which take the place of the sources in `config`.
        earlier: The run in --init_from, if this one started from another.

    Returns:
        The rows that `load` gave in training. An edited cell shows only in the `fingerprint`, so compare that too.

    Raises:
        UserError: If the data no longer fits the schema, or has another number of rows.
    """
    given = _with_paths(given or Given(), config)
    if earlier:
        rows, own_test = earlier.read_stored(given.train, schema, config)
    else:
        rows, own_test = sources.read_stored(given.train, _unfitted(schema), config)
    rows = _with_sample_weight(rows, given.sample_weight)
    if given.test is not None:
        own_test = sources.read_labelled(given.test, rows.schema, config)

    hashes = row_hashes(rows)
    if given.validation is not None:
        validation = sources.read_labelled(given.validation, rows.schema, config)
        hashes = np.append(hashes, row_hashes(validation))
        rows = _append_validation(rows, validation)
    if len(rows) != len(splits.folds):
        raise UserError(
            f"The run's data has changed since training: it had {len(splits.folds):,} rows, and has {len(rows):,}."
        )

    if own_test:
        own_test = replace(earlier.unseen(own_test) if earlier else own_test, schema=schema)
    return Dataset(replace(rows, schema=schema), splits, hashes, own_test, earlier)


def _with_paths(given: Given, config: Config) -> Given:
    """Fill in the sources that Python did not pass with the paths in the settings."""
    return given._replace(
        train=config.train_data if given.train is None else given.train,
        validation=config.validation_data if given.validation is None else given.validation,
        test=config.test_data if given.test is None else given.test,
    )


def _unfitted(schema: Schema) -> Schema:
    """Return the schema as it was when training read its files, since levels and ranges affect how one is read."""
    columns = tuple(replace(column, levels=(), commonest="", low=0.0, high=0.0) for column in schema.columns)
    return replace(schema, columns=columns)


def _with_sample_weight(rows: Rows, sample_weight: np.ndarray | None) -> Rows:
    if sample_weight is None:
        return rows
    sample_weight = np.asarray(sample_weight, np.float64)
    source_rows = rows.read_source_rows()
    # Where rows were left out for having no target, the source may go on past the last one that was kept.
    too_long = rows.source_rows is None and sample_weight.size > len(rows)
    if sample_weight.ndim != 1 or sample_weight.size <= source_rows.max() or too_long:
        raise UserError(f"sample_weight has the shape {sample_weight.shape}. Give one weight for each training row.")
    if not np.isfinite(sample_weight).all() or sample_weight.min() < 0:
        raise UserError("sample_weight takes finite numbers, none of them negative.")
    weights = np.ones(rows.values.shape[0])
    weights[rows.index] = sample_weight[source_rows] * rows.read_weights()
    return replace(rows, weights=weights)


def _require_weight_in_each_split(rows: Rows, splits: Splits) -> None:
    parts = [splits.train(0), splits.test, *(splits.validation(fold) for fold in range(splits.count))]
    if any(len(part) and not rows[part].read_weights().any() for part in parts):
        raise UserError("So many weights are 0 that a split has none above it. Remove the rows of weight 0.")


def _append_validation(train: Rows, validation: Rows) -> Rows:
    """Return the rows of `train`, followed by those of `validation`."""

    def padded(values: np.ndarray | None) -> np.ndarray | None:
        # Groups and time only decide splits, and the validation rows' split is settled.
        return None if values is None else np.pad(values[train.index], (0, len(validation)), "maximum")

    weights = None
    if train.weights is not None:
        weights = np.concatenate([train.read_weights(), validation.read_weights()])
    return Rows.whole(
        train.schema,
        _concatenate_features(train, validation),
        np.concatenate([train.read_targets(), validation.read_targets()]),
        texts={position: [*texts, *validation.texts[position]] for position, texts in train.texts.items()},
        source_rows=np.concatenate([train.read_source_rows(), validation.read_source_rows()]),
        weights=weights,
        groups=padded(train.groups),
        time=padded(train.time),
    )


def _concatenate_features(train: Rows, validation: Rows) -> Any:
    schema = train.schema
    if schema.source == "sparse":
        import scipy.sparse

        return scipy.sparse.vstack([train.read_features(), validation.read_features()], "csr")
    if schema.source == "table":
        values = np.concatenate([train.read_features(), validation.read_features()])
        # The validation rows' texts are listed after the training rows' texts, so their codes move up.
        for position, texts in train.texts.items():
            values[len(train) :, position] += len(texts)
        return values
    chunks = (chunk.read_features() for chunk in chain(train.chunks(), validation.chunks()))
    shape = (len(train) + len(validation), *schema.input_shape)
    return spool(chunks, np.result_type(train.values, validation.values), shape)


def _checksum(*parts: Any) -> str:
    """Return the CRC-32 of some byte strings or arrays, in hexadecimal."""
    return f"{zlib.crc32(b''.join(map(bytes, parts))):08x}"
