"""Tables from files and from memory, read as the float64 matrix that `schema.Column` describes.

`opening` turns any format into a `Table` of cells. From there, `loading` infers the schema of a training table,
`stored` reads that same table again, and `matching` reads any other table for a trained model.
"""

from kerasmlp.data.tables.loading import read_training
from kerasmlp.data.tables.matching import read_inputs, read_labelled
from kerasmlp.data.tables.stored import read_stored

__all__ = ["read_inputs", "read_labelled", "read_stored", "read_training"]
