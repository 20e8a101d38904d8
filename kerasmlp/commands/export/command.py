"""Convert, load the result, compare it with the model, and only then move it into place."""

import errno
import importlib
import io
import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from types import ModuleType

import tensorflow as tf

from kerasmlp.commands.export import checking, destination, interface
from kerasmlp.commands.run import Run
from kerasmlp.console import held_back, note
from kerasmlp.errors import UserError, listing
from kerasmlp.network.keras_file import input_dtypes
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows
from kerasmlp.settings.options import ExportOptions

TITLES = {"saved_model": "SavedModel", "litert": "LiteRT", "onnx": "ONNX"}
# The largest difference that rounding explains in any row, and that int8 weights explain in the average row.
TOLERANCE = 1e-3
INT8_TOLERANCE = 0.05
MAX_CHECKED_ROWS = 10_000
MAX_CHECKED_VALUES = 10**8


def export_run(run: Run, options: ExportOptions) -> str:
    predictor, title = run.predictor, TITLES[options.format]
    if options.format != "saved_model" and (texts := _columns(predictor, "text")):
        raise UserError(
            f"{title} cannot split text into words, as {texts} needs. Use --format=saved_model, or train with --ignore."
        )
    # A GPU multiplies with fewer digits, which would fail the comparison. Devices that are in use cannot be hidden.
    with suppress(RuntimeError):
        tf.config.set_visible_devices([], "GPU")
    # ONNX Runtime reports its use to Microsoft unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with held_back():
        module = importlib.import_module(f"kerasmlp.commands.export.{options.format}")
    output = Path(options.output).expanduser()
    path = destination.next_version(output) if options.format == "saved_model" else output
    with tf.device("CPU"), destination.drafted(path, module.is_ours) as draft:
        test = _test_rows(run, options)
        with _converting(predictor, options):
            remarks = module.write(predictor, draft, int8=True) if options.int8 else module.write(predictor, draft)
            checks = _check(predictor, module, draft, test, options.int8)
        size = sum(file.stat().st_size for file in (draft, *draft.rglob("*")) if file.is_file())
    lines = [*_description(predictor, has_float64=options.format != "litert"), *remarks, *checks]
    return "\n".join([*lines, f"{title} export: {path} ({size / 1000:,.0f} kB)"])


def _columns(predictor: Predictor, kind: str) -> str:
    return ", ".join(repr(column.name) for column in predictor.schema.columns if column.kind == kind)


def _description(predictor: Predictor, has_float64: bool) -> Iterator[str]:
    schema, dtypes = predictor.schema, [dtype if has_float64 else "float32" for dtype in input_dtypes(predictor)]
    if schema.columns:
        fine = [repr(column.name) for column, dtype in zip(schema.columns, dtypes, strict=True) if dtype == "float64"]
        wide = f"; float64 for {listing(fine, len(fine))}" if fine else ""
        yield f"Input: {len(schema.columns):,} columns by name, each of shape (rows, 1){wide}"
    else:
        yield f"Input: 'inputs', {dtypes[0]} of shape (rows, {', '.join(map(str, schema.input_shape))})"
    wide = "float64 " if has_float64 and predictor.head.needs_float64 else ""
    yield f"Output: {interface.output_name(schema)!r}, {wide}of shape (rows, {len(schema.classes) or 1})"
    for kind, what in (("category", "levels"), ("text", "words")):
        if names := _columns(predictor, kind):
            yield f"The export holds, readable by anyone who has it, the {what} of: {names}"


def _test_rows(run: Run, options: ExportOptions) -> Rows | None:
    if options.test_data or options.data_dir:
        return run.read_labelled(options.test_data, options, options.data_dir)
    try:
        return run.read_labelled(None, options)
    except UserError as error:
        note(f"Checking on generated rows alone. {error}")
        return None


@contextmanager
def _converting(predictor: Predictor, options: ExportOptions) -> Iterator[None]:
    """Drop the converters' logs, and put a failure in one line."""
    with held_back(), held_back(descriptor=1), redirect_stderr(io.StringIO()):
        try:
            logging.disable()
            yield
            return
        except Exception as error:  # The converters and runtimes have no one type for what they cannot express.
            failure = error
        finally:
            logging.disable(logging.NOTSET)
    if isinstance(failure, OSError):
        raise failure
    # TensorFlow reports a lack of room under several types, with the system's own words.
    for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        if os.strerror(code) in str(failure):
            raise OSError(code, os.strerror(code)) from failure
    reason, member = str(failure).strip().partition("\n")[0][:300], predictor.members[0]
    network = "model"
    if predictor.is_dense:
        network = f"{member.dense_network.activation} MLP" if len(member.kernels) > 1 else "linear model"
    advice = "Leave out --int8" if options.int8 else "Try another --format"
    title = f"{TITLES[options.format]} with int8" if options.int8 else TITLES[options.format]
    raise UserError(
        f"{title} cannot express this {predictor.schema.task} {network} ({reason}). {advice}; nothing was written."
    ) from failure


def _check(predictor: Predictor, module: ModuleType, path: Path, test: Rows | None, int8: bool) -> list[str]:
    """Fail if the export answers unlike the model, and say what was compared."""
    runtime = module.load(predictor, path)
    trials = {"generated": checking.made_rows(predictor)}
    lines = []
    if test:
        most = min(MAX_CHECKED_ROWS, 1 + MAX_CHECKED_VALUES // math.prod(predictor.schema.input_shape))
        trials["test"] = test if int8 else test.sample(most)
    for kind, rows in trials.items():
        gaps, outcomes = checking.compare(predictor, runtime, rows)
        # Generated rows are full of outliers, which int8 rounds coarsely. Real rows judge it where there are any.
        int8_tolerance = math.inf if test and kind == "generated" else INT8_TOLERANCE
        if not (gaps.mean() < int8_tolerance if int8 else gaps.max() <= TOLERANCE):
            raise ValueError(f"its answers differ from the model's by up to {gaps.max():.2g} on {kind} rows")
        lines.append(f"Checked against the model on {len(gaps):,} {kind} rows: largest difference {gaps.max():.2g}")
    if int8 and test:
        lines.append(checking.score_change(predictor, outcomes))
    elif int8:
        lines.append("The change in score is unknown without labelled rows; give --test_data to measure it.")
    return lines
