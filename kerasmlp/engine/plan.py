"""All that is worked out before training, with NumPy alone: the fitted columns, and how each member starts."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from kerasmlp.data.splits import Splits
from kerasmlp.engine import memory
from kerasmlp.engine.projection import Projection
from kerasmlp.predictor import directions
from kerasmlp.predictor.backend import Arrays, Backend
from kerasmlp.predictor.encoders import KINDS, Pixels, Start
from kerasmlp.predictor.encoders.base import rounded_up
from kerasmlp.predictor.heads import fit_head
from kerasmlp.predictor.network import Member, encode, layer_names
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows, sample_of
from kerasmlp.settings.hyperparameters import Hyperparameters, Recipe

ALIGNMENT = 64
WHITENING_PRODUCTS = 2 * 10**11
MAX_VALIDATION_ROWS = 20_000
MAX_VALIDATION_VALUES = 2**22


@dataclass(frozen=True)
class Job:
    """One network to train, on some positions among the plan's rows."""

    name: str
    network: Hyperparameters
    seed: int
    train: np.ndarray
    validation: np.ndarray
    fold: int = 0

    @property
    def batch_size(self) -> int:
        return min(self.network.batch_size, rounded_up(len(self.train)))

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.train) / self.batch_size)


class Plan:
    """With a `first` model, its columns and head are kept, and its members are trained on."""

    def __init__(self, rows: Rows, splits: Splits, recipe: Recipe, first: Predictor | None = None) -> None:
        self.rows, self.splits, self.recipe, self.first = rows, splits, recipe, first
        trained = rows[splits.trained]
        self.mean_weight = float(trained.read_weights().mean())
        self.model = replace(first, members=(), conformal=np.zeros(0)) if first else _fit_columns(trained, recipe)
        self.shapes: dict[str, dict[str, int]] = {}
        self.projection = None
        if isinstance(pixels := self.model.kinds[0], Pixels) and recipe.networks[0].directions and not first:
            self.projection = Projection(trained, pixels, self.model.head, recipe.networks[0].directions)
        self.directions = self.projection.constants if self.projection else {}

    def job(self, network: Hyperparameters, fold: int) -> Job:
        kind = [each.name for each in self.recipe.networks].index(network.name)
        seed = self.recipe.seed
        seed = int(np.random.default_rng([seed, kind, fold]).integers(2**31)) if kind or fold else seed
        name = f"{network.name}_{fold + 1}"
        return Job(name, network, seed, self.splits.train(fold), self.splits.validation(fold), fold)

    def encoder(self, job: Job) -> tuple[Start, int]:
        """What a member needs to encode its inputs, and the width of their encoding."""
        network, rows, model = job.network, self.rows[job.train].counted(), self.model
        signals, random = model.head.signals(rows.read_targets()), np.random.default_rng([job.seed, 2])
        start = Start(network, rows, signals, model.head.gain, (*network.hidden, model.head.width)[0], random)
        start.shapes = self.shapes.setdefault(network.name, {})
        for kind in model.kinds:
            kind.start(start, model.schema)
        start.constants |= self.directions
        return start, self._features(start, rows[:1]).shape[1]

    @cached_property
    def sizes(self) -> dict[str, tuple[list[int], int]]:
        """Each kind's widths, and the number of its weights outside the Dense layers."""
        sizes = {}
        for network in self.recipe.networks:
            job = self.job(network, 0)
            if self.first:
                member = self.member(job)
                sizes[network.name] = (member.widths, member.encoder_size)
                continue
            start, width = self.encoder(job)
            inputs = len(self.directions["directions/kernel"]) if self.directions else width
            sizes[network.name] = (
                [inputs, *network.hidden, self.model.head.width],
                sum(map(np.size, start.weights.values())),
            )
        return sizes

    def refuse_if_larger_than(self, free: int, where: str = "memory") -> None:
        members = max(1, self.splits.count) * len(self.sizes)
        for network, size in zip(self.recipe.networks, self.sizes.values(), strict=True):
            memory.refuse_if_too_large(*size, members, self.job(network, 0).batch_size, free, where)

    def prepare_ahead(self, most_bytes: int) -> None:
        """Do now what training would do first, while TensorFlow is still starting."""
        if len(self.splits.trained) * self.row_bytes <= most_bytes:
            _ = self.resident

    def member(self, job: Job) -> Member:
        """The member before its first step."""
        network, head = job.network, self.model.head
        if self.first:
            kind = [member for member in self.first.members if member.name == network.name]
            return replace(kind[job.fold % len(kind)], fold=job.fold)
        # The first fold settles the shapes, whichever thread comes first.
        _ = self.sizes
        start, width = self.encoder(job)
        shapes = pairwise([width, *network.hidden, head.width])
        for name, shape in zip(layer_names(len(network.hidden)), shapes, strict=True):
            # Keras's VarianceScaling, uniform. The output layer starts at zero.
            fan = sum(shape) / 2 if start.features else shape[0]
            limit = 0.0 if name == "output" else math.sqrt(3 * network.initial_variance / fan)
            start.weights[f"{name}/kernel"] = (start.random.random(shape, np.float32) * 2 - 1) * np.float32(limit)
            start.weights[f"{name}/bias"] = np.zeros(shape[1], np.float32)
        if network.hidden and start.features:
            start.weights |= {"inputs/scales": np.ones(width, np.float32), "output/bias": head.first_bias() / head.gain}
            start.constants |= {"inputs/factors": start.input_factors(), "output/gain": np.array(head.gain, np.float32)}
        if not network.hidden and self.model.schema.source != "pictures" and width <= directions.MAX_WHITENED_INPUTS:
            chunks = start.rows.sample(WHITENING_PRODUCTS // width**2).chunks(4096)
            start.constants |= directions.whitening(self._features(start, chunk) for chunk in chunks)
        return Member(network.name, network.activation, start.weights, start.constants, job.fold)

    def inputs(self, positions: np.ndarray, training: bool) -> Arrays:
        """The network's inputs for some rows. Pictures that are never warped are projected once, not at every step."""
        if self.projection and self.directions and not (training and self.recipe.networks[0].warp):
            return {"projected": self.projection.apply(self.rows[positions], timed=training)}
        return self.model.prepare(self.rows[positions], training)

    def training_data(self, positions: np.ndarray) -> Arrays:
        rows = self.rows[positions]
        data = self.inputs(positions, training=True)
        data["targets"] = self.model.head.training_targets(rows.read_targets())
        if rows.weights is not None:
            data["weights"] = (rows.read_weights() / self.mean_weight).astype(np.float32)
        return data

    @cached_property
    def row_bytes(self) -> int:
        return sum(values.nbytes for values in self.training_data(self.splits.trained[:1]).values())

    @cached_property
    def resident(self) -> Arrays:
        """`training_data` for all of `splits.trained`, padded with repeats to a size that other splits share."""
        trained = self.splits.trained
        data = self.training_data(np.resize(trained, rounded_up(len(trained))))
        return {name: _aligned(values) for name, values in data.items()}

    def validation_sample(self, positions: np.ndarray) -> np.ndarray:
        """As many of the rows as are worth scoring at every epoch."""
        most = min(MAX_VALIDATION_ROWS, max(256, MAX_VALIDATION_VALUES // self.model.head.width))
        most = min(most, max(256, 2**28 // self.rows.row_bytes))
        return sample_of(positions, most)

    def _features(self, start: Start, rows: Rows) -> np.ndarray:
        backend = Backend(start.constants | start.weights)
        with np.errstate(over="ignore", invalid="ignore"):
            return encode(backend, self.model.kinds, self.model.prepare(rows)).features[0]


def _aligned(values: np.ndarray) -> np.ndarray:
    """A copy that TensorFlow can take as it is. Its own copying is several times as slow."""
    buffer = np.empty(values.nbytes + ALIGNMENT, np.uint8)
    copy = buffer[-buffer.ctypes.data % ALIGNMENT :][: values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def _fit_columns(trained: Rows, recipe: Recipe) -> Predictor:
    schema = trained.schema
    fitted = [found for kind in KINDS if (found := kind.fit(trained))]
    columns = {position: column for _, changed in fitted for position, column in changed.items()}
    schema = replace(schema, columns=tuple(columns[position] for position in range(len(schema.columns))))
    head = fit_head(schema, trained.read_targets(), trained.read_weights(), linear=not recipe.networks[0].hidden)
    return Predictor(schema, tuple(kind for kind, _ in fitted), head)
