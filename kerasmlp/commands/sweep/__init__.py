"""`sweep`: a search over settings. Nothing here imports TensorFlow into the sweep's own process."""

from kerasmlp.commands.sweep.search import sweep

__all__ = ["sweep"]
