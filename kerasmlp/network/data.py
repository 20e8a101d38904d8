"""A run's rows in the form that its networks take. This is NumPy alone, so it runs while TensorFlow is imported."""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kerasmlp.data.splits import Splits
from kerasmlp.network.continuation import extended_predictor
from kerasmlp.network.projection import fit_projection, project
from kerasmlp.predictor.encoders import PixelEncoder, SparseEncoder
from kerasmlp.predictor.encoders.base import rounded_up
from kerasmlp.predictor.ops import Arrays
from kerasmlp.predictor.predictor import MIN_ROWS_PER_CHUNK, Predictor
from kerasmlp.predictor.rows import Rows, sample_of
from kerasmlp.settings.hyperparameters import Hyperparameters, Recipe
from kerasmlp.training.batches import Data, MemberBatches, RowStore

# Validation runs at every epoch, so it takes a sample that is bounded in rows, in outputs and in bytes.
MIN_VALIDATION_SAMPLE = 256
MAX_VALIDATION_ROWS = 20_000
MAX_VALIDATION_OUTPUTS = 2**22
MAX_VALIDATION_BYTES = 2**28
VALIDATION_CHUNK_ROWS = 1024


@dataclass(frozen=True)
class Fold:
    """What one member trains and validates on."""

    number: int
    # Positions among the run's rows.
    train: np.ndarray
    validation: np.ndarray
    seed: int
    # One of `numbers.TIME_MODES`.
    time_mode: str = "held"


class ValidationSample(NamedTuple):
    chunks: list[Arrays]
    targets: np.ndarray
    weights: np.ndarray


class TrainingData:
    """Fits the encoders and the head on the training rows, and prepares those rows for the compiled loop.

    Args:
        rows: All of the run's rows. Test rows are never read.
        splits: Each row's fold.
        recipe: The networks that will train.
        initial_model: A trained model to go on from. Its encoders and head are kept, and not fitted anew.
        extends_model: Whether to make room in that model for new levels and later times. A run that an earlier release
            began has none in its checkpoints.
    """

    def __init__(
        self,
        rows: Rows,
        splits: Splits,
        recipe: Recipe,
        initial_model: Predictor | None = None,
        extends_model: bool = False,
    ) -> None:
        self.rows = rows
        self.splits = splits
        self.recipe = recipe
        self.initial_model = initial_model
        self.extends_model = extends_model
        self.trained_positions = splits.trained
        trained = rows[self.trained_positions]
        hyperparameters = recipe.presets[0]
        # It has no members yet.
        self.predictor: Predictor
        if initial_model:
            model = extended_predictor(initial_model, trained) if extends_model else initial_model
            self.predictor = _for_more_rows(model, trained)
        else:
            self.predictor = Predictor.fit(trained, not hyperparameters.hidden, hyperparameters.loss)
        # A table's folds train as one model, with an axis for the members. Pictures get one ordinary network.
        self.has_member_axis = rows.schema.source != "pictures"

        # The projection saves work in every epoch, so its own time is counted as part of the first.
        started = time.perf_counter()
        self.projection = None
        if hyperparameters.directions and not initial_model:
            self.projection = fit_projection(
                trained, self.pixel_encoder, self.predictor.head, hyperparameters.directions
            )
        self.projection_seconds = time.perf_counter() - started if self.projection else 0.0
        # Warps move pixels, so under them the projection must be a layer. Otherwise each row is projected once.
        self.is_projected_beforehand = bool(self.projection) and not hyperparameters.warp

        # The store is filled up with repeats, to a size that other splits of the same table share.
        self.store = RowStore(self._read, rounded_up(len(trained)))
        self._validation_samples: dict[int, ValidationSample] = {}

    @property
    def pixel_encoder(self) -> PixelEncoder:
        (encoder,) = self.predictor.encoders
        assert isinstance(encoder, PixelEncoder)
        return encoder

    def with_recipe(self, recipe: Recipe) -> "TrainingData":
        """The same prepared rows, for a recipe that encodes them in the same way."""
        data = copy.copy(self)
        data.recipe = recipe
        return data

    def folds(self, hyperparameters: Hyperparameters, time_mode: str = "held") -> list[Fold]:
        """The folds of one of the recipe's presets. The very first member has the run's own seed."""
        preset = [each.preset for each in self.recipe.presets].index(hyperparameters.preset)
        folds = []
        for number in range(max(1, self.splits.count)):
            seed = self.recipe.seed
            if preset or number:
                seed = int(np.random.default_rng([seed, preset, number]).integers(2**31))
            folds.append(Fold(number, self.splits.train(number), self.splits.validation(number), seed, time_mode))
        return folds

    def batches(
        self, hyperparameters: Hyperparameters, folds: Sequence[Fold], replicas: int, shard_bytes: int
    ) -> MemberBatches:
        most_rows = max(len(fold.train) for fold in folds)
        return MemberBatches(
            self.store,
            member_rows=[np.searchsorted(self.trained_positions, fold.train) for fold in folds],
            seeds=[fold.seed for fold in folds],
            sample_weight=self.rows[self.trained_positions].read_weights(),
            batch_size=min(hyperparameters.batch_size, rounded_up(most_rows)),
            has_member_axis=self.has_member_axis,
            replicas=replicas,
            shard_bytes=shard_bytes,
        )

    def read_ahead(self, shard_bytes: int) -> None:
        """Prepare all training rows now, if they will be on the device together."""
        if self.store.fits_in(shard_bytes):
            started = time.perf_counter()
            _ = self.store.all_rows
            if self.is_projected_beforehand:
                self.projection_seconds += time.perf_counter() - started

    def validation_sample(self, fold: int) -> ValidationSample:
        """The prepared validation rows of one of the splits' folds, which all presets share."""
        if fold not in self._validation_samples:
            rows = self.rows[self.sample_to_score(self.splits.validation(fold))]
            size = MIN_ROWS_PER_CHUNK if self.predictor.has_bags else VALIDATION_CHUNK_ROWS
            chunks = [self.predictor.prepare(chunk) for chunk in rows.chunks(size)]
            self._validation_samples[fold] = ValidationSample(chunks, rows.read_targets(), rows.read_weights())
        return self._validation_samples[fold]

    def sample_to_score(self, positions: np.ndarray) -> np.ndarray:
        """As many of the rows as are worth scoring at every epoch."""
        limit = min(MAX_VALIDATION_OUTPUTS // self.predictor.head.width, MAX_VALIDATION_BYTES // self.rows.row_bytes)
        return sample_of(positions, min(MAX_VALIDATION_ROWS, max(MIN_VALIDATION_SAMPLE, limit)))

    def _read(self, indices: np.ndarray) -> Data:
        """(x, y) for the rows at some indices in the store."""
        rows = self.rows[self.trained_positions[indices % len(self.trained_positions)]]
        y = self.predictor.head.training_targets(rows.read_targets())
        if self.projection and self.is_projected_beforehand:
            return project(rows, self.pixel_encoder, self.projection), y
        inputs = self.predictor.prepare(rows, training=True)
        return inputs if self.has_member_axis else inputs["pixels"], y


def _for_more_rows(model: Predictor, rows: Rows) -> Predictor:
    """A trained model's encoders and head, ready to train on `rows`."""
    encoders = tuple(each.with_room_for(rows) if isinstance(each, SparseEncoder) else each for each in model.encoders)
    return replace(model, encoders=encoders, members=(), conformal_scores=np.zeros(0), interval_growth=0.0)
