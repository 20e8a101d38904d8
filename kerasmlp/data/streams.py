"""A `tf.data.Dataset` or a `keras.utils.PyDataset` as arrays. It is read once, since a run splits and hashes rows."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from kerasmlp.errors import UserError

ENDLESS = "The dataset has no end. Leave out its repeat(): a run makes its own epochs."


def is_stream(source: Any) -> bool:
    # Whoever has such an object has imported its library, so neither is imported here.
    tensorflow, keras = sys.modules.get("tensorflow"), sys.modules.get("keras")
    kinds = [getattr(getattr(tensorflow, "data", None), "Dataset", None)]
    kinds.append(getattr(getattr(keras, "utils", None), "PyDataset", None))
    return isinstance(source, tuple(kind for kind in kinds if kind))


def read_stream(source: Any) -> Any:
    """Return (features, labels), or the features alone where it yields no labels. Dicts give a dict of columns."""
    elements = [tuple(element) if isinstance(element, tuple | list) else (element,) for element in _elements(source)]
    if not elements:
        raise UserError("The dataset is empty.")
    if len(elements[0]) > 2:
        raise UserError("The dataset yields sample weights, which a run takes only as a table's --weights column.")
    join = np.concatenate if _is_batched(source, elements[0]) else np.stack
    features, *labels = (_joined(part, join) for part in zip(*elements, strict=True))
    if not labels:
        return features
    # `keras.utils.image_dataset_from_directory` numbers the classes, and keeps their names here.
    names = getattr(source, "class_names", None)
    return features, np.array(names)[labels[0]] if names and labels[0].ndim == 1 else labels[0]


def _elements(source: Any) -> Iterable[Any]:
    if hasattr(source, "as_numpy_iterator"):
        if source.cardinality() == sys.modules["tensorflow"].data.INFINITE_CARDINALITY:
            raise UserError(ENDLESS)
        return source.as_numpy_iterator()
    if source.num_batches is None:
        raise UserError(ENDLESS)
    return (source[index] for index in range(source.num_batches))


def _is_batched(source: Any, element: tuple) -> bool:
    """A PyDataset always is. A `tf.data.Dataset` is if its first axis is open, or is shared by features and labels."""
    if not hasattr(source, "element_spec"):
        return True
    shapes = [spec.shape for spec in sys.modules["tensorflow"].nest.flatten(source.element_spec)]
    if any(shape.rank == 0 for shape in shapes):
        return False
    lengths = {shape[0] for shape in shapes if shape.rank}
    return None in lengths or not lengths or (len(element) > 1 and len(lengths) == 1 and shapes[0].rank > 1)


def _joined(parts: tuple, join: Any) -> Any:
    if isinstance(parts[0], dict):
        return {name: _joined(tuple(part[name] for part in parts), join).ravel() for name in parts[0]}
    try:
        array = join([np.asarray(part) for part in parts])
    except ValueError:
        raise UserError("The dataset's examples differ in shape. Bring them to one, as resizing does.") from None
    # TensorFlow's strings arrive as bytes.
    return np.char.decode(array.astype(bytes)) if array.dtype.kind in "OS" else array
