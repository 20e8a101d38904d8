"""Reading tables, and showing what was read as plain values."""

import numpy as np

from kerasmlp.data import sources
from kerasmlp.settings.config import Config, Reading


def load(source, **settings):
    return sources.read_training(source, Config(**{"train_data": "table", "target": "-1"} | settings))[0]


def cells(rows):
    """Give each row's levels as text, and None for a missing number."""
    return [
        [rows.texts[i][int(x)] if i in rows.texts else None if np.isnan(x) else x for i, x in enumerate(row)]
        for row in rows.values.tolist()
    ]


def predict(source, schema, **reading):
    return [row for chunk in sources.read_inputs(source, schema, Reading(**reading)) for row in cells(chunk)]
