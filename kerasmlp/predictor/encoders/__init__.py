"""One class for each kind of column. To add a kind, write its class and list it here."""

from kerasmlp.predictor.encoders.bags import Sparse, Texts
from kerasmlp.predictor.encoders.base import Encoded, FeatureEncoder, Start
from kerasmlp.predictor.encoders.categories import Categories
from kerasmlp.predictor.encoders.numbers import Numbers
from kerasmlp.predictor.encoders.pixels import Pixels

__all__ = ["KINDS", "Categories", "Encoded", "FeatureEncoder", "Numbers", "Pixels", "Sparse", "Start", "Texts"]

# In the order in which their features reach the first layer.
KINDS: tuple[type[FeatureEncoder], ...] = (Pixels, Numbers, Categories, Texts, Sparse)
