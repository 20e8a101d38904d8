"""Where predictions go: to standard output, or to a CSV or Parquet file that replaces only earlier predictions."""

import csv
import os
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.commands.output_formats import Batch, encode_csv, write_parquet
from kerasmlp.console import printable
from kerasmlp.errors import UserError
from kerasmlp.runs.files import replacing

# The stamp fills the digits of a file's modification time from a tenth of a second down to 100 nanoseconds.
STAMP_SPAN_NS = 10**8
STAMP_STEP_NS = 100
MAX_PROBABILITY_SUM_ERROR = 1e-4


def write_predictions(batches: Iterable[Batch], path: Path | None) -> None:
    """Write predictions a batch at a time.

    Args:
        batches: The rows to write. Every batch has the same columns.
        path: A .csv or .parquet file, which appears only once it is whole, or None for UTF-8 CSV on standard output.
    """
    if path is None:
        _print_csv(batches)
        return
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet") or path.is_dir():
        raise UserError(f"--output takes a .csv or .parquet file, not {path}.")
    with replacing(path, _is_earlier_output) as draft:
        with draft.open("wb") as file:
            if suffix == ".csv":
                file.writelines(encode_csv(batches))
            else:
                write_parquet(batches, file)
        stamped_time = _stamped_time(draft)
        os.utime(draft, ns=(stamped_time, stamped_time))


def _print_csv(batches: Iterable[Batch]) -> None:
    sys.stdout.flush()
    for lines in encode_csv(batches):
        if sys.stdout.isatty():
            lines = printable(lines.decode()).encode()
        if hasattr(sys.stdout, "buffer"):
            sys.stdout.buffer.write(lines)
        else:
            sys.stdout.write(lines.decode())
    sys.stdout.flush()


def _stamped_time(path: Path) -> int:
    """Return the file's modification time in nanoseconds, with a checksum of its size in the last digits.

    With kept columns, predictions look like any other table, and CSV has no room for a mark. This stamp needs no
    second file, moves with the file, and is wiped by any edit.
    """
    status = path.stat()
    whole_tenths = status.st_mtime_ns // STAMP_SPAN_NS * STAMP_SPAN_NS
    # The checksum is never zero, so a time in whole seconds does not pass for a stamp.
    max_checksum = STAMP_SPAN_NS // STAMP_STEP_NS - 1
    checksum = 1 + zlib.crc32(b"%d" % status.st_size) % max_checksum
    return whole_tenths + checksum * STAMP_STEP_NS


def _is_earlier_output(path: Path) -> bool:
    """Return whether the file bears the stamp, or else holds nothing but predictions, as a plain copy does."""
    if path.stat().st_mtime_ns == _stamped_time(path):
        return True
    try:
        return _holds_only_predictions(_first_row(path))
    except (ValueError, TypeError, KeyError, StopIteration, csv.Error):
        return False


def _holds_only_predictions(row: dict[str, Any]) -> bool:
    """Return whether a row is a predicted number, or a predicted class with probabilities that add up to 1."""
    other_cells = dict(row)
    if next(iter(row)) == "file":
        del other_cells["file"]
    prediction = other_cells.pop("prediction")
    if not other_cells:
        return not np.isnan(float(prediction))
    if not all(name.startswith("probability_") for name in other_cells):
        return False
    total = sum(float(probability) for probability in other_cells.values())
    return abs(total - 1) < MAX_PROBABILITY_SUM_ERROR


def _first_row(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".parquet":
        import pyarrow.parquet

        with path.open("rb") as file:
            batches = pyarrow.parquet.ParquetFile(file, buffer_size=4096).iter_batches(batch_size=1)
            return next(batches).to_pylist()[0]
    with path.open(encoding="utf-8", newline="") as text:
        lines = csv.reader(text)
        header = next(lines)
        return dict(zip(header, next(lines), strict=True))
