"""All that a format 1 run needs to train on: that version's defaults, its encoding and its checkpoints."""

import json
import math
from dataclasses import fields, replace
from itertools import pairwise
from typing import Any

import numpy as np

from kerasmlp.predictor import directions
from kerasmlp.predictor.backend import Arrays, Backend
from kerasmlp.predictor.heads import Binary, Multiclass, Regression
from kerasmlp.predictor.network import encode
from kerasmlp.predictor.predictor import Predictor, prefixed
from kerasmlp.predictor.rows import Rows
from kerasmlp.runs import checkpoints
from kerasmlp.runs.checkpoints import Checkpoint, Progress
from kerasmlp.runs.migration.dataset import OldDataset, old_features
from kerasmlp.runs.migration.model import assemble, named, number_positions, unfolded
from kerasmlp.settings.config import Config
from kerasmlp.settings.hyperparameters import Hyperparameters, Recipe

HEADS = {head.task: head for head in (Regression, Binary, Multiclass)}
ZERO = ("dropout", "weight_decay", "label_smoothing", "averaging", "patience", "warp", "input_noise", "adversarial")


def resolve(config: Config, dataset: OldDataset) -> tuple[Config, Recipe, Predictor]:
    """The settings filled in, their recipe, and the model before its first step."""
    schema, train = dataset.schema, dataset.train
    head = HEADS[schema.task].fit(schema, train.read_targets(), train.read_weights(), linear=True)
    assert head
    defaults: dict[str, Any] = dict.fromkeys(ZERO, 0) | {"hidden": (), "validation_split": 0.1, "task": schema.task}
    defaults |= _defaults(config, train, head.width)
    defaults |= {} if dataset.validation else {"patience": 0}
    defaults |= {} if dataset.validation and schema.classes else {"label_smoothing": 0}
    config = replace(config, **{k: v for k, v in defaults.items() if getattr(config, k) in (None, "auto")})
    recipe = recipe_of(config, schema.source == "pictures")
    network, encoding = recipe.networks[0], _fit_encoding(train, config.model == "linear")
    model = assemble(schema, head, encoding, network.activation, {})

    def features(rows: Rows) -> np.ndarray:
        backend = Backend(model.members[0].constants)
        return np.ascontiguousarray(encode(backend, model.kinds, model.prepare(rows)).features[0])

    width, random, arrays = features(train[:1]).shape[1], np.random.default_rng([config.seed, 2]), []
    for number, shape in enumerate(pairwise([width, *network.hidden, head.width])):
        limit = math.sqrt(3 * network.initial_variance / shape[0]) * (number < len(network.hidden))
        arrays += [random.uniform(-limit, limit, shape).astype(np.float32), np.zeros(shape[1], np.float32)]
    first = assemble(schema, head, encoding, network.activation, named(arrays))
    if not network.hidden and schema.source != "pictures" and width <= 2048:
        chunks = train.sample(2 * 10**11 // width**2).chunks(4096)
        first.members[0].constants.update(directions.whitening(map(features, chunks)))
    return config, recipe, first


def recipe_of(config: Config, pictures: bool) -> Recipe:
    names = {field.name for field in fields(Hyperparameters)} & Config.specs().keys()
    network = Hyperparameters(
        config.model,
        initial_variance=1 / 3 if pictures else 2.0,
        adam_beta_2=0.999 if pictures and config.optimizer == "adam" else 0.95,
        muon_first=pictures or len(config.hidden or ()) == 1,
        **{name: value for name in names if (value := getattr(config, name)) is not None},
    )
    return Recipe((network,), config.seed)


def _defaults(config: Config, train: Rows, outputs: int) -> dict[str, Any]:
    rows, pictures, linear = len(train), train.schema.source == "pictures", config.model == "linear"
    optimizer = config.optimizer or ("adam" if linear else "muon")

    def batch_for(steps: int, least: int, most: int) -> int:
        return config.batch_size or min(most, max(least, 2 ** round(math.log2(max(1, rows / steps)))))

    def epochs_for(steps: int, least: int, most: int) -> int:
        return config.epochs or min(most, max(least, round(steps / math.ceil(rows / batch))))

    values: dict[str, Any] = {"schedule": "linear"}
    if linear and pictures:
        batch, rate = batch_for(32, 16, 128), 0.1 if optimizer == "sgd" else 0.001
        values |= {"schedule": "constant", "epochs": epochs_for(2000, 5, 50)}
    elif linear:
        batch, rate = config.batch_size or min(rows, 4096), 0.3
        values |= {"schedule": "cosine", "epochs": epochs_for(1500, 10, 300)}
    elif pictures:
        batch = batch_for(32, 32, 1024 if optimizer == "muon" else 128)
        rate = {"muon": round(0.17 * math.sqrt(min(1, batch / 1024)), 3), "adam": 0.002, "sgd": 0.1}[optimizer]
        values |= {"hidden": (256, 128), "activation": "relu", "label_smoothing": 0.1, "epochs": epochs_for(260, 5, 40)}
    else:
        batch = batch_for(16, 16, 256 if rows < 200_000 else 1024)
        rate = {"muon": 0.06, "adam": 0.003, "sgd": 0.03}[optimizer]
        values |= dict.fromkeys(("epochs", "patience"), epochs_for(2000, 8, epochs_for(400, 64, 200)))
        values |= {"hidden": (256 if outputs >= 10 else 128,) * 3, "activation": "silu", "effort": "low"}
        values |= {"dropout": 0.2 if train.schema.classes else 0.1, "label_smoothing": 0.03, "averaging": 0.1}
    return values | {"optimizer": optimizer, "learning_rate": rate, "batch_size": batch}


def _fit_encoding(train: Rows, linear: bool) -> Arrays:
    """Only a finished run stored its encoding."""
    schema = train.schema
    sample = np.concatenate(list(old_features(train.sample(max(256, 4_000_000 // math.prod(schema.input_shape))))))
    if schema.source == "pictures":
        scale = 1 / max(1, int(sample.max()))
        return {"scale": np.array(scale), "offset": np.array(-float(sample.mean()) * scale)}
    positions = number_positions(schema)
    figures = [(np.fmin.reduce(p), np.fmax.reduce(p), np.isnan(p).any(axis=0)) for p in old_features(train)]
    lows, highs, missing = np.array(figures, np.float64).swapaxes(0, 1)[..., positions]
    low, high, numbers = np.fmin.reduce(lows), np.fmax.reduce(highs), sample[:, positions].astype(np.float64)
    numbers = np.where(np.isnan(numbers).all(axis=0), np.nan_to_num(low), numbers)
    fill = np.nanmedian(numbers, axis=0)
    numbers = np.where(np.isnan(numbers), fill, numbers)
    centre = numbers.mean(axis=0) if linear else fill
    spread = numbers.std(axis=0) if linear else np.subtract(*np.quantile(numbers, [0.75, 0.25], axis=0))
    spread = np.where(high > low, np.where(spread > 1e-9 * (high - low), spread, (high - low) / 2), np.inf)
    encoding = {"fill": fill, "centre": centre, "scale": 1 / spread, "flagged": np.flatnonzero(missing.any(axis=0))}
    if linear:
        return encoding
    cycles = [
        (index, 1 / days)
        for index, position in enumerate(positions)
        if schema.columns and schema.columns[position].kind == "date"
        for days in (1.0, 7.0, 365.25)
        if np.ptp(numbers[:, index]) > 1.5 * days and np.ptp(numbers[:, index] % days) > days / 20
    ]
    columns, rates = np.array(cycles).reshape(-1, 2).T
    return encoding | {"cycle_columns": columns.astype(int), "cycle_rates": rates} | _bins((numbers - centre) / spread)


def _bins(scaled: np.ndarray) -> Arrays:
    affordable, bins = min(768 // max(1, scaled.shape[1]), len(scaled) // 32), []
    for index, values in enumerate(scaled.T if affordable >= 4 else []):
        edges, repeats = np.unique(values.astype(np.float32), return_counts=True)
        if len(edges) > min(affordable, 128):
            shares = np.linspace(0, 1, min(affordable, 24) + 1)
            edges = np.unique(np.quantile(edges, shares, weights=np.sqrt(repeats), method="inverted_cdf"))
        if len(edges) > 2:
            some = values[:: max(1, len(values) // 8192), None]
            means = np.clip((some - edges[:-1]) / np.diff(edges), 0, 1).mean(axis=0)
            bins += [(index, *each) for each in zip(edges[:-1], edges[1:], means, strict=True)]
    columns, low, high, mean = np.array(bins).reshape(-1, 4).T
    return {"bin_columns": columns.astype(int), "bin_low": low, "bin_slope": 0.5 / (high - low), "bin_mean": 0.5 * mean}


def read_checkpoint(arrays: Arrays, recipe: Recipe, first: Predictor | None) -> Checkpoint:
    """Read a checkpoint of either format. Format 1 lists its arrays with no names."""
    if "arr_0" not in arrays or first is None:
        return checkpoints.from_arrays(arrays)
    header, *values = arrays.values()
    record, (network,), (member,) = json.loads(header.tobytes()), recipe.networks, first.members
    names = [*prefixed("weights", member.weights), *prefixed("average", member.weights if network.averaging else {})]
    names.append("step")
    for name in member.weights:
        is_hidden_kernel = name.startswith("hidden_") and name.endswith("/kernel")
        muon = network.optimizer == "muon" and is_hidden_kernel and (network.muon_first or name != "hidden_1/kernel")
        names += [f"momentum/{name}", *([] if muon or network.optimizer == "sgd" else [f"velocity/{name}"])]
    state = dict(zip(names, values[: record["variables"]], strict=True)) | {"sums": np.zeros(3, np.float32)}
    best = unfolded(named(values[record["variables"] :]), first.head)
    if "whitening/matrix" in member.constants:
        # The best weights were stored for plain features, and today they stay in the coordinates of training.
        matrix, mean = (member.constants[f"whitening/{part}"].astype(np.float64) for part in ("matrix", "mean"))
        squares, kernel = np.square(matrix).sum(axis=1, keepdims=True), best["output/kernel"]
        best["output/kernel"] = (matrix @ kernel / np.where(squares > 0, squares, 1)).astype(np.float32)
        best["output/bias"] = (best["output/bias"] + mean @ kernel).astype(np.float32)
    progress, epochs = Progress(record["history"], state, record["best_epoch"], best), len(record["history"])
    return Checkpoint({f"{network.name}_1": progress}, epochs, epochs)
