"""model.npz: a `Predictor` as plain arrays and one JSON record, with no pickle.

| Key | Holds |
|---|---|
| record | The schema, the head, and each member's preset, activation, fold and share |
| conformal | The conformal scores |
| naive/... | Under --time, the latest values of each series |
| Numbers/median, and so on | An encoder's arrays |
| N/weights/..., N/constants/... | What member N learned, and what was fitted on its rows beforehand |

A user's own network and a backbone are Keras files beside it, which the record mentions.
"""

from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.predictor import heads
from kerasmlp.predictor.encoders import (
    CategoryEncoder,
    FeatureEncoder,
    NumberEncoder,
    PixelEncoder,
    SparseEncoder,
    TextEncoder,
    Transform,
)
from kerasmlp.predictor.encoders.bins import PiecewiseLinearBins
from kerasmlp.predictor.encoders.categories import CategoryTransform, LargeCategories, OneHot
from kerasmlp.predictor.encoders.number_transform import (
    SQUASH_LIMIT,
    CalendarCycles,
    Growth,
    Imputer,
    LinearTrend,
    NumberTransform,
    PeriodicEmbedding,
    Scaler,
)
from kerasmlp.predictor.encoders.pixels import PixelScaling
from kerasmlp.predictor.encoders.sparse import SparseTransform
from kerasmlp.predictor.encoders.target_encoding import TargetEncoding
from kerasmlp.predictor.encoders.text import BagOfTerms, TextTransform
from kerasmlp.predictor.keras_part import Backbone, CustomObjects, KerasNetwork, KerasPart
from kerasmlp.predictor.member import DenseNetwork, ErrorModel, Member
from kerasmlp.predictor.naive import NaiveForecaster
from kerasmlp.predictor.ops import Arrays
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.runs.definition_file import schema_from, schema_record
from kerasmlp.runs.records import Keys, as_array, from_array, prefixed, same_names, to_fields, to_record, under

HEAD_TYPES: dict[str, type[heads.Head]] = {
    "Regression": heads.Regression,
    "PositiveRegression": heads.PositiveRegression,
    "Poisson": heads.Poisson,
    "Tweedie": heads.Tweedie,
    "Binary": heads.Binary,
    "Multiclass": heads.Multiclass,
}
HEAD_KEYS = {"trivial": "baseline", "scale": "scale", "offset": "offset"}
NAIVE_KEYS = same_names("columns", "series", "times", "values")
MEMBER_KEYS = {"name": "preset", "fold": "fold", "share": "share"}
OWN_NETWORK_KEYS = {"widths": "widths", "parameters": "parameters", "layers": "layer_rows"}
NETWORK_FILE = "network.keras"
BACKBONE_FILE = "backbone.keras"
NUMBER_KEYS = same_names(
    "positions", "origin", "median", "spread", "low", "high", "reach", "has_missing", "has_between"
)
SPARSE_KEYS = same_names("positions", "length", "scale", "column_scales", "filled", "means", "deviations")
# Each encoder's prefix and keys, in the order of `encoders.ENCODERS`.
ENCODER_KEYS: dict[type[FeatureEncoder], tuple[str, Keys]] = {
    PixelEncoder: ("Pixels", same_names("positions", "scale", "offset")),
    NumberEncoder: ("Numbers", NUMBER_KEYS),
    CategoryEncoder: ("Categories", same_names("positions")),
    TextEncoder: ("Texts", same_names("positions", "lengths")),
    SparseEncoder: ("Sparse", SPARSE_KEYS),
}
# The constants of each transform, or part of one. What they learn is stored under the names of `Member.weights`.
CONSTANT_KEYS: dict[type, Keys] = {
    PixelScaling: {"pixels/scale": "scale", "pixels/offset": "offset"},
    NumberTransform: {"numbers/flagged": "flagged_columns"},
    Imputer: {"numbers/fill": "fill", "numbers/reach": "reach"},
    Scaler: {
        "numbers/centre": "centre",
        "numbers/scale": "scale",
        "numbers/least": "lower_bound",
        "numbers/most": "upper_bound",
    },
    PiecewiseLinearBins: {
        "numbers/bin_columns": "columns",
        "numbers/bin_low": "lower_edges",
        "numbers/bin_slope": "slopes",
        "numbers/bin_mean": "means",
    },
    CalendarCycles: {"numbers/cycle_columns": "columns", "numbers/cycle_rates": "turns_per_day"},
    PeriodicEmbedding: {"numbers/wave_columns": "columns"},
    LinearTrend: {"numbers/clock": "column", "numbers/trend": "slope"},
    Growth: {
        "numbers/growth_column": "column",
        "numbers/growth_rate": "rate",
        "numbers/growth_zero": "zero",
        "numbers/growth_softplus": "has_softplus",
    },
    OneHot: {"categories/level_columns": "columns", "categories/level_codes": "codes"},
    LargeCategories: {"categories/large_columns": "columns", "categories/offsets": "offsets"},
    TargetEncoding: {"categories/statistics": "statistics", "categories/crossed_statistics": "cross_fitted"},
    SparseTransform: {"sparse/scale": "scale"},
}


def model_arrays(predictor: Predictor) -> Arrays:
    arrays = {"conformal": predictor.conformal_scores}
    if predictor.naive_forecaster:
        arrays |= prefixed("naive", to_record(predictor.naive_forecaster, NAIVE_KEYS))
    for encoder in predictor.encoders:
        prefix, keys = ENCODER_KEYS[type(encoder)]
        arrays |= prefixed(prefix, to_record(encoder, keys))
    for number, member in enumerate(predictor.members):
        arrays |= prefixed(f"{number}/weights", member.weights) | prefixed(f"{number}/constants", _constants(member))
    head_name = next(name for name, head_type in HEAD_TYPES.items() if type(predictor.head) is head_type)
    record = {
        "schema": schema_record(predictor.schema),
        "head": [head_name, to_record(predictor.head, HEAD_KEYS)],
        "members": [to_record(member, MEMBER_KEYS) | _network_record(member) for member in predictor.members],
        "has_backbone": bool(predictor.backbone),
        "interval_growth": predictor.interval_growth,
    }
    return arrays | {"record": as_array(record)}


def model_from(arrays: Arrays, folder: Path = Path(), custom_objects: CustomObjects | None = None) -> Predictor:
    """Keras files are looked for in `folder`, and loaded when they are first used."""
    record = from_array(arrays["record"])
    encoders = []
    for encoder_type, (prefix, keys) in ENCODER_KEYS.items():
        if stored := under(prefix, arrays):
            encoders.append(encoder_type(**to_fields(stored, keys)))
    members = []
    for number, stored in enumerate(record["members"]):
        weights, constants = under(f"{number}/weights", arrays), under(f"{number}/constants", arrays)
        network: DenseNetwork | KerasNetwork
        if own := stored.get("own_network"):
            part = KerasPart(folder / NETWORK_FILE, custom_objects)
            network = KerasNetwork(part, **{field: own[key] for key, field in OWN_NETWORK_KEYS.items()})
        else:
            network = DenseNetwork.from_weights(weights, stored["activation"])
        members.append(
            Member(
                transforms=tuple(_transform_from(encoder, constants | weights) for encoder in encoders),
                network=network,
                error_model=_error_model_from(constants),
                **to_fields(stored, MEMBER_KEYS),
            )
        )
    head_name, head_record = record["head"]
    head = HEAD_TYPES[head_name](**to_fields(head_record, HEAD_KEYS))
    backbone = Backbone(folder / BACKBONE_FILE) if record.get("has_backbone") else None
    schema = schema_from(record["schema"])
    naive = NaiveForecaster(**fields) if (fields := to_fields(under("naive", arrays), NAIVE_KEYS)) else None
    growth = record.get("interval_growth", 0.0)
    return Predictor(schema, tuple(encoders), head, tuple(members), arrays["conformal"], backbone, growth, naive)


def keras_parts(predictor: Predictor) -> dict[str, KerasPart]:
    """By file name, the parts of the model that are not in model.npz."""
    parts: dict[str, KerasPart] = {BACKBONE_FILE: predictor.backbone} if predictor.backbone else {}
    network = predictor.members[0].network
    if isinstance(network, KerasNetwork):
        parts[NETWORK_FILE] = network.part
    return parts


def _network_record(member: Member) -> dict[str, Any]:
    if isinstance(member.network, KerasNetwork):
        return {"own_network": to_record(member.network, OWN_NETWORK_KEYS)}
    return {"activation": member.network.activation}


def _constants(member: Member) -> Arrays:
    constants: Arrays = {}
    parts: list[Any] = []
    for transform in member.transforms:
        if isinstance(transform, NumberTransform):
            parts += [transform, transform.imputer, transform.scaler]
            parts += [transform.bins, transform.cycles, transform.periodic, transform.trend, transform.growth]
            if transform.is_squashed:
                constants["numbers/squash"] = np.array(SQUASH_LIMIT**-2, np.float32)
        elif isinstance(transform, CategoryTransform):
            parts += [transform.one_hot, transform.large, transform.large and transform.large.target_encoding]
        elif isinstance(transform, TextTransform):
            constants |= {f"{column.name}/worth": column.term_weights for column in transform.columns}
        else:
            parts.append(transform)
    for part in filter(None, parts):
        record = to_record(part, CONSTANT_KEYS[type(part)])
        constants |= {key: array for key, array in record.items() if array is not None}
    if error := member.error_model:
        constants["error/slopes"] = error.slopes
        constants["error/figures"] = np.array([error.intercept, error.min_log, error.max_log])
    return constants


def _transform_from(encoder: FeatureEncoder, arrays: Arrays) -> Transform:
    def part(part_type: type, **other_fields: Any) -> Any:
        """The part of that type, or None if the member has none."""
        fields = to_fields(arrays, CONSTANT_KEYS[part_type])
        return part_type(**fields, **other_fields) if fields else None

    if isinstance(encoder, NumberEncoder):
        frequencies, phases = arrays.get("numbers/frequencies"), arrays.get("numbers/phases")
        return NumberTransform(
            imputer=part(Imputer),
            scaler=part(Scaler),
            is_squashed="numbers/squash" in arrays,
            bins=part(PiecewiseLinearBins),
            cycles=part(CalendarCycles),
            periodic=part(PeriodicEmbedding, frequencies=frequencies, phases=phases),
            trend=part(LinearTrend),
            growth=part(Growth),
            **to_fields(arrays, CONSTANT_KEYS[NumberTransform]),
        )
    if isinstance(encoder, CategoryEncoder):
        embeddings = arrays.get("categories/embeddings")
        large = part(LargeCategories, target_encoding=part(TargetEncoding), embeddings=embeddings)
        return CategoryTransform(part(OneHot), large)
    if isinstance(encoder, TextEncoder):
        indices = range(len(encoder.positions))
        return TextTransform.of(
            [BagOfTerms(i, arrays[f"terms_{i}/worth"], arrays[f"terms_{i}/table"]) for i in indices]
        )
    if isinstance(encoder, SparseEncoder):
        return part(SparseTransform, embeddings=arrays["sparse/table"])
    return part(PixelScaling)


def _error_model_from(constants: Arrays) -> ErrorModel | None:
    if "error/slopes" not in constants:
        return None
    return ErrorModel(constants["error/slopes"], *constants["error/figures"].tolist())
