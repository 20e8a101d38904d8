"""Where a user's own model comes from: a function in a file, a .keras file, or an object from Python."""

import inspect
import json
import re
import runpy
import sys
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras

from kerasmlp.errors import UserError, suggest
from kerasmlp.predictor.keras_part import CustomObjects, load_model

LIBRARIES = ("keras", "keras_hub", "tensorflow", "numpy", "builtins")
KERAS_OBJECTS = (
    *(keras.Layer, keras.Loss, keras.Metric, keras.Optimizer, keras.Initializer, keras.Regularizer),
    *(keras.constraints.Constraint, keras.optimizers.schedules.LearningRateSchedule),
)


def open_source(setting: str) -> Any:
    """The model of --model=FILE.keras, or the function of --model=FILE.py:FUNCTION."""
    if setting.endswith(".keras"):
        return load_model(Path(setting))
    file, _, name = setting.rpartition(":")
    definitions = definitions_in(file)
    if name not in definitions:
        raise UserError(f"{file} has no function named {name!r}.{suggest(name, definitions)}")
    return definitions[name]


def definitions_in(file: str) -> dict[str, Any]:
    """Run a Python file that the user has named, and return its classes and functions."""
    path = Path(file).expanduser().absolute()
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    # As for a script, it may import the files beside it.
    sys.path.insert(0, str(path.parent))
    try:
        with blaming_the_users_code(f"{path} failed"):
            names = runpy.run_path(str(path), run_name=path.stem)
    finally:
        sys.path.remove(str(path.parent))
    return {name: value for name, value in names.items() if inspect.isclass(value) or inspect.isfunction(value)}


@contextmanager
def blaming_the_users_code(what: str) -> Iterator[None]:
    """Put any failure in the block into one sentence, with the last line of the user's code that it went through."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        package = str(Path(__file__).parents[1])
        users_frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not re.search("site-packages|^<", frame.filename) and package not in frame.filename
        ]
        place = f" ({Path(users_frames[-1].filename).name}, line {users_frames[-1].lineno})" if users_frames else ""
        # Keras marks parts of its messages in bold, and follows them with a list of the call's arguments.
        message = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).partition("Arguments received")[0].split())
        raise UserError(f"{what}{place}: {type(error).__name__}: {message[:400]}") from error


def custom_objects_in(model: keras.Model) -> dict[str, Any]:
    """The classes and functions in a model that are the user's own, by name."""
    found: dict[str, Any] = {}
    seen: set[int] = set()
    pending: list[Any] = [model]
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        definition = value if inspect.isfunction(value) else type(value)
        if isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list | tuple):
            pending += value
        elif inspect.isfunction(value) or isinstance(value, KERAS_OBJECTS):
            if definition.__module__.partition(".")[0] not in LIBRARIES:
                found[definition.__name__] = definition
            pending += vars(value).values()
    return found


def copy_of(model: keras.Model, custom_objects: CustomObjects, with_compilation: bool) -> keras.Model:
    """A model with the same layers and weights, made as loading would make it. So one that is copied can be saved."""
    try:
        config = keras.saving.serialize_keras_object(model)
    except NotImplementedError as error:
        cause = " ".join(str(error).partition("Please")[0].split())
        raise UserError(f"A run must save its model, and Keras cannot save this one. {cause}") from error
    if "__lambda__" in json.dumps(config, default=str):
        raise UserError(
            "The model holds a Python lambda, which could be loaded again only by running code from the run's files. "
            "Use keras.ops on its tensors, or a layer of your own."
        )
    if not with_compilation:
        config.pop("compile_config", None)
    with blaming_the_users_code("The model cannot be saved and loaded again, perhaps for want of a get_config"):
        copy = keras.saving.deserialize_keras_object(config, custom_objects=dict(custom_objects))
        copy.set_weights(model.get_weights())
    return copy


def checksum(model: keras.Model) -> str:
    """A short text that changes with the model's layers and compilation, but not with the names that Keras made up."""
    text = json.dumps(keras.saving.serialize_keras_object(model), default=str)
    text = re.sub(r'_\d+(?=")|, "shared_object_id": \d+|"module": "[^"]*"', "", text)
    return f"{zlib.crc32(text.encode()):08x}"
