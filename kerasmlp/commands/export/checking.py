"""Comparing a loaded export with the NumPy model."""

import math

import numpy as np

from kerasmlp.commands.export.interface import Runtime
from kerasmlp.network.keras_file import input_dtypes
from kerasmlp.predictor.calibration import probabilities
from kerasmlp.predictor.encoders import NumberEncoder
from kerasmlp.predictor.encoders.categories import UNSEEN_LEVEL
from kerasmlp.predictor.ops import Arrays
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.scores import Outcomes
from kerasmlp.predictor.summary import NAMES, format_score

MADE_ROWS = 64


def made_rows(predictor: Predictor) -> Rows:
    """Rows that hold what real ones may lack: every level, an unseen level, empty text and missing numbers."""
    schema, random = predictor.schema, np.random.default_rng(0)
    count = MADE_ROWS + max((len(column.levels) for column in schema.columns if column.kind == "category"), default=0)
    shape, width = (count, *schema.input_shape), math.prod(schema.input_shape)
    if schema.source == "pictures":
        return Rows.whole(schema, random.integers(0, 256, shape, np.uint8))
    if schema.source == "sparse":
        import scipy.sparse

        return Rows.whole(schema, scipy.sparse.random(count, width, min(1, 30 / width), "csr", np.float32, random))
    values, texts = np.empty((count, width)), {}
    for encoder in predictor.encoders:
        if isinstance(encoder, NumberEncoder):
            offsets = random.normal(size=(count, len(encoder.spread))) * np.nan_to_num(encoder.spread, posinf=1)
            offsets[random.random(offsets.shape) < 0.1] = offsets[0] = np.nan
            values[:, encoder.positions] = encoder.origin + encoder.median + offsets
    for position, column in enumerate(schema.columns):
        if column.levels:
            texts[position] = cells = [UNSEEN_LEVEL, *column.levels]
            if column.kind == "text":
                texts[position] = [", ".join(random.choice(cells, size)).title() for size in range(MADE_ROWS // 4)]
            values[:, position] = random.permutation(count) % len(texts[position])
    return Rows.whole(schema, values.reshape(shape), texts=texts)


def compare(predictor: Predictor, runtime: Runtime, rows: Rows) -> tuple[np.ndarray, list[Outcomes]]:
    """Each row's largest difference and, for labelled rows, the outcomes of the model and of the export.

    A difference is in probability, or a share of the target's standard deviation.
    """
    head, dtypes, gaps, outcomes = predictor.head, input_dtypes(predictor), [], []
    levels = [np.array([UNSEEN_LEVEL, *c.levels]) for c in predictor.schema.columns if c.kind == "category"]
    for chunk, prepared, outputs in predictor.outputs(rows):
        given = runtime(_raw(chunk, prepared, dtypes, levels)).astype(np.float64)
        if predictor.schema.classes:
            gaps.append(np.abs(given - probabilities(outputs)).max(axis=1))
            logs = np.log(given.clip(min=1e-45))
            given = np.diff(logs) if head.width == 1 else logs
        else:
            # Predictions far from their origin are rounded coarsely in float32.
            size = head.scale + 0.01 * np.abs(outputs - head.offset * head.needs_float64)
            gaps.append((np.abs(given - outputs) / size)[:, 0])
        if rows.targets is not None:
            outcomes.append(
                [head.outcomes(side, chunk.read_targets(), chunk.read_weights()) for side in (outputs, given)]
            )
    return np.concatenate(gaps), [Outcomes.join(side) for side in zip(*outcomes, strict=True)]


def score_change(predictor: Predictor, outcomes: list[Outcomes]) -> str:
    name = predictor.head.metric
    before, after = (getattr(side, name) for side in outcomes)
    change = f"{100 * (after - before):+.2f} points" if predictor.schema.classes else f"{after - before:+.3g}"
    return (
        f"Test {NAMES[name]}: {format_score(name, after)} with int8 weights, {format_score(name, before)} with float32 "
        f"({change}) on {len(outcomes[0].targets):,} examples"
    )


def _raw(rows: Rows, prepared: Arrays, dtypes: list[str], levels: list[np.ndarray]) -> list[np.ndarray]:
    """Turn rows back into raw inputs. A level is spelled as in training, since an export matches no other spelling."""
    values = rows.read_features()
    if not rows.schema.columns:
        return [(values.toarray() if rows.schema.source == "sparse" else values).astype(dtypes[0])]
    categories = (names[prepared["codes"][:, index]] for index, names in enumerate(levels))
    inputs = []
    for position, (cells, column) in enumerate(zip(values.T, rows.schema.columns, strict=True)):
        if column.kind == "text":
            inputs.append(np.array([rows.texts[position][int(pointer)] for pointer in cells], object))
        else:
            inputs.append(next(categories) if column.kind == "category" else cells.astype(dtypes[position]))
    return [cells[:, None] for cells in inputs]
