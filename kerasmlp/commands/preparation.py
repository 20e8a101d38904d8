"""Read, split and encode: all that comes before training, for the command, `train` and the estimators alike.

Only a backbone or a model of the user's own needs TensorFlow for it. So the command line does it while that is being
imported.
"""

import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerasmlp import hardware
from kerasmlp.data import dataset as datasets
from kerasmlp.data import sources
from kerasmlp.data.dataset import Dataset, Given
from kerasmlp.data.earlier import Earlier
from kerasmlp.errors import UserError, require_extra
from kerasmlp.network.data import TrainingData
from kerasmlp.network.initialization import NetworkSize, network_size
from kerasmlp.network.memory import refuse_if_too_large
from kerasmlp.predictor.heads import LOG_LINK_HEADS
from kerasmlp.predictor.keras_part import Backbone
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.runs.config_file import FINGERPRINT, differences, identity
from kerasmlp.runs.definition_file import Definition
from kerasmlp.runs.folder import RunFolder
from kerasmlp.runs.opening import open_finished, open_folder
from kerasmlp.settings.config import COMPILE_SETTINGS, Config
from kerasmlp.settings.defaults import Shape, filled_in, resolve
from kerasmlp.settings.hyperparameters import Recipe
from kerasmlp.settings.spec import as_text
from kerasmlp.startup import start_tensorflow
from kerasmlp.training.batches import DEFAULT_SHARD_BYTES

if TYPE_CHECKING:
    from kerasmlp.network.own_network import OwnNetwork
    from kerasmlp.training.strategies import Cluster

# Training on from a model takes this share of the default learning rate, which would undo what it knows.
CONTINUED_RATE = 0.3
MODEL_CHECKSUM = "the model's checksum"
INITIAL_MODEL = "the checksum of the model in --init_from"
# Under --init_from, these come from that run unless they are given.
INHERITED = ("effort", "target", "group", "time", "weights", "picture_size")


@dataclass(frozen=True)
class PreparedRun:
    """A run that is ready to train."""

    # The settings, with the defaults filled in.
    config: Config
    definition: Definition
    dataset: Dataset
    # What the defaults went by.
    shape: Shape
    data: TrainingData
    # By built-in preset.
    sizes: dict[str, NetworkSize]
    own_network: "OwnNetwork | None"
    backbone: Backbone | None

    @property
    def is_compiled(self) -> bool:
        """Whether the model is the user's own, and keeps its optimizer and loss."""
        return bool(self.own_network and self.own_network.outputs.is_compiled)


def read_data(config: Config, given: Given | None = None) -> tuple[Config, Dataset]:
    """Read and split the data. Also return the settings, with absolute paths and all that --init_from hands down."""
    config = sources.with_absolute_paths(config)
    earlier_run = open_finished(config.init_from) if config.init_from else None
    if earlier_run:
        config = _inheriting(config, earlier_run, given)
    if config.model_dir and (folder := open_folder(config.model_dir)).holds_a_run:
        try:
            return config, folder.read_dataset(config, given)
        except UserError:
            # It is other data, or the splits are damaged. Reading it afresh leads to the message that says which.
            pass
    earlier = Earlier(earlier_run.read_definition().schema, earlier_run.read_trained_on()) if earlier_run else None
    return config, datasets.load(config, given, earlier)


def define(config: Config, dataset: Dataset, own_model: Any = None) -> PreparedRun:
    """Resolve the recipe and fit the encoders. A run that `model_dir` holds keeps its own recipe.

    Args:
        config: The settings, from `read_data`.
        dataset: The rows, from `read_data`.
        own_model: A Keras model, or a function that builds one, where Python has passed it.
    """
    backbone, inputs, shape = None, dataset, dataset.shape
    if config.backbone:
        backbone, inputs = _backbone_features(config, dataset)
        shape = replace(inputs.shape, source="backbone")
    recipe = resolve(config, shape)
    initial_model = open_finished(config.init_from).read_model_to_train_on() if config.init_from else None
    if initial_model:
        recipe = _continuing(recipe, initial_model, config)
    explicit_flags, filled = identity(config), filled_in(config, recipe, shape)
    checksums = {INITIAL_MODEL: _checksum(initial_model) if initial_model else "none"}
    folder = open_folder(config.model_dir) if config.model_dir else None
    if folder:
        require_same_run(folder, explicit_flags, identity(filled) | checksums, dataset)
    if folder and folder.holds_a_run:
        stored = folder.read_definition().settings
        values: dict[str, Any] = {flag[2:]: value for flag, value in stored.items() if flag.startswith("--")}
        filled = replace(config, **values)
        recipe = folder.read_recipe_to_resume()
        initial_model = initial_model or folder.read_initial_model(dataset)
        # A run that an earlier release began has no such checksum, and goes on as it began.
        checksums = {name: value for name, value in checksums.items() if name in stored}

    data = TrainingData(inputs.rows, inputs.splits, recipe, initial_model, extends_model=INITIAL_MODEL in checksums)
    own_network, sizes = None, {}
    if config.has_own_model:
        own_network = _own_network(config, own_model, data)
        checksums[MODEL_CHECKSUM] = own_network.checksum
        if own_network.outputs.is_compiled:
            left_open: dict[str, Any] = dict.fromkeys(COMPILE_SETTINGS)
            filled = replace(filled, **left_open)
    else:
        sizes = {preset.preset: network_size(data, preset) for preset in recipe.presets}
    schema = dataset.schema if backbone else data.predictor.schema
    definition = Definition(dataset.fingerprint, explicit_flags, identity(filled) | checksums, recipe, schema)
    return PreparedRun(filled, definition, dataset, shape, data, sizes, own_network, backbone)


def prepare(config: Config, dataset: Dataset, own_model: Any = None) -> PreparedRun:
    """`define` the run, make sure that it fits in memory, and encode its training rows."""
    run = define(config, dataset, own_model)
    refuse_if_too_large(run.data, run.sizes, hardware.free_bytes())
    if not run.own_network:
        run.data.read_ahead(config.slab_mb * 10**6 if config.slab_mb else DEFAULT_SHARD_BYTES)
    return run


def for_refit(run: PreparedRun) -> PreparedRun:
    """The same run, with its test rows among those that it trains on."""
    data = run.data
    splits = data.splits.for_refit(data.rows.read_group_hashes())
    data = TrainingData(data.rows, splits, data.recipe, data.initial_model, data.extends_model)
    return replace(run, data=data, own_network=run.own_network and run.own_network.untrained_for(data))


def connect(config: Config) -> "Cluster":
    """Start TensorFlow and choose the devices, which must happen before any Keras model is built."""
    start_tensorflow()
    from kerasmlp.training import strategies

    return strategies.connect(config)


def require_same_run(
    folder: RunFolder, explicit_flags: dict[str, str], settings: dict[str, str], dataset: Dataset
) -> None:
    """Pass only if the folder is new, is empty, or holds the run that has these settings and this data."""
    if not folder.holds_a_run:
        if folder.path.is_file():
            raise UserError(f"--model_dir={folder.path} is a file, not a folder.")
        if folder.holds_other_files:
            raise UserError(f"{folder.path} holds other files and no run. Give --model_dir a new or empty folder.")
        return
    stored = folder.read_definition()
    # A setting that neither command gave is left out, since its default may have changed with the release.
    flags = [] if explicit_flags == stored.given else list(explicit_flags | stored.given)
    if MODEL_CHECKSUM in settings:
        flags.append(MODEL_CHECKSUM)
    if INITIAL_MODEL in stored.settings:
        flags.append(INITIAL_MODEL)
    here = {flag: settings[flag] for flag in flags if flag in settings}
    there = {flag: stored.settings[flag] for flag in flags if flag in stored.settings}
    if not folder.was_trained_on(dataset):
        here[FINGERPRINT], there[FINGERPRINT] = dataset.fingerprint, stored.fingerprint
    if changed := differences(here, there):
        raise UserError(f"{folder.path} already holds another run: {changed}. Choose a new --model_dir.")


def _checksum(model: Predictor) -> str:
    total = 0
    for member in model.members:
        for weights in member.weights.values():
            total = zlib.crc32(weights.tobytes(), total)
    return f"{total:08x}"


def _own_network(config: Config, source: Any, data: TrainingData) -> "OwnNetwork":
    cluster = connect(config)
    from kerasmlp.network.own_network import OwnNetwork

    return OwnNetwork(config, source, data, cluster)


def _backbone_features(config: Config, dataset: Dataset) -> tuple[Backbone, Dataset]:
    if not dataset.schema.has_pictures:
        raise UserError("--backbone is for pictures with a height and a width.")
    require_extra("backbone", "keras_hub", "safetensors")
    connect(config)
    from kerasmlp.network.backbone import backbone_features

    return backbone_features(config.backbone or "", dataset)


def _inheriting(config: Config, earlier_run: RunFolder, given: Given | None) -> Config:
    if config.model_dir and Path(config.model_dir).expanduser().resolve() == earlier_run.path.resolve():
        raise UserError("--init_from and --model_dir are one folder. Give the new run a folder of its own.")
    earlier = earlier_run.read_config()
    names = [name for name in INHERITED if config.train_data and getattr(config, name) is None]
    if given and isinstance(given.train, tuple):
        # Features and labels that are given apart have no columns to name.
        names = [name for name in names if name == "effort"]
    # The default model is the MLP, so "mlp" alone cannot be told from a setting that was left open.
    model = "linear" if earlier.model == "linear" and not config.hidden else config.model
    return replace(config, model=model, **{name: getattr(earlier, name) for name in names})


def _continuing(recipe: Recipe, initial_model: Predictor, config: Config) -> Recipe:
    """The recipe for training on from a model: its presets, each with the architecture that it has there."""
    # A log link goes with one loss alone.
    link_loss = next((name for name, head in LOG_LINK_HEADS.items() if type(initial_model.head) is head), None)
    if config.loss and (link_loss or config.loss in LOG_LINK_HEADS) and config.loss != link_loss:
        raise UserError(f"--loss={config.loss} needs another link than the model in {config.init_from} has.")
    loss = None if initial_model.schema.classes else config.loss or link_loss or "squared_error"
    presets = []
    for member in {member.preset: member for member in initial_model.members}.values():
        hidden, activation = tuple(member.widths[1:-1]), member.dense_network.activation
        for name, value in {"model": "mlp" if hidden else "linear", "hidden": hidden, "activation": activation}.items():
            if getattr(config, name) not in (None, value):
                raise UserError(
                    f"--{name} is {as_text(getattr(config, name))} here and {as_text(value) or 'empty'} in "
                    f"{config.init_from}. --init_from keeps the architecture, so leave it out."
                )
        default = next((each for each in recipe.presets if each.preset == member.preset), recipe.presets[0])
        rate = config.learning_rate or float(f"{CONTINUED_RATE * default.learning_rate:.3g}")
        kept = replace(default, preset=member.preset, hidden=hidden, activation=activation, loss=loss)
        presets.append(replace(kept, learning_rate=rate, directions=0, l2_penalty=0.0))
    return replace(recipe, presets=tuple(presets))
