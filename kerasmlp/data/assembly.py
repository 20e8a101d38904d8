"""The last steps that pictures and arrays share: splits, the form of strokes, and an account of what was read."""

import dataclasses
import zlib

import numpy as np

from kerasmlp.data import strokes
from kerasmlp.data.dataset import Dataset, Examples
from kerasmlp.data.splits import split_rows
from kerasmlp.ground.config import Config
from kerasmlp.ground.errors import UserError
from kerasmlp.ground.schema import Schema

STROKES_SAMPLE = 128
MOST_MEAN_COPIES = 10


def assemble(
    name: str, schema: Schema, given: Examples, test: Examples | None, config: Config, groups: np.ndarray | None = None
) -> Dataset:
    """Split the `given` examples. Test rows come out of them unless there is a `test` set."""
    if test is not None and config.test_split:
        raise UserError(f"--test_split has no effect, because {name} comes with test examples. Leave it out.")
    rows = split_rows(given.read_targets(), schema.task, config, test is not None, groups)
    train, validation, held_out = (given[part] for part in rows)
    form = "x".join(map(str, schema.input_shape))
    kind = f"pictures of {form}" if schema.source == "pictures" else f"rows of {form} numbers"
    account = (f"Read {len(given) + len(test or ()):,} {kind} from {name}.", *schema.account)
    found = strokes.measure(train.sample(STROKES_SAMPLE).read_features()) if schema.source == "pictures" else None
    return Dataset(dataclasses.replace(schema, account=account, strokes=found), train, validation, test or held_out)


def duplicate_groups(examples: Examples) -> np.ndarray | None:
    """Give equal rows equal numbers. A chance collision only keeps two rows on one side, which does no harm."""
    rows = (row for chunk in examples.chunks() for row in np.ascontiguousarray(chunk))
    groups = np.fromiter(map(zlib.crc32, rows), np.uint32, len(examples))
    # Where a few rows recur all the time, as in a truth table, new data will repeat them too.
    return groups if len(np.unique(groups)) * MOST_MEAN_COPIES >= len(groups) else None
