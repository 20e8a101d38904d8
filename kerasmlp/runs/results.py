"""What a fit leaves behind: the model, its figures, and how it did on each held-out row."""

from dataclasses import dataclass, replace
from typing import Any, Self

from kerasmlp.data.trained_on import RowsToScore
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.scores import Outcomes

# The keys of metrics.json that say what a model is, and not how it did.
MODEL_KEYS = ("parameters", "widths", "members", "directions", "train_examples", "temperature", "l2_penalty")


@dataclass(frozen=True)
class Results:
    predictor: Predictor
    # The contents of metrics.json.
    metrics: dict[str, Any]
    # By split. An ensemble's validation outcomes are out of fold.
    held_out: dict[str, Outcomes]
    # After a refit: the model that the scores are of.
    scored_predictor: Predictor | None = None

    def with_test(self, test: RowsToScore) -> Self:
        """The results with the model's scores on the `test` rows, if there are any."""
        if not test.rows:
            return self
        outcomes = self.predictor.outcomes(test.rows)
        metrics = self.metrics | {"test": self.predictor.score_test(test.rows, outcomes) | test.remarks}
        return replace(self, metrics=metrics, held_out=self.held_out | {"test": outcomes})

    def with_refit(self, refit: Self) -> Self:
        """These scores, for the model of a `refit` that has trained on the test rows too."""
        of_model = {key: refit.metrics[key] for key in MODEL_KEYS}
        metrics = self.metrics | of_model | {"before_refit": {key: self.metrics[key] for key in MODEL_KEYS}}
        return replace(self, predictor=refit.predictor, metrics=metrics, scored_predictor=self.predictor)
