"""Run folders of format 1, which version 0.1.0 wrote. They are read as they are, and never converted.

Such a run stays defined by its format 1 data.json: it keeps that version's columns, splits, defaults and encoding.
If it trains on, only its new checkpoints and its results take today's form, so a stop at any moment loses nothing.
"""

from kerasmlp.runs.migration.dataset import OldDataset
from kerasmlp.runs.migration.folder import OldFolder, open_finished, open_folder, sweep_identity
from kerasmlp.runs.migration.training import read_checkpoint, resolve

__all__ = ["OldDataset", "OldFolder", "open_finished", "open_folder", "read_checkpoint", "resolve", "sweep_identity"]
