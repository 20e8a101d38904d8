"""The rows that a report rests on: the model's outputs for them and, where the data is at hand, their features."""

from dataclasses import dataclass, replace

import numpy as np

from kerasmlp.data.dataset import Examples
from kerasmlp.console import note
from kerasmlp.errors import RunError, UserError
from kerasmlp.settings.options import ReportOptions
from kerasmlp.model.scores import Scores, score
from kerasmlp.commands.prediction import Run
from kerasmlp.commands.recording import read_held_out


@dataclass(frozen=True)
class Scored:
    split: str
    outputs: np.ndarray
    targets: np.ndarray
    scores: Scores


@dataclass(frozen=True)
class Evidence:
    run: Run
    # The test rows, or else the validation rows.
    scored: Scored | None
    validation: Scored | None
    # The scored rows with their features, or why they cannot be had.
    examples: Examples | None = None
    missing: str = ""


def gather(run: Run, options: ReportOptions) -> Evidence:
    stored = {split: Scored(split, *arrays, run.metrics[split]) for split, arrays in read_held_out(run.folder).items()}
    validation = stored.get("validation")
    if options.test_data:
        examples = run.read_examples(options.test_data, options)
        outputs, targets = run.forward(examples.chunks()), examples.read_targets()
        scores = score(outputs, targets, run.schema, run.metrics["trivial_output"])
        return Evidence(run, Scored("test", outputs, targets, scores), validation, examples)
    evidence = Evidence(run, stored.get("test", validation), validation)
    if not evidence.scored:
        return evidence
    try:
        return replace(evidence, examples=getattr(run.reload_dataset(options.data_dir), evidence.scored.split))
    except (UserError, RunError, OSError) as error:
        note(f"Leaving out what needs the examples themselves. {error}")
        return replace(evidence, missing=str(error))
