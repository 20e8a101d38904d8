"""A format 1 run's data, read by its stored schema and split again as it was then."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.console import quiet
from kerasmlp.data import sources
from kerasmlp.data.dataset import Dataset, Given
from kerasmlp.data.folds import ALWAYS_TRAINED, TEST, hold_out, quantile_strata
from kerasmlp.data.hashes import row_hashes
from kerasmlp.data.splits import Splits
from kerasmlp.errors import UserError
from kerasmlp.predictor.encoders import CategoryEncoder
from kerasmlp.predictor.encoders.base import positions_of
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema
from kerasmlp.settings.config import Config


def fingerprint(dataset: Dataset) -> str:
    """The fingerprint as format 1 worked it out."""
    schema = dataset.schema
    names = repr((schema.classes, [(column.name, column.levels) for column in schema.columns]))
    checksums = [zlib.crc32(names.encode())]
    for rows in (dataset.train, dataset.validation, dataset.test):
        checksum = zlib.crc32(rows.read_targets().data)
        for chunk in flat_features(rows):
            checksum = zlib.crc32(chunk.data, checksum)
        checksums.append(checksum)
    return "-".join(f"{checksum:08x}" for checksum in checksums)


def flat_features(rows: Rows) -> Iterator[np.ndarray]:
    """Flat chunks of pixels or of float32, in which a category is its code."""
    categories = CategoryEncoder(positions_of(rows.schema, "category"))
    for chunk in rows.chunks():
        values = chunk.read_features().reshape(len(chunk), -1)
        features = values.astype(np.uint8 if rows.schema.source == "pictures" else np.float32, order="C")
        features[:, categories.positions] = categories.prepare(chunk, values, rows.schema, False)["codes"]
        yield features


def load(schema: Schema, stored: Config, config: Config, given: Given) -> Dataset:
    """Read the data from where `config` or `given` says, and split it by the `stored` settings."""
    train = config.train_data if given.train is None else given.train
    test = config.test_data if given.test is None else given.test
    # Training took its pictures as they were, and never redrew strokes.
    form, own_test, units = replace(schema, strokes=None), None, None
    with quiet():
        if train is None:
            rows, own_test = _read_tfds(replace(config, positive=None), form)
        elif schema.columns:
            rows, units = _read_table(train, form, config)
            form = rows.schema
        else:
            if (
                isinstance(train, str | Path)
                and str(train).lower().endswith(".npz")
                and Path(train).expanduser().exists()
            ):
                from kerasmlp.data.array_files import read_pairs

                train, pair = read_pairs(Path(train).expanduser())
                test = pair if test is None else test
            rows = sources.read_labelled(train, form, config)
            units = np.array([zlib.crc32(row) for chunk in flat_features(rows) for row in chunk], np.uint32)
            units = units if 10 * len(np.unique(units)) >= len(units) else None
        own_test = own_test if test is None else sources.read_labelled(test, form, config)
    units = np.arange(len(rows)) if units is None else units
    strata = rows.read_targets() if schema.classes else quantile_strata(rows.read_targets())
    random = np.random.default_rng([stored.seed, 1])
    test_share = 0.2 * (own_test is None) if stored.test_split is None else stored.test_split
    rest, folds = ~hold_out(strata, units, test_share, random), np.full(len(rows), TEST, np.int8)
    share = 0.1 if stored.validation_split is None else stored.validation_split
    folds[rest] = np.where(hold_out(strata[rest], units[rest], share, random), 0, ALWAYS_TRAINED)
    return Dataset(replace(rows, schema=schema), Splits(folds), row_hashes(rows), own_test)


def _read_tfds(config: Config, schema: Schema) -> tuple[Rows, Rows | None]:
    rows, test = sources.read_training(None, config)
    if rows.schema.classes != schema.classes[::-1] or rows.targets is None:
        return rows, test
    # Today the other class of the two is the positive one.
    return replace(rows, targets=1 - rows.targets), test and replace(test, schema=schema, targets=1 - rows.targets)


def _read_table(source: Any, schema: Schema, config: Config) -> tuple[Rows, np.ndarray | None]:
    """Also return each row's first copy, where copies stayed in one split."""
    has_copies = any(line.startswith("Duplicate rows") for line in schema.data_summary)
    # Columns that vary only outside the training rows were left out after they had told rows apart.
    listed = " ".join(
        line for line in schema.data_summary if line.startswith(("Left out (constant)", "Left out (empty)"))
    )
    spent = [name for name in schema.file_columns if has_copies and (f" {name}," in listed or f" {name}." in listed)]
    wider = replace(schema, columns=(*schema.columns, *(Column(name, "category") for name in spent)))
    try:
        rows = sources.read_labelled(source, wider, config)
    except UserError:
        # The unit of a target written as 12.5 kg was not stored.
        schema = replace(schema, other_columns=sources.read_training(source, config)[0].schema.other_columns)
        rows = sources.read_labelled(source, replace(wider, other_columns=schema.other_columns), config)
    units, width = None, len(schema.columns)
    if has_copies:
        # Unlike codes, these still tell apart the levels that were cut.
        hashes = row_hashes(replace(rows, values=rows.values.astype(np.float32)))
        _, first_rows, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
        units = first_rows[copy_of]
    texts = {position: texts for position, texts in rows.texts.items() if position < width}
    return replace(rows, schema=schema, values=np.ascontiguousarray(rows.values[:, :width]), texts=texts), units
