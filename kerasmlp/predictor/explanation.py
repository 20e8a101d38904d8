"""Each column's effect on each row's prediction: its Shapley value against one typical row.

A Shapley value averages over *coalitions*: mixtures that take some columns from the row and the rest from the typical
one. The first layer's sums are a sum over the columns, so a coalition needs no new encoding, and costs only the later
layers.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from kerasmlp.errors import UserError, listing
from kerasmlp.hardware import available_cores, single_threaded_blas
from kerasmlp.predictor.encoders import NumberEncoder
from kerasmlp.predictor.member import Member, encode
from kerasmlp.predictor.ops import NUMPY, Arrays
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows

# In multiply-adds: the budget for one row, and the time that one unit's activation takes.
WORK_PER_ROW = 14 * 10**7
WORK_PER_UNIT = 50
MAX_COALITIONS = 1024
MAX_COLUMNS = 2000
MAX_THREADS = 4
VALUES_PER_CHUNK = 2**22
VALUES_IN_CACHE = 2**17


class Explanation(NamedTuple):
    """A row's `effects`, one for each of `columns`, add up to its prediction less its `baseline`."""

    effects: np.ndarray
    baseline: np.ndarray
    columns: list[str]


def explain(predictor: Predictor, rows: Rows) -> Explanation:
    """Effects are in the target's units, or in the log-odds of the positive class, or of the predicted one of many."""
    members, columns = predictor.members, predictor.schema.width
    typical = predictor.prepare(_typical_row(predictor))
    work = sum(WORK_PER_UNIT * sum(each.widths[1:]) + np.dot(each.widths[1:-1], each.widths[2:]) for each in members)
    coalitions, coefficients = _coalitions(columns, min(MAX_COALITIONS, int(WORK_PER_ROW // work)))
    values_per_row = max(columns * max(member.widths[1] for member in members), len(coalitions) * len(members))
    effects, baselines = [], []
    for chunk in rows.chunks(max(1, min(VALUES_PER_CHUNK // values_per_row, predictor.rows_per_chunk))):
        inputs = predictor.prepare(chunk)
        readout = _readout(predictor.raw_outputs(inputs).argmax(axis=1), predictor.head.width)
        # The products are too small for BLAS's threads, which stall on a busy machine. Members run side by side.
        with single_threaded_blas(), ThreadPoolExecutor(min(available_cores(), MAX_THREADS)) as pool:
            of_member = partial(_coalition_outputs, predictor, typical, inputs, coalitions, readout)
            raws, differences = zip(*pool.map(of_member, members), strict=True)
        outputs = predictor.head.link(np.average(raws, axis=0, weights=[member.share for member in members]))
        # A column that equals the typical row's has an effect of exactly 0, not one of rounding errors.
        effects.append(np.where(np.any(differences, axis=0), (outputs - outputs[:, :1]) @ coefficients, 0))
        baselines.append(outputs[:, 0])
    return Explanation(np.vstack(effects), np.hstack(baselines), list(map(predictor.column_name, range(columns))))


def describe_baseline(predictor: Predictor) -> str:
    """A sentence on what the effects are measured in, and from what."""
    classes, width = predictor.schema.classes, predictor.head.width
    ((_, _, outputs),) = predictor.outputs(_typical_row(predictor))
    units = f"the log-odds of {classes[1]!r}" if len(classes) == 2 else "the target's units"
    baseline = f"{outputs[0, 0]:.7g}"
    if width > 1:
        units = "the predicted class's mean log-odds against the others"
        odds = (outputs[0] * width - outputs.sum()) / (width - 1)
        baseline = listing([f"{value:.7g} for {name!r}" for name, value in zip(classes, odds, strict=True)])
    categories = [column for column in predictor.schema.columns if column.kind == "category"]
    levels = "commonest" if all(column.commonest in column.levels for column in categories) else "missing"
    return (
        f"Effects are in {units}, and add up to the difference from a baseline of {baseline}. That is the answer for "
        f"a row of training's medians and {levels} levels, with any free text empty."
    )


def _typical_row(predictor: Predictor) -> Rows:
    schema = predictor.schema
    if schema.source not in ("table", "array") or schema.width > MAX_COLUMNS:
        taken = {"pictures": "pictures", "sparse": "a sparse matrix"}.get(schema.source, f"{schema.width:,} columns")
        raise UserError(f"--explain is for tables and arrays of up to {MAX_COLUMNS:,} columns, not for {taken}.")
    if not predictor.is_dense:
        raise UserError(
            "--explain is for the built-in networks. For your own model, the report has each column's importance."
        )
    values = np.zeros((1, schema.width))
    for encoder in predictor.encoders:
        if isinstance(encoder, NumberEncoder):
            values[0, encoder.positions] = encoder.origin + encoder.median
    texts = {position: [column.commonest] for position, column in enumerate(schema.columns) if column.levels}
    return Rows.whole(schema, values, texts=texts)


def _readout(predicted: np.ndarray, width: int) -> np.ndarray:
    """(rows, width, 1): what turns a row's logits into the predicted one less the mean of the others."""
    return np.where(predicted[:, None] == np.arange(width), 1, -1 / max(1, width - 1)).astype(np.float32)[..., None]


@lru_cache(maxsize=1)
def _coalitions(columns: int, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Two arrays of shape (coalitions, columns).

    The first is 1 where a coalition takes a column from the row; its first coalition takes none. The second holds the
    coefficients that turn the coalitions' outputs into the columns' effects.
    """
    if 2**columns <= max(max_count, 2 * columns + 2):
        # All coalitions are affordable, so this is Shapley's formula itself.
        is_taken = np.arange(2**columns)[:, None] >> np.arange(columns) & 1
        weights = np.array([1 / (columns * math.comb(columns - 1, others)) for others in range(columns)])
        others_taken = is_taken.sum(axis=1, keepdims=True) - is_taken
        return is_taken.astype(np.float32), (2 * is_taken - 1) * weights[others_taken]
    # Columns join one by one in seeded orders, each also reversed. That is exact where they interact only in pairs.
    random = np.random.default_rng(0)
    ranks = np.array([random.permutation(columns) for _ in range(max(1, max_count // (2 * columns + 2)))])
    ranks = np.vstack([ranks, columns - 1 - ranks])[:, None]
    sizes = np.arange(columns + 1)[:, None]
    coefficients = ((sizes == ranks + 1) * 1.0 - (sizes == ranks)) / len(ranks)
    return (sizes > ranks).reshape(-1, columns).astype(np.float32), coefficients.reshape(-1, columns)


def _coalition_outputs(
    predictor: Predictor, typical: Arrays, inputs: Arrays, coalitions: np.ndarray, readout: np.ndarray, member: Member
) -> tuple[np.ndarray, np.ndarray]:
    """The member's raw outputs, (rows, coalitions), and where the rows differ from the typical one, (rows, columns)."""
    first_layer, *later_layers = member.dense_network.layers
    with np.errstate(over="ignore", invalid="ignore"):
        usual, actual = encode(NUMPY, member.transforms, typical), encode(NUMPY, member.transforms, inputs)
    schema, rows = predictor.schema, len(readout)

    # What each column adds to the first layer's sums, beyond what the typical row's does.
    added = np.zeros((rows, schema.width, len(first_layer.bias)), np.float32)
    pairs = zip(predictor.encoders, member.transforms, strict=True)
    owners = np.hstack([block.columns for encoder, transform in pairs for block in encoder.feature_blocks(transform)])
    change = actual.features[0] - usual.features[0]
    for column in np.unique(owners):
        added[:, column] += change[:, owners == column] @ first_layer.kernel[owners == column]
    # Each text column has one bag and one feature, and those features come last.
    for column, bag, usual_bag in zip(owners[len(owners) - len(actual.bags) :], actual.bags, usual.bags, strict=True):
        added[:, column] += bag - usual_bag

    usual_sums = (usual.features[0] @ first_layer.kernel + first_layer.bias + sum(usual.bags))[0]
    outputs = np.empty((rows, len(coalitions)), np.float32)
    step = max(1, VALUES_IN_CACHE // (len(coalitions) * max(member.widths[1:])))
    for start in range(0, rows, step):
        some = slice(start, start + step)
        values = (coalitions @ added[some]).reshape(-1, len(usual_sums)) + usual_sums
        for layer in later_layers:
            values = NUMPY.dense("", NUMPY.activate(member.dense_network.activation, values), layer.kernel, layer.bias)
        outputs[some] = (values.reshape(-1, len(coalitions), values.shape[1]) @ readout[some])[..., 0]
    differs = np.asarray(added.any(axis=2))
    if not actual.trends:
        return outputs, differs
    # A coalition has the row's trends if it takes the row's time, and else the typical row's.
    time_column = [column.name for column in schema.columns].index(schema.time or "")
    at_own_time, at_typical_time = actual.with_trends(outputs), usual.with_trends(outputs)
    differs[:, time_column] |= (at_own_time != at_typical_time).any(axis=1)
    outputs[:] = np.where(coalitions[:, time_column], at_own_time, at_typical_time)
    return outputs, differs
