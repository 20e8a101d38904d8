"""One class for each head: what a network's outputs mean, and how they are scored.

The Keras loss that trains each head is in `network/losses.py`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.predictor import calibration, scores
from kerasmlp.predictor.activations import ACTIVATIONS
from kerasmlp.predictor.schema import Label, Schema
from kerasmlp.predictor.scores import Outcomes, Scores

# Of many classes, only the commonest get a column of standardised targets.
MAX_STANDARDIZED_CLASSES = 32
MAX_RANKED_CLASSES = 20
# With one class this common, accuracy says little, and a ranking score is the headline.
IMBALANCE = 0.75
MIN_SKEW = 0.5
# Under a log link, a prediction stays within this many powers of e of the mean target.
MAX_LOG = 20.0
# From this share of zeros up, a target that is never negative gets a log link.
MANY_ZEROS = 0.3
MAX_USUAL_COUNT = 20


@dataclass(frozen=True)
class Head(ABC):
    """The model's output is `activation(raw) * scale + offset`: calibrated logits, or the target in its own units."""

    # The output of a model that ignores its input.
    baseline: tuple[float, ...]
    scale: float = 1.0
    offset: float = 0.0

    task: ClassVar[str]
    activation: ClassVar[str] = "linear"
    # The score that is followed from epoch to epoch, beside the loss.
    metric: ClassVar[str]
    # The targets' usual spread in raw units. Training divides it out, so one learning rate suits every head.
    raw_spread: ClassVar[float] = 1.0
    # About the second derivative of the loss with respect to a raw output.
    curvature: ClassVar[float]

    @classmethod
    @abstractmethod
    def fit(cls, schema: Schema, targets: np.ndarray, weights: np.ndarray, is_linear: bool) -> Self | None:
        """The head for these training targets, or None if it does not suit them."""

    @property
    def width(self) -> int:
        return len(self.baseline)

    @property
    def headline(self) -> str:
        return self.metric

    @property
    def temperature(self) -> float:
        return 1.0

    @property
    def needs_float64(self) -> bool:
        """Whether float32 would round the target coarsely, as it does a timestamp."""
        return abs(self.offset) * float(np.finfo(np.float32).eps) > 2e-4 * self.scale

    def initial_bias(self) -> np.ndarray:
        """The raw output of the baseline, with which a network starts."""
        return ((np.array(self.baseline) - self.offset) / self.scale).astype(np.float32)

    def link(self, raw: np.ndarray) -> np.ndarray:
        return ACTIVATIONS[self.activation](raw.astype(np.float64)) * self.scale + self.offset

    def calibrated(self, raw: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Self:
        """The head after temperature scaling on held-out `raw` outputs. A regression stays as it is."""
        return self

    @abstractmethod
    def training_targets(self, targets: np.ndarray) -> np.ndarray:
        """The targets as the Keras loss takes them: (rows,) for several classes, and else (rows, 1)."""

    @abstractmethod
    def standardize(self, targets: np.ndarray) -> np.ndarray:
        """(rows, a few columns): the targets, centred and scaled, for target encoding and relevance."""

    @abstractmethod
    def outcomes(self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Outcomes:
        """All that scores need of each row, which stays small however many classes there are."""

    @abstractmethod
    def summary(self, outcomes: Outcomes) -> Scores: ...

    @abstractmethod
    def predictions(self, outputs: np.ndarray, classes: np.ndarray, threshold: float) -> np.ndarray: ...

    def columns(self, outputs: np.ndarray, classes: np.ndarray, threshold: float) -> dict[str, np.ndarray]:
        """What `predict` writes."""
        return {"prediction": self.predictions(outputs, classes, threshold)}

    def score(self, outcomes: Outcomes, classes: tuple[Label, ...]) -> Scores:
        """Every score, beside the baseline's. A score that the rows leave undefined is None."""
        # The baseline's outcome depends on the target alone, so it is worked out once for each distinct one.
        distinct, positions = np.unique(outcomes.targets, return_inverse=True)
        chunks = np.array_split(distinct, 1 + len(distinct) * self.width // 2**20)
        guesses = Outcomes.join(self.outcomes(np.tile(self.baseline, (len(p), 1)), p, np.ones(len(p))) for p in chunks)
        guesses = replace(guesses[positions], weights=outcomes.weights)
        result = {"examples": len(positions), "headline": self.headline, **self.summary(outcomes)}
        result |= {"baseline": self.summary(guesses), "beats_guessing": scores.clearly_better(outcomes, guesses)}
        if classes:
            figures = scores.class_figures(outcomes, len(classes))
            result["per_class"] = [{"class": name} | row for name, row in zip(classes, figures, strict=True)]
        return result


@dataclass(frozen=True)
class Regression(Head):
    task = "regression"
    metric = "rmse"
    curvature = 2.0

    @classmethod
    def fit(cls, schema: Schema, targets: np.ndarray, weights: np.ndarray, is_linear: bool) -> Self | None:
        mean = float(np.average(targets, weights=weights))
        deviation = float(np.average((targets - mean) ** 2, weights=weights)) ** 0.5
        return cls(baseline=(mean,), scale=deviation or 1.0, offset=mean)

    def with_total(self, outcomes: Outcomes) -> Self:
        """The head under which the predictions of `outcomes` would add up to their targets."""
        predicted, true = outcomes.mean(outcomes.predicted), outcomes.mean(outcomes.targets)
        if self.activation == "linear":
            return replace(self, offset=self.offset + true - predicted)
        # A shift could make a prediction negative.
        return replace(self, scale=self.scale * true / predicted) if true > 0 and predicted > 0 else self

    def losses(self, predicted: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (predicted - targets) ** 2

    def training_targets(self, targets: np.ndarray) -> np.ndarray:
        return ((targets[:, None] - self.offset) / self.scale).astype(np.float32)

    def standardize(self, targets: np.ndarray) -> np.ndarray:
        return (targets[:, None] - self.baseline[0]) / (self.scale * self.raw_spread)

    def outcomes(self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Outcomes:
        nothing = np.zeros((len(targets), 0))
        return Outcomes(targets, weights, outputs[:, 0], self.losses(outputs[:, 0], targets), nothing, nothing)

    def summary(self, outcomes: Outcomes) -> Scores:
        variance = outcomes.mean((outcomes.targets - outcomes.mean(outcomes.targets)) ** 2)
        return {
            "loss": outcomes.loss,
            "rmse": outcomes.rmse,
            "mae": outcomes.mean(outcomes.errors),
            "r2": 1 - outcomes.rmse**2 / variance if np.ptp(outcomes.targets) and variance else None,
            "predicted_total": float(outcomes.predicted @ outcomes.weights),
            "true_total": float(outcomes.targets @ outcomes.weights),
        }

    def predictions(self, outputs: np.ndarray, classes: np.ndarray, threshold: float) -> np.ndarray:
        return outputs[:, 0].astype(np.float64 if self.needs_float64 else np.float32)


@dataclass(frozen=True)
class PositiveRegression(Regression):
    """For a skewed target that is never negative, such as a price or a count. Nor is the prediction."""

    activation = "softplus"
    # The link then bends only within a quarter of a standard deviation of zero.
    raw_spread = 4.0

    @classmethod
    def fit(cls, schema: Schema, targets: np.ndarray, weights: np.ndarray, is_linear: bool) -> Self | None:
        plain = super().fit(schema, targets, weights, is_linear)
        assert plain
        # Far from zero the link is a straight line, which would only cost precision.
        near_zero = 0 <= targets.min() < 3 * plain.scale
        if is_linear or not (near_zero and _is_skewed(targets, weights)):
            return None
        return replace(plain, scale=plain.scale / cls.raw_spread, offset=0.0)

    def initial_bias(self) -> np.ndarray:
        # This is the inverse of the softplus.
        return np.log(np.expm1(super().initial_bias().clip(1e-6, 80)))


@dataclass(frozen=True)
class Poisson(Regression):
    """For counts, and for rates that are weighted by their exposure. It has a log link, and is scored by deviance."""

    activation = "exponential"
    # The variance of a target grows with this power of its mean.
    power: ClassVar[float] = 1.0

    @classmethod
    def fit(cls, schema: Schema, targets: np.ndarray, weights: np.ndarray, is_linear: bool) -> Self | None:
        cls.require_not_negative(targets)
        mean = float(np.average(targets, weights=weights))
        return cls(baseline=(mean,), scale=mean or 1.0)

    @classmethod
    def require_not_negative(cls, targets: np.ndarray) -> None:
        if targets.min() < 0:
            raise UserError(
                f"A model with --loss={cls.__name__.lower()} takes no negative target, and there is one of "
                f"{targets.min():g}. Train a new model with --loss=squared_error."
            )

    @property
    def headline(self) -> str:
        return "deviance"

    def initial_bias(self) -> np.ndarray:
        return np.zeros(1, np.float32)

    def link(self, raw: np.ndarray) -> np.ndarray:
        return super().link(raw.clip(max=MAX_LOG))

    def standardize(self, targets: np.ndarray) -> np.ndarray:
        # The root keeps a few large targets, such as a claim on one day's exposure, from deciding everything.
        roots = np.sqrt(targets[:, None])
        return (roots - roots.mean()) / (roots.std() or 1.0)

    def losses(self, predicted: np.ndarray, targets: np.ndarray) -> np.ndarray:
        self.require_not_negative(targets)
        # A naive forecast may be 0, which no target above it could follow.
        return scores.deviance(np, targets, np.maximum(predicted, self.scale * np.exp(-MAX_LOG)), self.power)

    def summary(self, outcomes: Outcomes) -> Scores:
        return {"deviance": outcomes.loss} | super().summary(outcomes)


@dataclass(frozen=True)
class Tweedie(Poisson):
    """For amounts that are often 0, such as the cost of claims."""

    power = 1.5


@dataclass(frozen=True)
class Multiclass(Head):
    task = "multiclass"
    metric = "accuracy"
    curvature = 0.1

    @classmethod
    def fit(cls, schema: Schema, targets: np.ndarray, weights: np.ndarray, is_linear: bool) -> Self | None:
        counts = np.bincount(targets, weights / weights.mean(), len(schema.classes))
        return cls(tuple(np.log(np.where(counts > 0, counts, 0.5)).tolist()))

    @property
    def shares(self) -> np.ndarray:
        return calibration.probabilities(np.array([self.baseline]))[0]

    @property
    def headline(self) -> str:
        imbalanced = self.shares.max() >= IMBALANCE and self.width <= MAX_RANKED_CLASSES
        return "average_precision" if imbalanced else self.metric

    @property
    def temperature(self) -> float:
        return 1 / self.scale

    def calibrated(self, raw: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Self:
        return replace(self, scale=1 / calibration.fit_temperature(raw, targets, weights))

    def training_targets(self, targets: np.ndarray) -> np.ndarray:
        return targets.astype(np.float32)

    def standardize(self, targets: np.ndarray) -> np.ndarray:
        common = np.argsort(-self.shares, kind="stable")[: min(self.width, MAX_STANDARDIZED_CLASSES)]
        shares = self.shares[common]
        return ((targets[:, None] == common) - shares) / np.sqrt(shares @ (1 - shares))

    def decide(self, outputs: np.ndarray, threshold: float = 0.5) -> np.ndarray:
        return outputs.argmax(axis=1)

    def outcomes(self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Outcomes:
        logs = calibration.log_probabilities(outputs)
        predicted = self.decide(outputs)
        rows = np.arange(len(targets))
        uncalibrated = calibration.log_probabilities(outputs / self.scale) if self.scale != 1 else logs
        claimed = predicted if self.width > 1 else 1
        confidence = np.exp(np.column_stack([logs[rows, claimed], uncalibrated[rows, claimed]]))
        ranking = logs[:, -self.width :] if self.width <= MAX_RANKED_CLASSES else np.zeros((len(rows), 0))
        return Outcomes(targets, weights, predicted, -logs[rows, targets], confidence, ranking)

    def summary(self, outcomes: Outcomes) -> Scores:
        figures: Scores = {"loss": outcomes.loss, "accuracy": outcomes.accuracy}
        if self.width == 1 or self.headline != self.metric:
            figures |= scores.ranking_scores(outcomes)
        return figures

    def columns(self, outputs: np.ndarray, classes: np.ndarray, threshold: float) -> dict[str, np.ndarray]:
        shares = np.ascontiguousarray(calibration.probabilities(outputs).T, np.float32)
        named = {f"probability_{name}": column for name, column in zip(classes.tolist(), shares, strict=True)}
        return super().columns(outputs, classes, threshold) | named

    def predictions(self, outputs: np.ndarray, classes: np.ndarray, threshold: float) -> np.ndarray:
        return classes[self.decide(outputs, threshold)]


@dataclass(frozen=True)
class Binary(Multiclass):
    """One logit: that of the positive class, which is the second."""

    task = "binary"

    @classmethod
    def fit(cls, schema: Schema, targets: np.ndarray, weights: np.ndarray, is_linear: bool) -> Self | None:
        both = super().fit(schema, targets, weights, is_linear)
        assert both
        negative, positive = both.baseline
        return cls((positive - negative,))

    def training_targets(self, targets: np.ndarray) -> np.ndarray:
        return targets[:, None].astype(np.float32)

    def decide(self, outputs: np.ndarray, threshold: float = 0.5) -> np.ndarray:
        return (calibration.probabilities(outputs)[:, 1] >= threshold).astype(np.int64)

    def summary(self, outcomes: Outcomes) -> Scores:
        positive = scores.class_figures(outcomes, 2)[1]
        return super().summary(outcomes) | {name: positive[name] for name in ("precision", "recall")}


# Of a task's heads, the first that suits the targets is taken.
HEADS: tuple[type[Head], ...] = (PositiveRegression, Regression, Binary, Multiclass)
# By the value of --loss, the heads that go with one loss alone.
LOG_LINK_HEADS: dict[str | None, type[Head]] = {"poisson": Poisson, "tweedie": Tweedie}


def fit_head(
    schema: Schema, targets: np.ndarray, weights: np.ndarray, is_linear: bool, loss: str | None = None
) -> Head:
    heads = [LOG_LINK_HEADS[loss]] if loss in LOG_LINK_HEADS else [head for head in HEADS if head.task == schema.task]
    return next(filter(None, (head.fit(schema, targets, weights, is_linear) for head in heads)))


def suitable_loss(targets: np.ndarray, weights: np.ndarray) -> str:
    """A regression's default --loss: "poisson" for counts and rates, and "tweedie" for amounts that are often 0."""
    if targets.min() != 0 or not _is_skewed(targets, weights):
        return "squared_error"
    # A rate times its exposure is a count, or nearly so if it was rounded for a file.
    counts = targets if (targets % 1 == 0).all() else targets * weights
    are_whole = (np.abs(counts - counts.round()) <= 0.01 * counts.clip(max=1)).all()
    # Large whole numbers are mostly amounts, such as of money, which vary far more than counts do.
    if are_whole and np.median(counts[counts > 0]) <= MAX_USUAL_COUNT:
        return "poisson"
    return "tweedie" if np.average(targets == 0, weights=weights) >= MANY_ZEROS else "squared_error"


def _is_skewed(targets: np.ndarray, weights: np.ndarray) -> bool:
    deviations = targets - np.average(targets, weights=weights)
    deviations /= np.average(deviations**2, weights=weights) ** 0.5 or 1.0
    return bool(np.average(deviations**3, weights=weights) > MIN_SKEW)
