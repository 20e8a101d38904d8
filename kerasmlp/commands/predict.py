"""`predict`: a row of output for each row, array or picture."""

from pathlib import Path

from kerasmlp.commands.output import write_predictions
from kerasmlp.commands.run import open_run
from kerasmlp.errors import UserError
from kerasmlp.settings.options import PredictOptions


def predict(options: PredictOptions) -> None:
    run, source = open_run(options), Path(options.input).expanduser()
    output = Path(options.output).expanduser() if options.output else None
    if output and output.exists() and source.exists() and output.samefile(source):
        raise UserError(f"--output={output} is the input itself. Choose another file.")
    batches = run.prediction_columns(
        options.input, options, options.threshold, options.interval, options.keep, options.explain
    )
    write_predictions(batches, output)
