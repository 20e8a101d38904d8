"""What a fit leaves behind: the model, its figures, and how it did on each held-out row."""

from dataclasses import dataclass, replace
from typing import Any, Self

from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.scores import Outcomes


@dataclass(frozen=True)
class Results:
    predictor: Predictor
    # The contents of metrics.json.
    metrics: dict[str, Any]
    # By split. An ensemble's validation outcomes are out of fold.
    held_out: dict[str, Outcomes]

    def with_test(self, rows: Rows) -> Self:
        """The results with the model's scores on the test `rows`, if there are any."""
        if not rows:
            return self
        outcomes = self.predictor.outcomes(rows)
        metrics = self.metrics | {"test": self.predictor.score(outcomes)}
        return replace(self, metrics=metrics, held_out=self.held_out | {"test": outcomes})
