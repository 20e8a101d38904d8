"""Streaming one file's rows through DuckDB, which is kept off the network and writes nothing to disk."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from kerasmlp.data.tables.table import piece_rows

SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "enable_external_file_cache": False,
    "arrow_large_buffer_size": True,
}
# A fault that DuckDB meets while streaming arrives through Arrow.
READ_ERRORS = (duckdb.Error, pa.ArrowException, OSError)


def read_batches(path: Path, csv_options: dict[str, Any] | None = None) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a text file in order or, with no options, those of a Parquet file."""
    # DuckDB takes a path for a pattern, and a folder called year=2024 for a column.
    pattern = glob.escape(str(path.absolute()))
    with duckdb.connect(config=SETTINGS) as connection:
        connection.execute("SET enable_progress_bar = false")
        read: Any = connection.read_csv if csv_options else connection.read_parquet
        rows = read(pattern, hive_partitioning=False, **csv_options or {})
        yield from rows.to_arrow_reader(piece_rows(len(rows.columns)))
