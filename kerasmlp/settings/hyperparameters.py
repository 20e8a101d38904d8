"""What training will do, with nothing left open."""

from dataclasses import dataclass

# For a setting that training works out. `directions` then gets as many principal components as the pictures need, or
# none where that would save little.
FROM_THE_DATA = -1


@dataclass(frozen=True)
class Hyperparameters:
    """How one network is built and trained. A field that shares a flag's name holds that flag's value."""

    preset: str
    optimizer: str = "adam"
    learning_rate: float = 0.001
    schedule: str = "constant"
    batch_size: int = 128
    epochs: int = 1
    hidden: tuple[int, ...] = ()
    activation: str = "linear"
    # For regression. Classes always get the cross-entropy.
    loss: str | None = None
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

    # Kernels start with this variance over their number of inputs or, for tables, over the mean of their two sides.
    initial_variance: float = 2.0
    adam_beta_2: float = 0.95
    # Whether a linear model learns on whitened features, and so reaches the minimum of its loss.
    whitening: bool = True
    # On such a model's weights. FROM_THE_DATA stands for the one that does best in cross-validation.
    l2_penalty: float = 0.0

    # Muon updates the hidden kernels. Most of a table's features are sparse, and their kernel may do better with Adam.
    muon_on_first_layer: bool = True
    # Under Muon, Adam updates all other weights at this share of the learning rate.
    adam_rate: float = 0.1
    # Some weights get a multiple of that share.
    first_layer_rate: float = 1.0
    input_scale_rate: float = 1.0
    periodic_rate: float = 1.0
    embedding_rate: float = 1.0
    bag_rate: float = 1.0
    # Under Muon, further decay of the first kernel, as a multiple of `weight_decay`.
    first_layer_decay: float = 0.0

    # A column's features start at its relevance over the best column's, to this power. With 0, all start alike.
    relevance_power: float = 0.0
    # Piecewise-linear bins for each number, and the scales at which they and the number itself start.
    bins: int = 0
    bin_scale: float = 1.0
    value_scale: float = 1.0
    # Each number's periodic embedding: how many cosines, and the spread of their initial frequencies.
    periodic_size: int = 0
    periodic_frequency: float = 0.0
    # A category with more levels is target-encoded, and gets an embedding of `embedding_size`.
    max_one_hot_levels: int = 256
    embedding_size: int = 0
    # The share of embeddings, words and sparse entries that is dropped in each step.
    embedding_dropout: float = 0.0


@dataclass(frozen=True)
class Recipe:
    """All the networks of a run. Each preset trains one member for each fold of the splits."""

    presets: tuple[Hyperparameters, ...]
    seed: int
    # Whether a regression is calibrated to its training rows' total, and whether under --time the model is fitted
    # again with its test rows. A run that an earlier release began does neither, and so ends as it would have.
    matches_total: bool = True
    refits: bool = True
