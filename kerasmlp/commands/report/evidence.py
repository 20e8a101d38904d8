"""The rows that a report rests on: how the model did on them and, where the data is at hand, their features."""

from dataclasses import dataclass, replace

import numpy as np

from kerasmlp.commands.run import Run
from kerasmlp.console import note
from kerasmlp.errors import RunError, UserError
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.scores import Outcomes, Scores
from kerasmlp.settings.config import IN_MEMORY
from kerasmlp.settings.options import ReportOptions


@dataclass(frozen=True)
class Evidence:
    run: Run
    validation: Outcomes | None
    # The rest is of the test rows, or else of the validation rows.
    split: str
    outcomes: Outcomes | None
    scores: Scores
    clusters: np.ndarray | None
    # The rows themselves, or why they cannot be had.
    rows: Rows | None = None
    missing: str = ""


def gather(run: Run, options: ReportOptions) -> Evidence:
    stored = run.folder.read_held_out()
    validation, split = stored.get("validation"), "test" if "test" in stored else "validation"
    if options.test_data:
        rows = run.read_labelled(options.test_data, options)
        outcomes = run.outcomes(rows)
        return Evidence(run, validation, "test", outcomes, run.predictor.score(outcomes), rows.read_clusters(), rows)
    clusters = run.folder.read_clusters().get(split) if run.schema.group or run.schema.time else None
    evidence = Evidence(run, validation, split, stored.get(split), run.metrics[split], clusters)
    if not stored or run.schema.source == "sparse":
        return evidence
    try:
        dataset = run.reload_dataset(options.data_dir)
    except (UserError, RunError, OSError) as error:
        note(f"Leaving out what needs the examples themselves. {error}")
        # The error's own words may quote a cell.
        why = "came from Python" if run.config.train_data == IN_MEMORY else "is gone or has changed"
        return replace(evidence, missing=f"The run's data {why}.")
    return replace(evidence, rows=getattr(dataset, split))
