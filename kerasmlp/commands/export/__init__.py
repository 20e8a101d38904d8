"""`export`: a run's model as a SavedModel, LiteRT or ONNX file, checked in that format's own runtime."""

from kerasmlp.commands.run import open_run
from kerasmlp.errors import require_extra
from kerasmlp.settings.options import ExportOptions
from kerasmlp.startup import start_tensorflow

NEEDS = {"saved_model": (), "litert": ("ai_edge_litert",), "onnx": ("onnx", "onnxruntime", "tf2onnx")}


def export(options: ExportOptions) -> str:
    require_extra(options.format, *NEEDS[options.format])
    run = open_run(options)
    start_tensorflow()
    from kerasmlp.commands.export.command import export_run

    return export_run(run, options)
