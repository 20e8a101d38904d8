"""Each column's effect on each row's prediction: its Shapley value against one typical row.

The first layer's sums are a sum over the columns. So a mix of a row with the typical one needs no new encoding, and
costs only the later layers.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from kerasmlp.errors import UserError, listing
from kerasmlp.predictor.backend import Arrays, Backend
from kerasmlp.predictor.encoders import Numbers
from kerasmlp.predictor.network import Member, encode
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows

# In multiply-adds: one row's budget, and the time of one unit's activation.
WORK_PER_ROW, WORK_PER_UNIT = 14 * 10**7, 50
MAX_MIXES, MAX_COLUMNS, MAX_THREADS = 1024, 2000, 4
VALUES_PER_CHUNK, VALUES_IN_CACHE = 2**22, 2**17


class Explanation(NamedTuple):
    """A row's `effects`, one for each of `columns`, add up to its prediction less its `baseline`."""

    effects: np.ndarray
    baseline: np.ndarray
    columns: list[str]


def explain(model: Predictor, rows: Rows) -> Explanation:
    """Effects are in the target's units, or in the log-odds of the positive class, or of the predicted one of many."""
    from threadpoolctl import threadpool_limits

    typical, count = _typical(model), math.prod(model.schema.input_shape)
    work = sum(WORK_PER_UNIT * sum(m.widths[1:]) + np.dot(m.widths[1:-1], m.widths[2:]) for m in model.members)
    masks, factors = _mixes(count, min(MAX_MIXES, int(WORK_PER_ROW // work)))
    size = VALUES_PER_CHUNK // max(count * max(m.widths[1] for m in model.members), len(masks) * len(model.members))
    effects, baselines = [], []
    for chunk in rows.chunks(max(1, min(size, model.rows_per_chunk))):
        # The typical row, the rows, and for each binary digit the columns whose position has it.
        digits = [np.arange(count) >> digit & 1 for digit in range(count.bit_length())]
        inputs = [model.prepare(_mixed(chunk, typical, mask)) for mask in (np.zeros(count), np.ones(count), *digits)]
        readout = _readout(model.raw(inputs[1]).argmax(axis=1), model.head.width)
        moved = np.zeros((len(chunk), count), bool)
        # The products are too small for BLAS's threads, which stall on a busy machine. Members run side by side.
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as pool:
            raws = list(pool.map(partial(_mixed_outputs, model, inputs, masks, readout, moved), model.members))
        outputs = model.head.link(np.average(raws, axis=0, weights=[member.share for member in model.members]))
        effects.append(np.where(moved, (outputs - outputs[:, :1]) @ factors, 0))
        baselines.append(outputs[:, 0])
    return Explanation(np.vstack(effects), np.hstack(baselines), list(map(model.column_name, range(count))))


def describe_baseline(model: Predictor) -> str:
    classes, width, ((*_, outputs),) = model.schema.classes, model.head.width, model.outputs(_typical(model))
    scale, baseline = "the target's units", f"{outputs[0, 0]:.7g}"
    if len(classes) == 2:
        scale = f"the log-odds of {classes[1]!r}"
    if width > 1:
        scale = "the predicted class's mean log-odds against the others"
        odds = (outputs[0] * width - outputs.sum()) / (width - 1)
        baseline = listing([f"{value:.7g} for {name!r}" for name, value in zip(classes, odds, strict=True)])
    # A run of format 1 does not know its commonest levels.
    known = all(column.commonest in column.levels for column in model.schema.columns if column.kind == "category")
    return (
        f"Effects are in {scale}, and add up to the difference from a baseline of {baseline}. That is the answer for "
        f"a row of training's medians and {'commonest' if known else 'missing'} levels, with any free text empty."
    )


def _typical(model: Predictor) -> Rows:
    schema, count = model.schema, math.prod(model.schema.input_shape)
    if schema.source not in ("table", "array") or count > MAX_COLUMNS:
        taken = {"pictures": "pictures", "sparse": "a sparse matrix"}.get(schema.source, f"{count:,} columns")
        raise UserError(f"--explain is for tables and arrays of up to {MAX_COLUMNS:,} columns, not for {taken}.")
    values = np.zeros((1, count))
    for kind in model.kinds:
        if isinstance(kind, Numbers):
            values[0, kind.positions] = kind.origin + kind.median
    texts = {position: [column.commonest] for position, column in enumerate(schema.columns) if column.levels}
    return Rows.whole(schema, values, texts=texts)


def _mixed(rows: Rows, typical: Rows, mask: np.ndarray) -> Rows:
    values, texts = rows.read_features().reshape(len(rows), -1).astype(np.float64), {}
    for position, usual in typical.texts.items():
        used, pointers = np.unique(values[:, position].astype(int), return_inverse=True)
        values[:, position], texts[position] = pointers + 1, [*usual, *(rows.texts[position][i] for i in used)]
    return Rows.whole(typical.schema, np.where(mask, values, typical.values), texts=texts)


def _readout(predicted: np.ndarray, width: int) -> np.ndarray:
    """For each row, the factors of the outputs: of several logits, the predicted one less the mean of the others."""
    return np.where(predicted[:, None] == np.arange(width), 1, -1 / max(1, width - 1)).astype(np.float32)[..., None]


@lru_cache(maxsize=1)
def _mixes(count: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Which columns each mix takes from the row, none in the first, and the factors that turn outputs into effects."""
    if 2**count <= max(most, 2 * count + 2):
        masks = np.arange(2**count)[:, None] >> np.arange(count) & 1
        shares = np.array([1 / (count * math.comb(count - 1, others)) for others in range(count)])
        return masks.astype(np.float32), (2 * masks - 1) * shares[masks.sum(axis=1, keepdims=True) - masks]
    # Columns join in seeded orders, each also reversed, which is exact where they interact only in pairs.
    random = np.random.default_rng(0)
    ranks = np.array([random.permutation(count) for _ in range(max(1, most // (2 * count + 2)))])
    ranks, steps = np.vstack([ranks, count - 1 - ranks])[:, None], np.arange(count + 1)[:, None]
    factors = ((steps == ranks + 1) * 1.0 - (steps == ranks)) / len(ranks)
    return (steps > ranks).reshape(-1, count).astype(np.float32), factors.reshape(-1, count)


def _mixed_outputs(
    model: Predictor, inputs: list[Arrays], masks: np.ndarray, readout: np.ndarray, moved: np.ndarray, member: Member
) -> np.ndarray:
    """The member's raw output for each row and mix. Columns that differ from the typical row's are set in `moved`."""
    backend, (first, *later) = Backend(member.arrays), member.kernels
    with np.errstate(over="ignore", invalid="ignore"):
        typical, *others = (encode(backend, model.kinds, each) for each in inputs)
    parts, trends = (np.zeros((*moved.shape, width), np.float32) for width in (member.widths[1], 1))
    for group, sums in enumerate((parts, parts, trends)):
        for usual, own, *digits in zip(typical[group], *(each[group] for each in others), strict=True):
            # An encoded value depends on one column, whose position is spelled by the digits that change it.
            owners = sum((values != usual).any(axis=0) << digit for digit, values in enumerate(digits))
            change = own - usual
            if group:
                sums[:, np.max(owners)] += change
            for column in () if group else np.unique(owners):
                sums[:, column] += change[:, owners == column] @ backend[f"{first}/kernel"][owners == column]
    moved[parts.any(axis=2) | trends.any(axis=2)] = True
    start = (backend.dense(first, typical.features[0]) + sum(typical.looked_up))[0]
    outputs = trends[..., 0] @ masks.T + sum(typical.trends)
    step = max(1, VALUES_IN_CACHE // (len(masks) * max(member.widths[1:])))
    for some in (slice(row, row + step) for row in range(0, len(parts), step)):
        values = (masks @ parts[some]).reshape(-1, len(start)) + start
        for name in later:
            values = backend.dense(name, backend.activate(member.activation, values))
        outputs[some] += (values.reshape(-1, len(masks), values.shape[1]) @ readout[some])[..., 0]
    return outputs
