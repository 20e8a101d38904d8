"""Convert, load the result, compare it with the Keras model, and only then move it into place."""

import importlib
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tensorflow as tf

from kerasmlp.data.dataset import Examples
from kerasmlp.console import held_back, note
from kerasmlp.errors import UserError, require_extra
from kerasmlp.settings.options import ExportOptions
from kerasmlp.commands.export import checking, destination, interface
from kerasmlp.commands.prediction import Run

TITLES = {"saved_model": "SavedModel", "litert": "LiteRT", "onnx": "ONNX"}
NEEDS = {"saved_model": (), "litert": ("ai_edge_litert",), "onnx": ("onnx", "onnxruntime", "tf2onnx")}
# The largest difference that rounding explains in any row, and that int8 weights explain in the average row.
TOLERANCE = 1e-3
INT8_TOLERANCE = 0.05
MOST_CHECKED_ROWS = 10_000


def export(options: ExportOptions) -> str:
    require_extra(options.format, *NEEDS[options.format])
    path = destination.choose(Path(options.output).expanduser(), options.format)
    # A GPU multiplies with fewer digits, which would fail the comparison.
    with tf.device("CPU"), destination.drafted(path) as draft:
        run = Run(options.model_dir)
        examples = _test_rows(run, options)
        with held_back():
            remarks, runtime = _convert(run, options, draft)
            checks = _check(run, options, runtime, examples)
        size = sum(file.stat().st_size for file in (draft, *draft.rglob("*")) if file.is_file())
    schema = run.schema
    inputs = f"{len(schema.columns):,} columns by name, each of shape (rows, 1)"
    if not schema.columns:
        inputs = f"'inputs', float32 of shape (rows, {', '.join(map(str, schema.input_shape))})"
    output = f"{interface.output_name(schema)!r}, of shape (rows, {len(schema.classes) or 1})"
    return "\n".join(
        [f"Input: {inputs}", f"Output: {output}", *remarks, *checks]
        + [f"{TITLES[options.format]} export: {path} ({size / 1000:,.0f} kB)"]
    )


def _test_rows(run: Run, options: ExportOptions) -> Examples | None:
    if options.test_data or options.data_dir:
        return run.read_examples(options.test_data, options, options.data_dir)
    try:
        return run.read_examples(None, options)
    except UserError as error:
        note(f"Checking on generated rows alone. {error}")
        return None


def _convert(run: Run, options: ExportOptions, draft: Path) -> tuple[list[str], interface.Runtime]:
    # ONNX Runtime reports its use to Microsoft unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    # Imported only now, since each format has its own optional and slow imports.
    module = importlib.import_module(f"kerasmlp.commands.export.{options.format}")
    try:
        remarks = module.write(run, draft, int8=True) if options.int8 else module.write(run, draft)
        return remarks, module.load(draft, run.schema)
    except (OSError, tf.errors.ResourceExhaustedError):
        raise
    except Exception as error:  # The converters and runtimes have no one type for what they cannot express.
        raise _refusal(run, options, str(error).strip().partition("\n")[0][:300]) from error


def _check(run: Run, options: ExportOptions, runtime: interface.Runtime, examples: Examples | None) -> list[str]:
    """Refuse an export that answers unlike the Keras model, and say what was compared."""
    trials: dict[str, Iterable[np.ndarray]] = {"generated": [checking.made_rows(run.schema)]}
    if examples:
        trials["test"] = (examples if options.int8 else examples.sample(MOST_CHECKED_ROWS)).chunks()
    lines = []
    for kind, chunks in trials.items():
        expected, exported = checking.answers(run, runtime, chunks)
        gaps = checking.differences(expected, exported, run.schema)
        # Generated rows are full of outliers, which int8 rounds coarsely. Real rows judge it where there are any.
        int8_tolerance = np.inf if examples and kind == "generated" else INT8_TOLERANCE
        if not (gaps.mean() < int8_tolerance if options.int8 else gaps.max() <= TOLERANCE):
            raise _refusal(run, options, f"its answers differ from Keras's by up to {gaps.max():.2g} on {kind} rows")
        lines.append(f"Checked against Keras on {len(gaps):,} {kind} rows: largest difference {gaps.max():.2g}")
    if options.int8:
        unscored = "The change in score is unknown without labelled rows; give --test_data to measure it."
        lines.append(checking.score_change(expected, exported, examples, run.schema) if examples else unscored)
    return lines


def _refusal(run: Run, options: ExportOptions, reason: str) -> UserError:
    model = f"{run.config.activation} MLP" if run.config.hidden else "linear model"
    advice = "Leave out --int8" if options.int8 else "Try another --format"
    return UserError(
        f"{TITLES[options.format]}{' with int8' * options.int8} cannot express this {run.schema.task} {model} "
        f"({reason}). {advice}; nothing was written."
    )
