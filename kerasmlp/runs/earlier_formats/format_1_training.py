"""What an unfinished format 1 run needs to train on: its settings, its weights, and the encoding that they fit."""

from dataclasses import replace

import numpy as np

from kerasmlp.data.dataset import Dataset
from kerasmlp.predictor.encoders.bins import PiecewiseLinearBins
from kerasmlp.predictor.encoders.numbers import extremes
from kerasmlp.predictor.member import encode
from kerasmlp.predictor.ops import NUMPY, Arrays
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.reparameterization import PrincipalAxes, Whitening
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Schema
from kerasmlp.runs.checkpoints import NetworkState, States
from kerasmlp.runs.earlier_formats.format_1_dataset import flat_features
from kerasmlp.runs.earlier_formats.format_1_model import HEADS, assemble, named, number_positions, without_head
from kerasmlp.runs.records import from_array
from kerasmlp.settings.config import Config
from kerasmlp.settings.defaults import HYPERPARAMETER_FLAGS
from kerasmlp.settings.hyperparameters import Hyperparameters, Recipe


def recipe_of(config: Config, schema: Schema) -> Recipe:
    """Its config.flags holds every setting, with the defaults filled in."""
    is_pictures = schema.source == "pictures"
    hyperparameters = Hyperparameters(
        preset=config.model,
        loss="squared_error" if schema.task == "regression" else None,
        adam_beta_2=0.999 if is_pictures and config.optimizer == "adam" else 0.95,
        muon_on_first_layer=is_pictures or len(config.hidden or ()) == 1,
    )
    given = {name: value for name in HYPERPARAMETER_FLAGS if (value := getattr(config, name)) is not None}
    return Recipe((replace(hyperparameters, **given),), config.seed, matches_total=False, refits=False)


def model_in(checkpoint: Arrays, hyperparameters: Hyperparameters, dataset: Dataset) -> Predictor:
    """The model with a checkpoint's latest weights. They are the first of its arrays, which have no names."""
    schema, train = dataset.schema, dataset.train
    head = HEADS[schema.task].fit(schema, train.read_targets(), train.read_weights(), is_linear=True)
    assert head
    _, *arrays = checkpoint.values()
    weights = named(arrays[: 2 * len(hyperparameters.hidden) + 2])
    # Among the latest weights, the output kernel was stored transposed.
    weights["output/kernel"] = weights["output/kernel"].T
    encoding = _fit_encoding(train, is_linear=not hyperparameters.hidden)
    predictor = assemble(schema, head, encoding, hyperparameters.activation, weights)
    (member,) = predictor.members
    if hyperparameters.hidden or schema.source == "pictures" or member.widths[0] > 2048:
        return predictor
    # The linear model's latest weights were for whitened features.
    chunks = train.sample(2 * 10**11 // member.widths[0] ** 2).chunks(4096)
    features = (encode(NUMPY, member.transforms, predictor.prepare(chunk)).features[0] for chunk in chunks)
    whitening = Whitening.of(PrincipalAxes.fit(map(np.ascontiguousarray, features)), 0.0, head.curvature)
    return replace(predictor, members=(member.with_weights(whitening.to_plain(weights)),))


def convert_checkpoint(checkpoint: Arrays, recipe: Recipe, initial: Predictor) -> States:
    """The history and the best weights. The latest weights are those of `initial`, and the optimizer starts afresh."""
    (hyperparameters,) = recipe.presets
    header, *arrays = checkpoint.values()
    record = from_array(header)
    best = without_head(named(arrays[record["variables"] :]), initial.head)
    best = {name: array[None] for name, array in best.items()}
    epochs, patience = len(record["history"]), hyperparameters.patience
    has_stopped = epochs >= hyperparameters.epochs or 0 < patience <= epochs - record["best_epoch"]
    return {hyperparameters.preset: NetworkState(record["history"], record["best_epoch"] if has_stopped else 0, best)}


def _fit_encoding(train: Rows, is_linear: bool) -> Arrays:
    """Only a finished run stored its encoding, so this repeats how format 1 fitted it."""
    schema = train.schema
    sample = np.concatenate(list(flat_features(train.sample(max(256, 4_000_000 // schema.width)))))
    if schema.source == "pictures":
        scale = 1 / max(1, int(sample.max()))
        return {"scale": np.array(scale), "offset": np.array(-float(sample.mean()) * scale)}
    positions = number_positions(schema)
    if not len(positions):
        return {}
    low, high, has_missing = extremes(train, positions)
    low, high = (bound.astype(np.float32).astype(np.float64) for bound in (low, high))
    numbers = sample[:, positions].astype(np.float64)
    numbers = np.where(np.isnan(numbers).all(axis=0), np.nan_to_num(low), numbers)
    fill = np.nanmedian(numbers, axis=0)
    numbers = np.where(np.isnan(numbers), fill, numbers)
    if is_linear:
        centre, spread = numbers.mean(axis=0), numbers.std(axis=0)
    else:
        centre, spread = fill, np.subtract(*np.quantile(numbers, [0.75, 0.25], axis=0))
    spread = np.where(spread > 1e-9 * (high - low), spread, (high - low) / 2)
    spread = np.where(high > low, spread, np.inf)
    encoding = {"fill": fill, "centre": centre, "scale": 1 / spread, "flagged": np.flatnonzero(has_missing)}
    if is_linear:
        return encoding
    return encoding | _cycles(schema, positions, numbers) | _bins((numbers - centre) / spread)


def _cycles(schema: Schema, positions: np.ndarray, numbers: np.ndarray) -> Arrays:
    cycles = [
        (index, 1 / days)
        for index, position in enumerate(positions)
        if schema.columns and schema.columns[position].kind == "date"
        for days in (1.0, 7.0, 365.25)
        if np.ptp(numbers[:, index]) > 1.5 * days and np.ptp(numbers[:, index] % days) > days / 20
    ]
    columns, rates = np.array(cycles).reshape(-1, 2).T
    return {"cycle_columns": columns.astype(int), "cycle_rates": rates}


def _bins(scaled: np.ndarray) -> Arrays:
    affordable = min(768 // scaled.shape[1], len(scaled) // 32)
    if affordable < 4:
        return {}
    edges = []
    for values in scaled.T:
        own_edges, repeats = np.unique(values.astype(np.float32), return_counts=True)
        if len(own_edges) > min(affordable, 128):
            shares = np.linspace(0, 1, min(affordable, 24) + 1)
            own_edges = np.unique(np.quantile(own_edges, shares, weights=np.sqrt(repeats), method="inverted_cdf"))
        edges.append(own_edges)
    bins = PiecewiseLinearBins.from_edges(scaled[:: max(1, len(scaled) // 8192)], edges)
    if not bins:
        return {}
    return {"bin_columns": bins.columns, "bin_low": bins.lower_edges, "bin_slope": bins.slopes, "bin_mean": bins.means}
