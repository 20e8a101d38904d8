"""CSV files, Parquet files and DataFrames, read as the float32 matrix that `schema.Column` describes."""

from kerasmlp.data.tables.loading import load
from kerasmlp.data.tables.matching import read_examples, read_inputs

__all__ = ["load", "read_examples", "read_inputs"]
