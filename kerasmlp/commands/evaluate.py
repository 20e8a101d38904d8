"""`evaluate`: a run's scores on its own test rows, or on other labelled data."""

from kerasmlp.commands.run import open_run
from kerasmlp.predictor.summary import format_evaluation
from kerasmlp.settings.options import ScoringOptions


def evaluate(options: ScoringOptions) -> str:
    run = open_run(options)
    return format_evaluation(run.score(options.test_data, options, options.data_dir))
