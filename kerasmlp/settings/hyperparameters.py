"""What training will do, with nothing left open. The engine sees only this."""

from dataclasses import dataclass
from typing import Any, Self

# For `directions`: as many as the pictures need, or all where that would save little.
FROM_THE_DATA = -1
# The settings that a compiled step takes as arguments.
STEP_SCALARS = ("dropout", "lookup_dropout", "label_smoothing", "warp", "input_noise", "adversarial")


@dataclass(frozen=True)
class Hyperparameters:
    """One kind of member. The fields that share a flag's name are that flag's value."""

    name: str
    optimizer: str
    learning_rate: float
    schedule: str
    batch_size: int
    epochs: int
    hidden: tuple[int, ...] = ()
    activation: str = "linear"
    dropout: float = 0.0
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    averaging: float = 0.0
    patience: int = 0
    warp: float = 0.0
    input_noise: float = 0.0
    adversarial: float = 0.0
    directions: int = 0
    precision: str = "float32"

    # Kernels start with this variance over their number of inputs or, for tables, the mean of their sides.
    initial_variance: float = 2.0
    adam_beta_2: float = 0.95
    # Whether Muon takes the first layer too. Most of a table's inputs are sparse, and learn better with Adam.
    muon_first: bool = True
    # Under Muon, all other weights use Adam at this share of the learning rate, and some at a multiple of that.
    adam_share: float = 0.1
    first_rate: float = 1.0
    scale_rate: float = 1.0
    wave_rate: float = 1.0
    embedding_rate: float = 1.0
    table_rate: float = 1.0
    # Further decay of the first kernel, as a multiple of `weight_decay`.
    first_decay: float = 0.0
    # A column's inputs start at its gain over the best column's, to this power.
    relevance: float = 0.0
    # Bins for each number, and the scales at which they and the number itself are learned.
    bins: int = 0
    bin_factor: float = 1.0
    value_factor: float = 1.0
    # Learned cosines for each number, and the spread of their first frequencies.
    waves: int = 0
    frequency: float = 0.0
    # A category with more levels is looked up: its counts, its target means, and an embedding of this width.
    most_one_hot: int = 256
    embedding: int = 0
    # The share of embeddings, words and sparse entries dropped in each step.
    lookup_dropout: float = 0.0
    # What the network makes of the --time column: "held" at the ends of its range, "ignored", or also a "trend".
    time: str = "held"

    @property
    def structure(self) -> Self:
        """All that a compiled step depends on. Of most numbers, that is only whether they are zero."""
        switches = {name: float(bool(getattr(self, name))) for name in (*STEP_SCALARS, "averaging", "weight_decay")}
        names = ("optimizer", "activation", "precision", "adam_beta_2", "muon_first")
        kept: dict[str, Any] = switches | {name: getattr(self, name) for name in names}
        return type(self)(name="", learning_rate=0, schedule="", batch_size=0, epochs=0, **kept)


@dataclass(frozen=True)
class Recipe:
    """Each kind of network that is kept trains once for each fold of the splits."""

    networks: tuple[Hyperparameters, ...]
    seed: int
    # Whether to look for dates and subjects on which the score would be worse than on random rows.
    checks_transfer: bool = False

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        networks = (Hyperparameters(**network | {"hidden": tuple(network["hidden"])}) for network in stored["networks"])
        return cls(tuple(networks), stored["seed"], stored["checks_transfer"])
