"""`model.keras`: the network behind inputs that take raw data. Plain Keras loads it."""

import warnings
from contextlib import AbstractContextManager
from pathlib import Path

import keras

from kerasmlp.runs import files
from kerasmlp.errors import UserError
from kerasmlp.model.schema import Schema

# No level can equal this, since readers trim the space around a level.
UNSEEN_LEVEL = " unseen "


def save_model(network: keras.Sequential, schema: Schema, path: Path) -> None:
    with _allowing_renamed_inputs(), files.atomic(path) as draft:
        (_with_named_columns(network, schema) if schema.source == "table" else network).save(draft)


def load_model(path: Path) -> tuple[keras.Model, keras.Sequential]:
    """Return the whole model, and the network in it that takes a table's categories as codes."""
    try:
        with _allowing_renamed_inputs():
            model = keras.models.load_model(path.absolute())
    except ValueError as error:
        raise UserError(f"{path} is missing or damaged.") from error
    return model, model if isinstance(model, keras.Sequential) else model.layers[-1]


def _with_named_columns(network: keras.Sequential, schema: Schema) -> keras.Model:
    """A model that takes a dict of the table's own columns, as numbers and strings."""
    taken = {network.name}

    def unique(wanted: str) -> str:
        name = wanted.replace("/", "_")
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    inputs = {
        column.name: keras.Input((1,), dtype="string" if column.kind == "category" else None, name=unique(column.name))
        for column in schema.columns
    }
    codes = list(inputs.values())
    for index, column in enumerate(schema.columns):
        if column.kind == "category":
            name = unique(f"lookup_{index}")
            lookup = keras.layers.StringLookup(vocabulary=list(column.levels), oov_token=UNSEEN_LEVEL, name=name)
            codes[index] = lookup(codes[index])
    return keras.Model(inputs, network(keras.layers.Concatenate(name=unique("codes"))(codes)), name="table_model")


def _allowing_renamed_inputs() -> AbstractContextManager[object]:
    """A layer's name cannot hold a slash. Keras warns where it differs from the dict's key, but goes by the key."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)
