"""From a row's values to the network's inputs: one `FeatureEncoder` for each type of column.

To add a type, write its encoder and its `Transform`, list the encoder here, and give both their keys in
`runs/model_file.py`.
"""

from kerasmlp.predictor.encoders.base import Encoded, FeatureEncoder, MemberData, Transform
from kerasmlp.predictor.encoders.categories import CategoryEncoder
from kerasmlp.predictor.encoders.numbers import NumberEncoder
from kerasmlp.predictor.encoders.pixels import PixelEncoder
from kerasmlp.predictor.encoders.sparse import SparseEncoder
from kerasmlp.predictor.encoders.text import TextEncoder

__all__ = [
    "ENCODERS",
    "CategoryEncoder",
    "Encoded",
    "FeatureEncoder",
    "MemberData",
    "NumberEncoder",
    "PixelEncoder",
    "SparseEncoder",
    "TextEncoder",
    "Transform",
]

# In the order in which their features reach the first layer.
ENCODERS: tuple[type[FeatureEncoder], ...] = (PixelEncoder, NumberEncoder, CategoryEncoder, TextEncoder, SparseEncoder)
