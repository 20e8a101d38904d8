"""Tables from files and from memory, read as the float64 matrix that `schema.Column` describes."""

from kerasmlp.data.tables.loading import read_training
from kerasmlp.data.tables.matching import read_inputs, read_labelled
from kerasmlp.data.tables.stored import read_stored

__all__ = ["read_inputs", "read_labelled", "read_stored", "read_training"]
