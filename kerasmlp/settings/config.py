"""The settings of a training run: each one's default, help and validation, once."""

import codecs
import os
import re
from dataclasses import dataclass

from kerasmlp.errors import UserError, suggest
from kerasmlp.settings.spec import Settings, setting

# Each needs a NumPy version in `predictor/activations.py`.
ACTIVATIONS = ("relu", "gelu", "silu", "tanh", "sigmoid", "elu", "selu", "leaky_relu", "softplus", "linear")
# Each needs its Keras function in `network/losses.py`.
REGRESSION_LOSSES = ("squared_error", "absolute_error", "poisson", "tweedie")
EFFORTS = ("low", "medium", "high")
SEED = (lambda value: 0 <= value < 2**31, "from 0 to 2^31 - 1")
COLUMN_SETTINGS = ("target", "ignore", "categorical", "numeric", "group", "time", "weights")
# These say where and how fast a run goes, not what it computes, so they may change when it resumes.
# The data is compared by its fingerprint, not by its path.
RUNTIME_SETTINGS = (
    *("model_dir", "data_dir", "train_data", "validation_data", "test_data", "init_from"),
    *("checkpoint_secs", "distribution_strategy", "num_gpus", "tpu", "slab_mb", "profile"),
)
BUILT_IN_MODELS = ("linear", "mlp")
# A model of the user's own that is compiled has settled these itself.
COMPILE_SETTINGS = ("optimizer", "learning_rate", "schedule", "weight_decay", "label_smoothing", "loss")
# These shape the built-in networks alone.
BUILT_IN_SETTINGS = ("hidden", "dropout", "directions", "averaging", "warp", "input_noise", "adversarial")
NEUTRAL = {"activation": "linear", "effort": "low"}
# Stands for --train_data, --test_data or --model where Python passed the examples or the model themselves.
IN_MEMORY = "<in memory>"
POSITIVE = (lambda value: value > 0, "above 0")
NOT_NEGATIVE = (lambda value: value >= 0, "0 or more")
FRACTION = (lambda value: 0 <= value < 1, "at least 0 and below 1")


def _is_encoding(name: str) -> bool:
    try:
        return bool(codecs.lookup(name))
    except LookupError:
        return False


@dataclass(frozen=True)
class Reading(Settings):
    """How to read a table, where the file alone cannot say."""

    encoding: str = setting(
        "utf-8", str, "Text encoding of a CSV file, such as cp1252 or utf-16.", valid=(_is_encoding, "a known encoding")
    )
    header: str = setting("auto", str, "Whether a CSV file has a row of column names.", choices=("auto", "yes", "no"))
    decimal: str = setting("auto", str, "The decimal mark in a CSV file.", choices=("auto", "point", "comma"))
    date_order: str = setting("auto", str, "How to read a date like 01/02/2024.", choices=("auto", "dmy", "mdy"))
    time_zone: str = setting("", str, "The zone of times written with no offset, such as Europe/Paris or +01:00.")
    sheet: str = setting("", str, "The sheet of a workbook to read: the first by default.")


TABLE_SETTINGS = (*COLUMN_SETTINGS, *Reading.specs())


@dataclass(frozen=True)
class Config(Reading):
    """Everything that defines a run. `defaults.resolve` fills in what is None once the data is known."""

    model: str = setting("mlp", str, "linear, mlp, or a Keras model of your own: FILE.py:FUNCTION or FILE.keras.")
    backbone: str | None = setting(
        None,
        str,
        "For photographs, a frozen KerasHub model under the dense layers, such as hf://facebook/dinov2-small.",
    )
    effort: str | None = setting(
        None, str, "On a table: one network, an ensemble (the default), or the most accurate one.", choices=EFFORTS
    )
    hidden: tuple[int, ...] | None = setting(
        None, int, "Widths of the hidden layers, such as 512,256.", many=True, valid=POSITIVE
    )
    activation: str | None = setting(None, str, "The hidden layers' activation.", choices=ACTIVATIONS)
    dropout: float | None = setting(None, float, "Share of hidden units dropped in each step.", valid=FRACTION)
    init_from: str | None = setting(None, str, "A finished run whose model training starts from.")

    dataset: str | None = setting(None, str, "A tensorflow-datasets image set; mnist unless --train_data is given.")
    data_dir: str | None = setting(None, str, "Where tfds keeps data; else TFDS_DATA_DIR or ~/tensorflow_datasets.")
    train_data: str | None = setting(
        None, str, "A table, an .npz file, a folder with one subfolder of pictures a class, or a list of pictures."
    )
    validation_data: str | None = setting(None, str, "Labelled examples to validate on, instead of a share of those.")
    test_data: str | None = setting(None, str, "Labelled examples to score on, in the form of the training data.")
    target: str | None = setting(None, str, "The table's column to predict: a name, or a position such as -1.")
    ignore: tuple[str, ...] = setting((), str, "Columns to leave out.", many=True)
    categorical: tuple[str, ...] = setting((), str, "Columns to use as categories, whatever they look like.", many=True)
    numeric: tuple[str, ...] = setting((), str, "Columns to use as numbers, even if they look like codes.", many=True)
    group: str | None = setting(None, str, "A column whose equal values stay on one side of every split.")
    time: str | None = setting(None, str, "A column that orders the rows: the latest are the test rows.")
    weights: str | None = setting(None, str, "A column with each row's weight in the loss and the scores.")
    positive: str | None = setting(None, str, "The positive class of two: 1, yes or true, or else the rarer.")
    picture_size: int | None = setting(
        None, int, "Side, in pixels, of the square that a folder's pictures are scaled to.", valid=POSITIVE
    )
    task: str = setting("auto", str, "What to predict.", choices=("auto", "regression", "binary", "multiclass"))
    validation_split: float | None = setting(
        None, float, "Share of the training rows held out to validate: 0.1, or an ensemble's folds.", valid=FRACTION
    )
    test_split: float | None = setting(
        None, float, "Share of --train_data held out to test: 0.2 unless --test_data is given.", valid=FRACTION
    )
    split_seed: int | None = setting(None, int, "Seed of the splits: --seed by default.", valid=SEED)

    epochs: int | None = setting(None, int, "Passes over the training rows.", valid=POSITIVE)
    batch_size: int | None = setting(None, int, "Rows in a step, over all replicas together.", valid=POSITIVE)
    loss: str | None = setting(
        None,
        str,
        "For regression, the loss to train on. Counts and amounts with many zeros get their own.",
        choices=REGRESSION_LOSSES,
    )
    optimizer: str | None = setting(None, str, "The optimizer.", choices=("adam", "sgd", "muon"))
    learning_rate: float | None = setting(None, float, "The peak learning rate.", valid=POSITIVE)
    schedule: str | None = setting(
        None,
        str,
        "The learning rate's course; a decay to 0 follows a warm-up.",
        choices=("constant", "linear", "cosine"),
    )
    weight_decay: float | None = setting(
        None,
        float,
        "Decoupled weight decay of the kernels. 0 also turns off a linear model's L2 penalty.",
        valid=NOT_NEGATIVE,
    )
    label_smoothing: float | None = setting(None, float, "Share of a label spread over all classes.", valid=FRACTION)
    averaging: float | None = setting(
        None, float, "Keep a moving average of the weights, over this share of the run's steps.", valid=FRACTION
    )
    patience: int | None = setting(
        None, int, "Keep the best epoch, and stop after this many with no gain; 0 keeps the last.", valid=NOT_NEGATIVE
    )
    warp: float = setting(0.0, float, "Strength of affine and elastic warps; 1 suits digits.", valid=NOT_NEGATIVE)
    input_noise: float = setting(0.0, float, "Standard deviation of noise on the scaled inputs.", valid=NOT_NEGATIVE)
    adversarial: float = setting(0.0, float, "Largest L2 norm of adversarial noise on them.", valid=NOT_NEGATIVE)
    directions: int | None = setting(
        None, int, "Principal directions of pictures that the first layer learns in; 0 is all.", valid=NOT_NEGATIVE
    )
    precision: str = setting("float32", str, "Precision of the matrix products.", choices=("float32", "bfloat16"))
    seed: int = setting(0, int, "Seed of the splits, weights, order and noise.", valid=SEED)

    model_dir: str | None = setting(None, str, "The run's folder; in training, a new one under runs/ by default.")
    checkpoint_secs: float = setting(30.0, float, "Seconds between checkpoints; 0 is every epoch.", valid=NOT_NEGATIVE)
    distribution_strategy: str = setting(
        "auto", str, "Where to train.", choices=("auto", "one_device", "mirrored", "multi_worker_mirrored", "tpu")
    )
    num_gpus: int | None = setting(None, int, "GPUs to use: one by default, 0 for the CPU.", valid=NOT_NEGATIVE)
    tpu: str | None = setting(None, str, "The TPU to train on: local, a grpc:// address or a Cloud TPU's name.")
    slab_mb: int | None = setting(
        None, int, "Megabytes of training rows on the device at one time: 1,024, or a quarter of a GPU.", valid=POSITIVE
    )
    profile: bool = setting(False, bool, "Record a trace of one epoch for TensorBoard's profiler.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model not in (*BUILT_IN_MODELS, IN_MEMORY) and not re.search(r"\.keras$|\.py:\w+$", self.model):
            raise UserError(
                f"--model must be linear, mlp, FILE.py:FUNCTION or FILE.keras, not {self.model!r}."
                f"{suggest(self.model, BUILT_IN_MODELS)}"
            )
        for conflict, message in self._conflicts():
            if conflict:
                raise UserError(message)

    @property
    def has_own_model(self) -> bool:
        return self.model not in BUILT_IN_MODELS

    @property
    def uses_workers(self) -> bool:
        if self.distribution_strategy == "auto" and not self.tpu:
            return os.environ.get("TF_CONFIG", "") not in ("", "{}")
        return self.distribution_strategy == "multi_worker_mirrored"

    def _conflicts(self) -> list[tuple[object, str]]:
        """Pair each combination that cannot take effect with its message. Neutral values are always fine."""
        linear = self.model == "linear"
        no_layers = "has no effect on --model=linear, which has no hidden layers."
        strategy = self.distribution_strategy
        own_data_only = list(filter(self.differs_from_default, ("test_data", "validation_data", *TABLE_SETTINGS)))
        built_in_only = [name for name in BUILT_IN_SETTINGS if getattr(self, name)]
        built_in_only += [name for name, neutral in NEUTRAL.items() if getattr(self, name) not in (None, neutral)]
        return [
            (
                self.has_own_model and built_in_only,
                f"--{''.join(built_in_only[:1])} is for the built-in networks, and has no effect on your own model.",
            ),
            (
                self.init_from and (self.has_own_model or self.backbone),
                "--init_from keeps that run's network, so it cannot go with --backbone or a model of your own.",
            ),
            (
                not self.train_data and own_data_only,
                f"--{''.join(own_data_only[:1])} has no effect without --train_data.",
            ),
            (not self.train_data and self.task == "regression", "--task=regression needs --train_data."),
            (linear and self.hidden, f"--hidden {no_layers}"),
            (linear and self.activation not in (None, "linear"), f"--activation {no_layers}"),
            (linear and self.dropout, f"--dropout {no_layers}"),
            (linear and self.optimizer == "muon", f"--optimizer=muon {no_layers}"),
            (self.model == "mlp" and self.hidden == (), "--hidden needs a width; --model=linear has no hidden layers."),
            (self.dataset and self.train_data, "Give --dataset or --train_data, not both."),
            (
                self.data_dir and self.train_data,
                "--data_dir is for a tfds --dataset and has no effect on --train_data.",
            ),
            (self.validation_data and self.validation_split, "Give --validation_data or --validation_split, not both."),
            (linear and self.directions, f"--directions {no_layers}"),
            (linear and self.effort not in (None, "low"), "--effort has no effect on --model=linear."),
            (self.test_data and self.test_split, "Give --test_data or --test_split, not both."),
            (
                self.patience and self.validation_split == 0 and not self.validation_data,
                "--patience needs validation rows: raise --validation_split.",
            ),
            (self.task == "regression" and self.label_smoothing, "--label_smoothing has no effect on regression."),
            (self.tpu and strategy not in ("auto", "tpu"), f"--tpu conflicts with --distribution_strategy={strategy}."),
            (strategy == "tpu" and not self.tpu, "--distribution_strategy=tpu needs --tpu (on a TPU VM, --tpu=local)."),
            (self.tpu and self.num_gpus, "Give --tpu or --num_gpus, not both."),
            (strategy == "one_device" and (self.num_gpus or 0) > 1, "one_device cannot use --num_gpus above 1."),
        ]
