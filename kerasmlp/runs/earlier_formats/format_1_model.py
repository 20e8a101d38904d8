"""A format 1 network as a `Predictor`. Today's transforms compute the old encoder's features, given its constants."""

import json
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.predictor.encoders import CategoryEncoder, FeatureEncoder, NumberEncoder, PixelEncoder, Transform
from kerasmlp.predictor.encoders.base import positions_of
from kerasmlp.predictor.encoders.bins import PiecewiseLinearBins
from kerasmlp.predictor.encoders.categories import CategoryTransform, OneHot
from kerasmlp.predictor.encoders.number_transform import CalendarCycles, Imputer, NumberTransform, Scaler
from kerasmlp.predictor.encoders.numbers import MAX_FLOAT32, MAX_SCALED
from kerasmlp.predictor.encoders.pixels import PixelScaling
from kerasmlp.predictor.heads import Binary, Head, Multiclass, Regression
from kerasmlp.predictor.member import DenseNetwork, Member, layer_names
from kerasmlp.predictor.ops import Arrays
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.schema import Schema

HEADS: dict[str, type[Head]] = {"regression": Regression, "binary": Binary, "multiclass": Multiclass}


def number_positions(schema: Schema) -> np.ndarray:
    return np.setdiff1d(np.arange(math.prod(schema.input_shape)), positions_of(schema, "category"))


def named(arrays: Sequence[np.ndarray]) -> Arrays:
    """Format 1 lists a kernel and a bias for each layer."""
    names = (f"{layer}/{part}" for layer in layer_names(len(arrays) // 2 - 1) for part in ("kernel", "bias"))
    return dict(zip(names, arrays, strict=True))


def without_head(weights: Arrays, head: Head) -> Arrays:
    """Take the temperature, or the target's units, back out of the output layer."""
    kernel, bias = (weights[f"output/{part}"].astype(np.float64) for part in ("kernel", "bias"))
    output = {"kernel": kernel / head.scale, "bias": (bias - head.offset) / head.scale}
    return weights | {f"output/{part}": values.astype(np.float32) for part, values in output.items()}


def assemble(schema: Schema, head: Head, encoding: Arrays, activation: str, weights: Arrays) -> Predictor:
    """`encoding` holds the constants of the pixels or of the numbers."""
    encoding = {
        name: array.astype(np.int32 if array.dtype.kind == "i" else np.float32)
        for name, array in encoding.items()
        if array.size
    }
    network = DenseNetwork.from_weights(weights, activation)
    has_hidden_layers = len(network.layers) > 1
    pairs: list[tuple[FeatureEncoder, Transform]] = []
    if schema.source == "pictures":
        scale, offset = encoding["scale"], encoding["offset"]
        pairs.append((PixelEncoder(np.arange(0), scale, offset), PixelScaling(scale, offset)))
    elif len(number_positions(schema)):
        pairs.append((_number_encoder(schema, encoding), _number_transform(encoding, has_hidden_layers)))
    if levels := [column.levels for column in schema.columns if column.kind == "category"]:
        features = [(column, code + 1) for column, texts in enumerate(levels) for code in range(len(texts))]
        one_hot = OneHot(*np.array(features, np.int32).T.copy())
        pairs.append((CategoryEncoder(positions_of(schema, "category")), CategoryTransform(one_hot)))
    encoders, transforms = zip(*pairs, strict=True)
    return Predictor(schema, encoders, head, (Member("mlp" if has_hidden_layers else "linear", transforms, network),))


def _number_encoder(schema: Schema, encoding: Arrays) -> NumberEncoder:
    positions = number_positions(schema)
    count = len(positions)
    low, high = np.full(count, -MAX_FLOAT32), np.full(count, MAX_FLOAT32)
    if schema.columns:
        low, high = np.array([(schema.columns[at].low, schema.columns[at].high) for at in positions]).T
    with np.errstate(divide="ignore"):
        spread = 1 / encoding["scale"].astype(np.float64)
    return NumberEncoder(
        positions,
        origin=np.zeros(count),
        median=encoding["fill"],
        spread=spread,
        low=low,
        high=high,
        reach=np.full(count, MAX_FLOAT32),
        has_missing=np.isin(np.arange(count), encoding.get("flagged", [])),
        has_between=np.ones(count, bool),
    )


def _number_transform(encoding: Arrays, is_squashed: bool) -> NumberTransform:
    ones = np.ones_like(encoding["fill"])
    bins = cycles = None
    if "bin_columns" in encoding:
        bins = PiecewiseLinearBins(*(encoding[f"bin_{part}"] for part in ("columns", "low", "slope", "mean")))
    if "cycle_columns" in encoding:
        cycles = CalendarCycles(encoding["cycle_columns"], encoding["cycle_rates"])
    imputer = Imputer(encoding["fill"], MAX_FLOAT32 * ones)
    scaler = Scaler(encoding["centre"], encoding["scale"], -MAX_SCALED * ones, MAX_SCALED * ones)
    return NumberTransform(imputer, scaler, is_squashed, encoding.get("flagged"), bins, cycles)


def read_keras(path: Path, schema: Schema, head: Head) -> Predictor:
    """Read the weights and the encoder's constants out of `model.keras`, without importing TensorFlow."""
    import h5py

    with zipfile.ZipFile(path) as archive:
        network, group = json.loads(archive.read("config.json"))["config"], "layers"
        if schema.columns:
            network, group = network["layers"][-1]["config"], "layers/sequential/layers"
        dense = [layer["config"] for layer in network["layers"] if layer["class_name"] == "Dense"]
        archive.read("model.weights.h5")  # Only reading to the end checks the checksum.
        with archive.open("model.weights.h5") as file, h5py.File(file) as stored:
            names = ["dense", *(f"dense_{number}" for number in range(1, len(dense)))]
            weights = named([stored[f"{group}/{name}/vars/{part}"][()] for name in names for part in (0, 1)])
    encoder = next(layer["config"] for layer in network["layers"] if layer["config"]["name"] == "encoder")
    if schema.source == "pictures":
        encoding = {name: np.array(encoder[name], float) for name in ("scale", "offset")}
    else:
        encoding = _read_encoder(encoder["layers"], len(number_positions(schema)))
    return assemble(schema, head, encoding, dense[0]["activation"], without_head(weights, head))


def _read_encoder(layers: list[dict[str, Any]], numbers: int) -> Arrays:
    """The constants are arguments of the graph's operations. Follow each group of features back to the input."""
    by_name = {layer["config"]["name"]: layer for layer in layers}
    encoding: Arrays = {}
    for tensor in layers[-1]["inbound_nodes"][0]["args"][0]:
        operations, constants, taken = [], list[np.ndarray](), np.arange(numbers)
        while (layer := by_name[tensor["config"]["keras_history"][0]])["inbound_nodes"]:
            tensor, *others = layer["inbound_nodes"][0]["args"]
            arrays = [other["config"] for other in others if isinstance(other, dict) and "value" in other["config"]]
            operations.append(layer["class_name"])
            if layer["class_name"] != "Take":
                constants[:0] = [np.array(array["value"], float) for array in arrays]
            elif by_name[tensor["config"]["keras_history"][0]]["inbound_nodes"]:
                taken = np.array(arrays[0]["value"])
        if "Equal" in operations:
            continue  # The schema has the levels.
        if not constants:
            encoding["flagged"] = taken
        elif operations[0] in ("Sin", "Cos"):
            encoding |= {"cycle_columns": taken, "cycle_rates": constants[-1]}
        else:
            names = ("fill", "centre", "scale", "bin_low", "bin_slope", "bin_mean")
            encoding |= dict(zip(names, constants, strict=False)) | ({"bin_columns": taken} if constants[3:] else {})
    return encoding
