"""Data for a run that starts from an earlier one: in that run's form, and never scored on rows that it trained on."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kerasmlp.console import note
from kerasmlp.data import sources
from kerasmlp.data.hashes import row_hashes
from kerasmlp.data.splits import ALWAYS_TRAINED, TEST, Splits
from kerasmlp.errors import UserError, listing
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Schema
from kerasmlp.settings.config import Config


class Earlier(NamedTuple):
    """What a finished run, and any that it started from, made of their rows."""

    schema: Schema
    # The hashes and folds of the rows that were not test rows.
    hashes: np.ndarray
    folds: np.ndarray

    def read_training(self, source: Any, config: Config) -> tuple[Rows, Rows | None]:
        """Read rows in the earlier run's form, and refuse by name what does not have it."""
        # These may bring test rows of their own.
        if source is None or str(config.train_data).lower().endswith(".npz"):
            rows, own_test = sources.read_training(source, config)
            self._require_same(rows.schema, "source", "input_shape", "task", "classes")
            return rows, own_test
        if self.schema.columns:
            self._require_same(sources.read_training(source, config)[0].schema, "target", "group", "time", "weights")
        return sources.read_labelled(source, replace(self.schema, account=(), caveats=()), config), None

    def keep_folds(self, splits: Splits, rows: Rows, hashes: np.ndarray) -> Splits:
        """Rows that the earlier run used keep their folds."""
        order = np.argsort(self.hashes)
        found = order[np.searchsorted(self.hashes, hashes, sorter=order) % len(order)]
        seen, folds = self.hashes[found] == hashes, splits.folds.copy()
        if rows.groups is None and rows.time is None:
            # A new row takes the place of a used one among the test rows, as far as there are new ones.
            spare = np.random.default_rng(0).permutation(np.flatnonzero(~seen & (folds != TEST)))
            folds[spare[: np.count_nonzero(seen & (folds == TEST))]] = TEST
        folds[seen] = np.where(self.folds[found] < splits.count, self.folds[found], ALWAYS_TRAINED)[seen]
        # A member's number is its fold's, so folds after an empty one cannot validate.
        folds[folds >= np.bincount(folds[folds >= 0], minlength=splits.count + 1).argmin()] = ALWAYS_TRAINED
        return Splits(folds)

    def unseen(self, test: Rows) -> Rows:
        if (used := np.isin(row_hashes(test), self.hashes)).any():
            note(f"Left out {used.sum():,} test rows that the run in --init_from trained on.")
        return test[np.flatnonzero(~used)]

    def _require_same(self, schema: Schema, *names: str) -> None:
        here, there, known = vars(schema), vars(self.schema), set(map(str.casefold, self.schema.file_columns))
        changes = [
            f"{name} is {here[name]} here and {there[name]} there" for name in names if here[name] != there[name]
        ]
        if added := [repr(column.name) for column in schema.columns if column.name.casefold() not in known]:
            changes.append(f"column {listing(added)} is new (--ignore leaves it out)")
        if changes:
            raise UserError(f"The data differs in form from that of the run in --init_from: {'; '.join(changes)}.")
