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
    """The rows that the run in --init_from, and any run that it started from, trained or validated on.

    Attributes:
        schema: That run's fitted schema.
        hashes: A uint64 for each of those rows, from `row_hashes`.
        folds: The fold that each of them was in.
    """

    schema: Schema
    hashes: np.ndarray
    folds: np.ndarray

    def read_training(self, source: Any, config: Config) -> tuple[Rows, Rows | None]:
        """Do what `sources.read_training` does, in the earlier run's form. Data of another form is refused."""
        if _may_bring_test_rows(source, config):
            rows, own_test = sources.read_training(source, config)
            self._require_same(rows.schema, "source", "input_shape", "task", "classes")
            return rows, own_test
        if self.schema.columns:
            inferred = sources.read_training(source, config)[0].schema
            self._require_same(inferred, "target", "group", "time", "weights")
        return sources.read_labelled(source, replace(self.schema, data_summary=(), caveats=()), config), None

    def read_stored(self, source: Any, schema: Schema, config: Config) -> tuple[Rows, Rows | None]:
        """Read again what `read_training` gave, for the run whose stored schema is `schema`."""
        if not _may_bring_test_rows(source, config):
            return sources.read_labelled(source, schema, config), None
        # These sources describe their own pixels, whereas `schema` describes those of the earlier run.
        rows, own_test = sources.read_stored(source, replace(schema, pixel_range=None, file_columns=()), config)
        from kerasmlp.data.description import measure_strokes  # Pillow is slow to import.

        return replace(rows, schema=replace(rows.schema, strokes=measure_strokes(rows))), own_test

    def keep_folds(self, splits: Splits, rows: Rows, hashes: np.ndarray) -> Splits:
        """Return `splits`, changed so that the rows that the earlier run used keep their folds."""
        order = np.argsort(self.hashes)
        nearest = order[np.searchsorted(self.hashes, hashes, sorter=order) % len(order)]
        seen = self.hashes[nearest] == hashes
        folds = splits.folds.copy()

        if rows.groups is None and rows.time is None:
            # New rows replace the test rows that turn out to have been used, as far as there are new ones.
            spare = np.random.default_rng(0).permutation(np.flatnonzero(~seen & (folds != TEST)))
            lost_test_rows = np.count_nonzero(seen & (folds == TEST))
            folds[spare[:lost_test_rows]] = TEST
        earlier_folds = self.folds[nearest[seen]]
        folds[seen] = np.where(earlier_folds < splits.count, earlier_folds, ALWAYS_TRAINED)

        # Member k validates on fold k, so the folds must be numbered with no gap.
        fold_sizes = np.bincount(folds[folds >= 0], minlength=splits.count + 1)
        empty_fold = fold_sizes.argmin()
        folds[folds >= empty_fold] = ALWAYS_TRAINED
        return Splits(folds)

    def unseen(self, test: Rows) -> Rows:
        """Return the test rows that the earlier run did not use."""
        used = np.isin(row_hashes(test), self.hashes)
        if used.any():
            note(f"Left out {used.sum():,} test rows that the run in --init_from trained on.")
        return test[np.flatnonzero(~used)]

    def _require_same(self, schema: Schema, *fields: str) -> None:
        """Refuse a schema that has a new column, or differs from the earlier one in any of `fields`."""
        changes = []
        for field in fields:
            here, there = getattr(schema, field), getattr(self.schema, field)
            if here != there:
                changes.append(f"{field} is {here} here and {there} there")
        known = {name.casefold() for name in self.schema.file_columns}
        if added := [repr(column.name) for column in schema.columns if column.name.casefold() not in known]:
            changes.append(f"column {listing(added)} is new (--ignore leaves it out)")
        if changes:
            raise UserError(f"The data differs in form from that of the run in --init_from: {'; '.join(changes)}.")


def _may_bring_test_rows(source: Any, config: Config) -> bool:
    """Whether the source is a tfds set or an .npz file."""
    return source is None or str(config.train_data).lower().endswith(".npz")
