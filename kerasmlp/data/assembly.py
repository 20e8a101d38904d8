"""The last steps that pictures and arrays share: splits, the form of strokes, and an account of what was read."""

import dataclasses

import numpy as np

from kerasmlp.data.dataset import Dataset, Examples
from kerasmlp.data.splits import split_rows
from kerasmlp.ground.config import Config
from kerasmlp.ground.errors import UserError
from kerasmlp.ground.schema import Schema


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
    return Dataset(dataclasses.replace(schema, account=account), train, validation, test or held_out)
