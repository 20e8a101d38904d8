"""data.json: what a run is, written before its first step."""

from dataclasses import dataclass
from typing import Any

from kerasmlp.predictor.schema import Column, Schema, Strokes
from kerasmlp.runs.records import same_names, to_fields, to_record
from kerasmlp.settings.hyperparameters import Hyperparameters, Recipe

COLUMN_KEYS = same_names(
    *("name", "kind", "date_order", "unit", "decimal", "zone", "first_year", "levels", "commonest", "low", "high")
)
STROKES_KEYS = same_names("ground", "ink", "extent", "thickness", "many_marks")
SCHEMA_KEYS = {
    **same_names("source", "input_shape", "task", "classes", "target", "file_columns", "delimiter"),
    **same_names("weights", "group", "time", "pixel_range", "caveats"),
    "account": "data_summary",
}
RECIPE_KEYS = same_names("seed", "matches_total", "refits")
HYPERPARAMETER_KEYS = {
    "name": "preset",
    **same_names("optimizer", "learning_rate", "schedule", "batch_size", "epochs", "hidden", "activation", "loss"),
    **same_names("dropout", "weight_decay", "label_smoothing", "averaging", "patience", "warp", "input_noise"),
    **same_names("adversarial", "directions", "precision", "initial_variance", "adam_beta_2", "whitening"),
    "l2_penalty": "l2_penalty",
    "muon_first": "muon_on_first_layer",
    "adam_share": "adam_rate",
    "first_rate": "first_layer_rate",
    "scale_rate": "input_scale_rate",
    "wave_rate": "periodic_rate",
    "embedding_rate": "embedding_rate",
    "table_rate": "bag_rate",
    "first_decay": "first_layer_decay",
    "relevance": "relevance_power",
    "bins": "bins",
    "bin_factor": "bin_scale",
    "value_factor": "value_scale",
    "waves": "periodic_size",
    "frequency": "periodic_frequency",
    "most_one_hot": "max_one_hot_levels",
    "embedding": "embedding_size",
    "lookup_dropout": "embedding_dropout",
}


@dataclass(frozen=True)
class Definition:
    fingerprint: str
    # Both are from `config_file.identity`: the settings that the user gave, and those with the defaults filled in.
    given: dict[str, str]
    settings: dict[str, str]
    recipe: Recipe
    schema: Schema


def definition_record(definition: Definition) -> dict[str, Any]:
    networks = [to_record(preset, HYPERPARAMETER_KEYS) for preset in definition.recipe.presets]
    return {
        "fingerprint": definition.fingerprint,
        "given": definition.given,
        "settings": definition.settings,
        "recipe": {"networks": networks, **to_record(definition.recipe, RECIPE_KEYS)},
        "schema": schema_record(definition.schema),
    }


def definition_from(record: dict[str, Any]) -> Definition:
    presets = tuple(Hyperparameters(**to_fields(each, HYPERPARAMETER_KEYS)) for each in record["recipe"]["networks"])
    recipe = Recipe(presets, **{"matches_total": False, "refits": False} | to_fields(record["recipe"], RECIPE_KEYS))
    return Definition(record["fingerprint"], record["given"], record["settings"], recipe, schema_from(record["schema"]))


def schema_record(schema: Schema) -> dict[str, Any]:
    return to_record(schema, SCHEMA_KEYS) | {
        "columns": [to_record(column, COLUMN_KEYS) for column in schema.columns],
        "other_columns": [to_record(column, COLUMN_KEYS) for column in schema.other_columns],
        "strokes": schema.strokes and to_record(schema.strokes, STROKES_KEYS),
    }


def schema_from(record: dict[str, Any]) -> Schema:
    def columns(key: str) -> tuple[Column, ...]:
        return tuple(Column(**to_fields(column, COLUMN_KEYS)) for column in record.get(key, ()))

    return Schema(
        columns=columns("columns"),
        other_columns=columns("other_columns"),
        strokes=Strokes(**to_fields(record["strokes"], STROKES_KEYS)) if record["strokes"] else None,
        **to_fields(record, SCHEMA_KEYS),
    )
