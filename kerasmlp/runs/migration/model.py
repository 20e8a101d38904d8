"""A format 1 network as a `Predictor`. Today's columns compute the old encoder's features, given its constants."""

import json
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.predictor.backend import Arrays
from kerasmlp.predictor.encoders import Categories, FeatureEncoder, Numbers, Pixels
from kerasmlp.predictor.encoders.base import positions_of
from kerasmlp.predictor.encoders.numbers import LARGEST
from kerasmlp.predictor.heads import Head
from kerasmlp.predictor.network import Member, layer_names
from kerasmlp.predictor.predictor import Predictor, prefixed
from kerasmlp.predictor.schema import Schema

FARTHEST = 1e9


def number_positions(schema: Schema) -> np.ndarray:
    return np.setdiff1d(np.arange(math.prod(schema.input_shape)), positions_of(schema, "category"))


def named(arrays: Sequence[np.ndarray]) -> Arrays:
    """Format 1 lists a kernel and a bias for each layer."""
    names = (f"{layer}/{part}" for layer in layer_names(len(arrays) // 2 - 1) for part in ("kernel", "bias"))
    return dict(zip(names, arrays, strict=True))


def unfolded(weights: Arrays, head: Head) -> Arrays:
    """Take the temperature, or the target's units, back out of the output layer."""
    kernel, bias = (weights[f"output/{part}"].astype(np.float64) for part in ("kernel", "bias"))
    output = {"kernel": kernel / head.scale, "bias": (bias - head.offset) / head.scale}
    return weights | {f"output/{part}": values.astype(np.float32) for part, values in output.items()}


def assemble(schema: Schema, head: Head, encoding: Arrays, activation: str, weights: Arrays) -> Predictor:
    """`encoding` holds the constants of the pixels or of the numbers, under today's names."""
    encoding = {k: v.astype(np.int32 if v.dtype.kind == "i" else np.float32) for k, v in encoding.items() if v.size}
    kinds: list[FeatureEncoder] = []
    constants: Arrays = {}
    name = "mlp" if len(weights) > 2 else "linear"
    if schema.source == "pictures":
        kinds.append(Pixels(np.arange(0), **encoding))
        constants |= prefixed("pixels", encoding)
    elif len(positions := number_positions(schema)):
        ones = np.ones(len(positions), np.float32)
        ranges = [
            (schema.columns[p].low, schema.columns[p].high) if schema.columns else (-LARGEST, LARGEST)
            for p in positions
        ]
        low, high = np.array(ranges).T
        with np.errstate(divide="ignore"):
            spread = 1 / encoding["scale"].astype(np.float64)
        has_missing = np.isin(np.arange(len(ones)), encoding.get("flagged", []))
        origin, reach = np.zeros(len(ones)), np.full(len(ones), LARGEST)
        kinds.append(Numbers(positions, origin, encoding["fill"], spread, low, high, reach, has_missing, ones > 0))
        encoding |= {"reach": LARGEST * ones, "least": -FARTHEST * ones, "most": FARTHEST * ones}
        constants |= prefixed("numbers", encoding | ({"squash": np.array(1 / 9, np.float32)} if name == "mlp" else {}))
    if levels := [column.levels for column in schema.columns if column.kind == "category"]:
        kinds.append(Categories(positions_of(schema, "category")))
        pairs = [(index, code + 1) for index, each in enumerate(levels) for code in range(len(each))]
        columns, codes = np.array(pairs, np.int32).T
        constants |= {"categories/level_columns": columns, "categories/level_codes": codes}
    return Predictor(schema, tuple(kinds), head, (Member(name, activation, weights, constants),))


def read_keras(path: Path, schema: Schema, head: Head) -> Predictor:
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
    return assemble(schema, head, encoding, dense[0]["activation"], unfolded(weights, head))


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
