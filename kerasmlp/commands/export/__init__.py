"""`export`: a run's model as a SavedModel, LiteRT or ONNX file, checked in that format's own runtime."""

from kerasmlp.commands.export.command import export

__all__ = ["export"]
