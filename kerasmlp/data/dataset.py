"""A run's data: `load` reads and splits it for training, and `load_stored` reads it again for a stored run."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from kerasmlp.data import sources
from kerasmlp.data.earlier import Earlier
from kerasmlp.data.folds import ALWAYS_TRAINED, UNUSED
from kerasmlp.data.hashes import row_hashes
from kerasmlp.data.repeats import chance_of_repeat
from kerasmlp.data.splits import Pieces, Splits, Splitter
from kerasmlp.data.structure import Structure, find_structure
from kerasmlp.data.trained_on import RowsToScore, TrainedOn
from kerasmlp.errors import UserError
from kerasmlp.predictor.heads import suitable_loss
from kerasmlp.predictor.rows import Rows, spool
from kerasmlp.predictor.schema import Schema
from kerasmlp.settings.config import Config
from kerasmlp.settings.defaults import Shape

# The most that the number of entries in an encoded table's rows varies, as a share of its mean.
MAX_TABLE_VARIATION = 0.15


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


class Findings(NamedTuple):
    """What `load` has found out about a run's rows, which is stored with its splits.

    Attributes:
        ancestors: What the runs behind --init_from have trained on.
        chance_of_repeat: From `repeats.chance_of_repeat`.
        structures: The columns that the rows might have to be split by.
        loss: The default loss of a regression. A sweep that goes on must rank all its trials by the same one.
    """

    ancestors: TrainedOn = TrainedOn()
    chance_of_repeat: float = 0.0
    structures: Sequence[Structure] = ()
    loss: str = "squared_error"


@dataclass(frozen=True)
class Dataset:
    """All the rows of a run, and the split that each belongs to.

    Attributes:
        rows: The rows of the training source, followed by those of any --validation_data.
        splits: The fold of each of `rows`.
        hashes: A uint64 for each of `rows`, from `row_hashes`.
        own_test: Test rows that came apart from `rows`: from --test_data, an .npz file's test pair or a tfds set.
        findings: What was found out about the rows.
        validation_data_rows: How many of `rows`, the last ones, are from --validation_data.
    """

    rows: Rows
    splits: Splits
    hashes: np.ndarray
    own_test: Rows | None = None
    findings: Findings = field(default_factory=Findings)
    validation_data_rows: int = 0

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

    @property
    def known_rows(self) -> Rows:
        """The rows of the training source that train or validate."""
        folds = self.splits.folds[: len(self.rows) - self.validation_data_rows]
        return self.rows[np.flatnonzero(folds >= ALWAYS_TRAINED)]

    @cached_property
    def trained_on(self) -> TrainedOn:
        """All that the model learns from before it is scored."""
        source = slice(len(self.rows) - self.validation_data_rows)
        return self.findings.ancestors.followed_by(
            self.splits.folds[source],
            self.hashes[source],
            self.rows[source].read_group_hashes(),
            self.findings.chance_of_repeat,
        )

    @cached_property
    def test_to_score(self) -> RowsToScore:
        return self.trained_on.to_score(self.test)

    @property
    def needs_refit(self) -> bool:
        """Whether the latest rows are held out, so that the model to be saved must train again with them."""
        return self.rows.time is not None and len(self.splits.test) > 0

    @cached_property
    def shape(self) -> Shape:
        """The sizes from which the default hyperparameters follow."""
        schema = self.schema
        outputs = len(schema.classes) if schema.task == "multiclass" else 1
        # A sparse matrix is one bag of terms, and so is each column of free text.
        bags = 1 if schema.source == "sparse" else sum(column.kind == "text" for column in schema.columns)
        rows = len(self.splits.train(0))
        shape = Shape(
            schema.source, schema.task, outputs, rows, self.splits.count, schema.width, bags, schema.has_pictures
        )
        if schema.source == "sparse":
            entries = np.diff(self.rows.values.indptr)
            shape = replace(shape, is_encoded_table=bool(entries.std() <= MAX_TABLE_VARIATION * entries.mean()))
        if self.findings.loss == "squared_error":
            return shape
        return replace(shape, loss=self.findings.loss, event_share=float(np.mean(self.train.read_targets() > 0)))

    @cached_property
    def fingerprint(self) -> str:
        """A short text that changes when any example, label, weight or column name does."""
        rows, test = self.rows, self.own_test
        names = repr((self.schema.classes, [column.name for column in self.schema.columns])).encode()
        row_fields = [values[rows.index] for values in (rows.weights, rows.groups, rows.time) if values is not None]
        if test and len(known := self.findings.ancestors.rows.trained):
            test = test[np.flatnonzero(~np.isin(row_hashes(test), known))]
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
    ancestors = earlier.trained_on if earlier else TrainedOn()
    chance = chance_of_repeat(rows, hashes)
    splitter = Splitter(config, own_test is not None, chance)
    splits = earlier.split(splitter, rows, hashes) if earlier else splitter.split(rows, hashes)
    if splits.pieces:
        rows, hashes = _in_pieces(rows, splits.pieces), hashes[splits.pieces.rows]
    dataset = Dataset(rows, splits, hashes, own_test, Findings(ancestors, chance, find_structure(rows)))
    if given.validation is not None:
        dataset = _with_validation(dataset, sources.read_labelled(given.validation, rows.schema, config))
    if rows.weights is not None:
        _require_weight_in_each_split(dataset.rows, dataset.splits)
    return replace(dataset, findings=dataset.findings._replace(loss=_default_loss(dataset)))


def load_stored(
    config: Config, schema: Schema, splits: Splits, given: Given | None = None, findings: Findings | None = None
) -> Dataset:
    """Read a stored run's data again. The schema and the splits are taken as they are, and never inferred.

    Args:
        config: The run's settings, which name the sources.
        schema: The run's fitted schema, which the returned rows carry.
        splits: The run's splits.
        given: Examples from Python, which take the place of the sources in `config`.
        findings: What `load` found out.

    Returns:
        The rows that `load` gave in training. An edited cell shows only in the `fingerprint`, so compare that too.

    Raises:
        UserError: If the data no longer fits the schema, or has another number of rows.
    """
    given = _with_paths(given or Given(), config)
    findings = findings or Findings()
    if len(findings.ancestors.rows.hashes):
        rows, own_test = Earlier(schema, findings.ancestors).read_stored(given.train, schema, config)
    else:
        rows, own_test = sources.read_stored(given.train, _unfitted(schema), config)
    rows = _with_sample_weight(rows, given.sample_weight)
    if given.test is not None:
        own_test = sources.read_labelled(given.test, rows.schema, config)

    if splits.pieces:
        _require_rows(int(splits.pieces.rows.max()) + 1, len(rows))
        rows = _in_pieces(rows, splits.pieces)
    hashes = row_hashes(rows)
    validation = None
    if given.validation is not None:
        validation = sources.read_labelled(given.validation, rows.schema, config)
        hashes = np.append(hashes, row_hashes(validation))
        rows = _append_validation(rows, validation)
    _require_rows(len(splits.folds), len(rows))

    own_test = own_test and replace(own_test, schema=schema)
    return Dataset(replace(rows, schema=schema), splits, hashes, own_test, findings, len(validation or ()))


def _default_loss(dataset: Dataset) -> str:
    # A single negative target, even among the rows to score on, rules out a log link.
    has_negative = any(rows and rows.read_targets().min() < 0 for rows in (dataset.rows, dataset.own_test))
    if dataset.schema.classes or has_negative:
        return "squared_error"
    return suitable_loss(dataset.train.read_targets(), dataset.train.read_weights())


def _require_rows(stored: int, found: int) -> None:
    if found != stored:
        raise UserError(f"The run's data has changed since training: it had {stored:,} rows, and has {found:,}.")


def _in_pieces(rows: Rows, pieces: Pieces) -> Rows:
    """A row for each piece, with its share of the weight."""
    whole = rows[pieces.rows]
    return Rows.whole(
        rows.schema,
        whole.read_features(),
        whole.read_targets(),
        texts=rows.texts,
        source_rows=whole.read_source_rows(),
        weights=whole.read_weights() * pieces.shares,
    )


def _with_validation(dataset: Dataset, validation: Rows) -> Dataset:
    """Add the rows of --validation_data as fold 0, less those that are trained on unless none would be left."""
    is_training_score = dataset.trained_on.to_score(validation).is_training_score
    is_unused = dataset.trained_on.includes(validation) & (not is_training_score)
    folds = np.append(dataset.splits.folds, np.where(is_unused, UNUSED, 0).astype(np.int8))
    return replace(
        dataset,
        rows=_append_validation(dataset.rows, validation),
        splits=replace(dataset.splits, folds=folds, is_validation_trained_on=is_training_score),
        hashes=np.append(dataset.hashes, row_hashes(validation)),
        validation_data_rows=len(validation),
    )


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

    group_hashes = train.read_group_hashes()
    if group_hashes is not None:
        # A file with no such column is taken to hold a group of its own.
        added = validation.read_group_hashes()
        group_hashes = np.append(group_hashes, np.zeros(len(validation), np.uint64) if added is None else added)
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
        group_hashes=group_hashes,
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
