"""What a run will be, worked out without TensorFlow; `describe` prints it."""

from dataclasses import dataclass

from kerasmlp.data import sources
from kerasmlp.data.dataset import Dataset
from kerasmlp.data.encoding import Encoding, fit_encoding
from kerasmlp.settings.config import Config
from kerasmlp.console import format_table
from kerasmlp.settings.defaults import resolve
from kerasmlp.runs.folder import RunFolder
from kerasmlp.model.sizes import Layer, dense_layers, layer_table


@dataclass(frozen=True)
class Plan:
    config: Config
    dataset: Dataset
    encoding: Encoding
    layers: list[Layer]


def plan(config: Config, dataset: Dataset) -> Plan:
    schema = dataset.schema
    config = resolve(config, schema, len(dataset.train), len(dataset.validation))
    encoding = fit_encoding(dataset.train, schema, linear=config.model == "linear")
    return Plan(config, dataset, encoding, dense_layers(encoding.width, config.hidden or (), schema.outputs))


def stored_layers(folder: RunFolder) -> list[Layer]:
    inputs, *hidden, outputs = folder.read_metrics()["widths"]
    return dense_layers(inputs, hidden, outputs)


def describe(config: Config) -> str:
    """The layers of the finished run in `model_dir`, or else of the run that `config` would start."""
    if config.model_dir:
        return format_table(layer_table(stored_layers(RunFolder.finished(config.model_dir))))
    return format_table(layer_table(plan(config, sources.load(config)).layers))
