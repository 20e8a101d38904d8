"""The rows that a report rests on: how the model did on them and, where the data is at hand, their features."""

from dataclasses import dataclass, replace

import numpy as np

from kerasmlp.commands.run import Run, outcomes_of
from kerasmlp.console import note
from kerasmlp.errors import RunError, UserError
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.scores import Outcomes, Scores
from kerasmlp.settings.config import IN_MEMORY
from kerasmlp.settings.options import ReportOptions


@dataclass(frozen=True)
class Evidence:
    """A run, and its results on the split that the report describes.

    Attributes:
        run: The finished run.
        model: The model behind the outcomes. Under --time, that of the run's own rows is not the saved one.
        validation: The outcomes on its validation rows, if it has any. A decision threshold is chosen on these.
        split: "test", or "validation" if there are no test rows. The fields below are those of this split.
        outcomes: How the model did on each row, or None if no rows were held out.
        scores: The scores of those outcomes.
        clusters: Shape (rows,). Each row's group or period, for a run with `--group` or `--time`.
        rows: The rows with their features, if they were read.
        earlier_rows: The rows that the model trained on, if the run's data was read.
        why_no_rows: A sentence for the page, if reading the rows failed.
    """

    run: Run
    model: Predictor
    validation: Outcomes | None
    split: str
    outcomes: Outcomes | None
    scores: Scores
    clusters: np.ndarray | None
    rows: Rows | None = None
    earlier_rows: Rows | None = None
    why_no_rows: str = ""


def gather_evidence(run: Run, options: ReportOptions) -> Evidence:
    """Score `--test_data` if it is given, and otherwise read the results that training stored."""
    held_out = run.folder.read_held_out()
    validation = held_out.get("validation")
    if options.test_data:
        test = run.read_to_score(options.test_data, options)
        outcomes = outcomes_of(run.predictor, test.rows)
        scores = run.predictor.score_test(test.rows, outcomes) | test.remarks
        return Evidence(run, run.predictor, validation, "test", outcomes, scores, test.rows.read_clusters(), test.rows)

    split = "test" if "test" in held_out else "validation"
    clusters = None
    if run.schema.group or run.schema.time:
        clusters = run.folder.read_clusters().get(split)
    evidence = Evidence(run, run.scored_predictor, validation, split, held_out.get(split), run.metrics[split], clusters)
    if not held_out or run.schema.source == "sparse":
        return evidence
    return _with_rows(evidence, options.data_dir)


def _with_rows(evidence: Evidence, data_dir: str | None) -> Evidence:
    """Read the run's data again, since its folder keeps no features."""
    run = evidence.run
    try:
        dataset = run.reload_dataset(data_dir)
    except (UserError, RunError, OSError) as error:
        note(f"Leaving out what needs the examples themselves. {error}")
        # The error's message stays off the page, because it may quote a cell of private data.
        reason = "came from Python" if run.config.train_data == IN_MEMORY else "is gone or has changed"
        return replace(evidence, why_no_rows=f"The run's data {reason}.")
    if evidence.split == "validation":
        return replace(evidence, rows=dataset.validation)
    # Earlier releases left no row out of their scores.
    rows = dataset.test_to_score.rows if "trained_on" in evidence.scores else dataset.test
    return replace(evidence, rows=rows, earlier_rows=dataset.known_rows)
