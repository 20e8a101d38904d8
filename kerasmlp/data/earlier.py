"""Data for a run that starts from an earlier one: in that run's form, and never scored on rows that it trained on."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kerasmlp.data import sources
from kerasmlp.data.folds import ALWAYS_TRAINED, TEST, without_gaps
from kerasmlp.data.hashes import look_up
from kerasmlp.data.splits import Splits, Splitter
from kerasmlp.data.trained_on import TrainedOn
from kerasmlp.errors import UserError, listing
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Schema
from kerasmlp.settings.config import Config

# In place of a fold, for a row that no earlier run has met.
NEW = -100
# Where most rows are old ones, up to this share of the new rows makes up for the test rows that are lacking.
MAX_NEW_TEST_SHARE = 0.5


class Earlier(NamedTuple):
    """The run in --init_from: its fitted schema, and the rows that it and its own ancestors have met."""

    schema: Schema
    trained_on: TrainedOn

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

    def split(self, splitter: Splitter, rows: Rows, hashes: np.ndarray) -> Splits:
        """Rows and groups that an earlier run has met keep their folds. The new ones are split among themselves."""
        if splitter.repeats_are_usual and rows.groups is None and rows.time is None:
            return splitter.split(rows, hashes)
        folds = self._known_folds(rows, hashes)
        share = splitter.test_share
        if rows.time is not None or not share:
            folds[folds == TEST] = NEW
        if len(new := np.flatnonzero(folds == NEW)):
            if rows.time is None:
                lacking = share * len(rows) - np.count_nonzero(folds == TEST)
                share = max(share, min(lacking / len(new), MAX_NEW_TEST_SHARE))
            sides = splitter.test_folds(rows[new], hashes[new], share)
            folds[new] = np.where(sides == ALWAYS_TRAINED, NEW, sides)

        new, old = np.flatnonzero(folds == NEW), np.flatnonzero(folds >= ALWAYS_TRAINED)
        fold_count = splitter.count_folds(rows, len(new) + len(old))
        if len(new):
            # Even under --time they are dealt at random. Every member then learns the new period, and is stopped by
            # how well it has.
            folds[new] = splitter.validation_folds(replace(rows, time=None)[new], hashes[new], fold_count)
        # Member k goes on from the one that never saw fold k, so no fold can be given another number.
        most_folds = max(fold_count, 1 if splitter.validation_share else 0)
        first_empty_fold = np.bincount(folds[folds >= 0], minlength=most_folds + 1).argmin()
        folds[folds >= min(most_folds, first_empty_fold)] = ALWAYS_TRAINED
        rest = folds >= ALWAYS_TRAINED
        if not rest.any():
            return Splits(np.full(len(rows), ALWAYS_TRAINED, np.int8))
        folds[rest] = without_gaps(folds[rest])
        return Splits(folds)

    def _known_folds(self, rows: Rows, hashes: np.ndarray) -> np.ndarray:
        known = self.trained_on
        folds = look_up(known.rows.hashes, known.rows.folds, hashes, NEW)
        if (group_hashes := rows.read_group_hashes()) is None:
            return folds
        # A known row also tells its group's fold, which a run of format 2 did not store.
        groups = known.groups.followed_by(group_hashes, folds)
        return look_up(groups.hashes, groups.folds, group_hashes, NEW)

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
