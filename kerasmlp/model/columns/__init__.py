"""One class for each kind of column. To add a kind, write its class and list it here."""

from kerasmlp.model.columns.bags import Sparse, Texts
from kerasmlp.model.columns.categories import Categories
from kerasmlp.model.columns.kind import Encoded, Kind, Start
from kerasmlp.model.columns.numbers import Numbers
from kerasmlp.model.columns.pixels import Pixels

__all__ = ["KINDS", "Categories", "Encoded", "Kind", "Numbers", "Pixels", "Sparse", "Start", "Texts"]

# In the order in which their features reach the first layer.
KINDS: tuple[type[Kind], ...] = (Pixels, Numbers, Categories, Texts, Sparse)
