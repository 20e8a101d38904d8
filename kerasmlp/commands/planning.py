"""What a run will be, worked out without TensorFlow from the settings, the data and what its folder holds."""

from dataclasses import dataclass, replace
from pathlib import Path

from kerasmlp.data import dataset as datasets
from kerasmlp.data import sources
from kerasmlp.data.dataset import Dataset, Given
from kerasmlp.engine.plan import Plan
from kerasmlp.errors import UserError
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.runs import archives, migration
from kerasmlp.runs.folder import RunFolder, differences, identity
from kerasmlp.settings.config import Config
from kerasmlp.settings.defaults import filled_in, resolve
from kerasmlp.settings.hyperparameters import Recipe
from kerasmlp.settings.spec import as_text

# Training on from a model takes this share of the default learning rate, which would undo what it knows.
CONTINUED_RATE = 0.3
INHERITED = ("effort", "target", "group", "time", "weights", "picture_size")


@dataclass(frozen=True)
class Intent:
    # What the user asked for, and the same with the defaults filled in.
    given: Config
    config: Config
    dataset: Dataset
    plan: Plan

    @property
    def identity(self) -> dict[str, str]:
        return identity(self.config) | {"the data's fingerprint": self.dataset.fingerprint}


def load(config: Config, given: Given | None = None) -> tuple[Config, Dataset]:
    """Read and split the data. Under --init_from, it takes the form of that run's."""
    config = sources.with_absolute_paths(config)
    if config.model_dir and isinstance(old := migration.open_folder(config.model_dir), migration.OldFolder):
        return config, old.read_dataset(config, given)
    if not config.init_from:
        return config, datasets.load(config, given)
    folder = migration.open_finished(config.init_from)
    first = folder.read_config()
    if config.model_dir and Path(config.model_dir).expanduser().resolve() == folder.path.resolve():
        raise UserError("--init_from and --model_dir are one folder. Give the new run a folder of its own.")
    open_settings = [name for name in INHERITED if getattr(config, name) is None and config.train_data]
    if isinstance(given and given.train, tuple):
        open_settings = ["effort"]
    # The default model is the MLP, so only the linear one can be told from a setting that was left open.
    model = first.model if config.model == "mlp" and not config.hidden else config.model
    config = replace(config, model=model, **{name: getattr(first, name) for name in open_settings})
    return config, datasets.load(config, given, folder.read_earlier(itself=True))


def intend(config: Config, dataset: Dataset, checks_transfer: bool = True) -> Intent:
    """Resolve the recipe. A run that `model_dir` already holds keeps its own, whatever the defaults are today."""
    if isinstance(dataset, migration.OldDataset):
        return _intend_old(config, dataset)
    recipe, first = replace(resolve(config, dataset.shape), checks_transfer=checks_transfer), None
    if config.init_from:
        first = migration.open_finished(config.init_from).read_model()
        recipe = _continuing(recipe, first, config)
    filled = filled_in(config, recipe, dataset.shape)
    if config.model_dir and (stored := own_definition(RunFolder(config.model_dir), config, filled, dataset)):
        folder = RunFolder(config.model_dir)
        recipe = replace(Recipe.from_json(stored["recipe"]), checks_transfer=recipe.checks_transfer)
        filled = replace(config, **{name[2:]: value for name, value in stored["settings"].items()})
        dataset = replace(dataset, splits=folder.read_splits()) if archives.is_whole(folder.splits_file) else dataset
    return Intent(config, filled, dataset, Plan(dataset.rows, dataset.splits, recipe, first))


def _intend_old(config: Config, dataset: migration.OldDataset) -> Intent:
    filled, recipe, first = migration.resolve(config, dataset)
    if config.model_dir:
        own_definition(migration.OldFolder(config.model_dir), config, filled, dataset)
    return Intent(config, filled, dataset, Plan(dataset.rows, dataset.splits, recipe, first))


def own_definition(folder: RunFolder, given: Config, filled: Config, dataset: Dataset) -> dict | None:
    """Pass only if the folder is new, empty, or holds this very run, whose data.json is then returned."""
    if not folder.data_file.is_file():
        if folder.path.is_file():
            raise UserError(f"--model_dir={folder.path} is a file, not a folder.")
        if folder.holds_other_files:
            raise UserError(f"{folder.path} holds other files and no run. Give --model_dir a new or empty folder.")
        return None
    stored = folder.read_definition()
    here, there = ({"the data's fingerprint": value} for value in (dataset.fingerprint, stored["fingerprint"]))
    if "given" in stored and identity(given) != stored["given"]:
        here, there = identity(filled) | here, stored["settings"] | there
    if changed := differences(here, there):
        raise UserError(f"{folder.path} already holds another run: {changed}. Choose a new --model_dir.")
    return stored


def _continuing(recipe: Recipe, first: Predictor, config: Config) -> Recipe:
    """One network for each kind of member that the first model has, of that kind's architecture."""
    networks = []
    for member in {member.name: member for member in first.members}.values():
        architecture = {"hidden": tuple(member.widths[1:-1]), "activation": member.activation}
        for name, value in ({"model": "mlp" if architecture["hidden"] else "linear"} | architecture).items():
            if getattr(config, name) not in (None, value):
                raise UserError(
                    f"--{name} is {as_text(getattr(config, name))} here and {as_text(value) or 'empty'} in "
                    f"{config.init_from}. --init_from keeps the architecture, so leave it out."
                )
        network = next((each for each in recipe.networks if each.name == member.name), recipe.networks[0])
        rate = config.learning_rate or float(f"{CONTINUED_RATE * network.learning_rate:.3g}")
        networks.append(replace(network, name=member.name, learning_rate=rate, directions=0, **architecture))  # type: ignore[arg-type]
    return replace(recipe, networks=tuple(networks), checks_transfer=False)
