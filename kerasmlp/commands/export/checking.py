"""Comparing a loaded export with the Keras model."""

from collections.abc import Iterable

import numpy as np

from kerasmlp.data.dataset import Examples
from kerasmlp.model.probabilities import probabilities
from kerasmlp.model.schema import Schema
from kerasmlp.model.scores import NAMES, format_score, headline
from kerasmlp.commands.export.interface import Runtime
from kerasmlp.commands.prediction import Run

MADE_ROWS = 64
# No level can equal this, since readers trim the space around a level.
NEW_LEVEL = " new "


def made_rows(schema: Schema) -> np.ndarray:
    """Rows that hold what real ones may lack: every level, an unseen level, and missing numbers."""
    random = np.random.default_rng(0)
    count = MADE_ROWS + max((len(column.levels) for column in schema.columns), default=0)
    if schema.source == "pictures":
        return random.integers(0, 256, (count, *schema.input_shape), np.uint8)
    rows = random.random((count, *schema.input_shape), np.float32)
    rows[random.random(rows.shape) < 0.1] = rows[0] = np.nan
    for values, column in zip(rows.T, schema.columns, strict=False):
        if column.kind == "category":
            values[:] = random.permutation(count) % (len(column.levels) + 1)
        else:
            values[:] = column.low + values * (column.high - column.low)
    return rows


def answers(run: Run, runtime: Runtime, chunks: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """What the Keras model and the export give for the same rows."""
    size = run.forward.rows_a_call
    outputs, exported = [], []
    for chunk in chunks:
        outputs.append(run.forward([chunk]))
        exported += [runtime(_raw(chunk[start : start + size], run.schema)) for start in range(0, len(chunk), size)]
    joined = np.concatenate(outputs)
    return probabilities(joined) if run.schema.classes else joined, np.concatenate(exported)


def differences(expected: np.ndarray, exported: np.ndarray, schema: Schema) -> np.ndarray:
    """Each row's largest difference: in probability, or as a share of the spread of the predictions."""
    # Predictions far from 0 are rounded coarsely in float32, however little they vary.
    scale = 1.0 if schema.classes else expected.std() + 0.01 * np.abs(expected) + np.finfo(np.float32).tiny
    return (np.abs(exported - expected) / scale).max(axis=1)


def score_change(expected: np.ndarray, exported: np.ndarray, examples: Examples, schema: Schema) -> str:
    targets, name = examples.read_targets(), headline(schema.task)
    before, after = (
        np.mean(given.argmax(axis=1) == targets) if schema.classes else np.mean((given[:, 0] - targets) ** 2) ** 0.5
        for given in (expected, exported)
    )
    change = f"{100 * (after - before):+.2f} points" if schema.classes else f"{after - before:+.3g}"
    return (
        f"Test {NAMES[name]}: {format_score(name, after)} with int8 weights, {format_score(name, before)} with float32 "
        f"({change}) on {len(targets):,} examples"
    )


def _raw(features: np.ndarray, schema: Schema) -> list[np.ndarray]:
    """Turn rows back into the raw input that they stand for."""
    if not schema.columns:
        return [features.astype(np.float32)]
    return [
        np.array([NEW_LEVEL, *column.levels])[values.astype(int)] if column.kind == "category" else values.copy()
        for values, column in zip(features.T[:, :, None], schema.columns, strict=True)
    ]
