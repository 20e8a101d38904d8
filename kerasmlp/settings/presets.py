"""The networks of a table's ensemble. They see numbers in different ways, so their errors differ and average out.

Their figures were tuned on the training files of the benchmark's tables. `defaults.py` adds those that follow the
size of the data: the layers' width, the batch size and the number of epochs.
"""

from dataclasses import dataclass, replace

from kerasmlp.settings.hyperparameters import Hyperparameters


@dataclass(frozen=True)
class Preset:
    hidden_layers: int
    # About this many optimizer steps, whatever the number of rows.
    steps: int
    hyperparameters: Hyperparameters


COMMON = Hyperparameters(
    preset="",
    activation="relu",
    initial_variance=1.0,
    dropout=0.1,
    label_smoothing=0.01,
    optimizer="muon",
    learning_rate=0.06,
    schedule="linear",
    weight_decay=0.1,
    averaging=0.1,
    muon_on_first_layer=False,
    input_scale_rate=10.0,
    embedding_rate=0.3,
    bag_rate=3.0,
    relevance_power=0.3,
    max_one_hot_levels=16,
    embedding_size=8,
    embedding_dropout=0.3,
)

BINS = Preset(
    hidden_layers=2,
    steps=600,
    hyperparameters=replace(
        COMMON,
        preset="bins",
        learning_rate=0.08,
        first_layer_decay=0.9,
        bins=48,
        bin_scale=1.2,
    ),
)

SMOOTH = Preset(
    hidden_layers=3,
    steps=1000,
    hyperparameters=replace(
        COMMON,
        preset="smooth",
        muon_on_first_layer=True,
        first_layer_decay=0.5,
        input_scale_rate=0.0,
        value_scale=1.5,
        periodic_size=8,
        periodic_frequency=0.15,
        periodic_rate=3.0,
    ),
)

PERIODIC = Preset(
    hidden_layers=3,
    steps=600,
    hyperparameters=replace(
        COMMON,
        preset="periodic",
        activation="silu",
        weight_decay=0.05,
        first_layer_decay=0.5,
        adam_rate=0.15,
        first_layer_rate=3.0,
        relevance_power=0.4,
        bins=8,
        bin_scale=0.6,
        value_scale=1.5,
        periodic_size=8,
        periodic_frequency=0.7,
    ),
)

# It weighs all columns alike, for tables whose columns tell something only together.
DEEP = Preset(
    hidden_layers=4,
    steps=2000,
    hyperparameters=replace(
        COMMON,
        preset="deep",
        activation="silu",
        muon_on_first_layer=True,
        input_scale_rate=0.0,
        relevance_power=0.0,
    ),
)

# For rows that are nothing but words or sparse entries.
BAG = Preset(
    hidden_layers=1,
    steps=450,
    hyperparameters=replace(
        COMMON,
        preset="bag",
        activation="silu",
        dropout=0.4,
        label_smoothing=0.03,
        weight_decay=0.0,
    ),
)

# For a table that comes as a sparse matrix. No other entry can stand in for one that is dropped, as other words can.
ENCODED_TABLE = Preset(
    hidden_layers=2,
    steps=600,
    hyperparameters=replace(COMMON, preset="encoded", activation="silu", embedding_dropout=0.0, bag_rate=1.0),
)

# The most useful first, since a large table can afford only some of them.
TABLE_PRESETS = (BINS, SMOOTH, PERIODIC, DEEP)
