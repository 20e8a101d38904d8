"""`report`: one HTML file about a finished run, which needs no network to be read."""

from pathlib import Path

from kerasmlp.runs import files
from kerasmlp.settings.config import Config
from kerasmlp.errors import UserError, require_extra
from kerasmlp.settings.options import ReportOptions
from kerasmlp.commands.prediction import Run
from kerasmlp.commands.report.evidence import gather


def report(options: ReportOptions) -> str:
    """Write the report, and return a line that names it."""
    require_extra("report", "jinja2", "matplotlib")
    from kerasmlp.commands.report.page import render

    run = Run(options.model_dir)
    output = Path(options.output).expanduser() if options.output else run.folder.path / "report.html"
    _refuse_to_replace_data(output, run.config, options)
    page = render(gather(run, options))
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with files.atomic(output) as draft:
            # A label that came from a folder's name may hold bytes that are no text.
            draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UserError(f"Cannot write {output}: {error.strerror}. Choose another file with --output.") from None
    return f"Report: {output}"


def _refuse_to_replace_data(output: Path, config: Config, options: ReportOptions) -> None:
    # None of a run's own files has such a name.
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
        raise UserError(f"--output takes an .html file, not {output}.")
    for name in filter(None, (config.train_data, config.test_data, options.test_data)):
        data = Path(name).expanduser()
        if output.exists() and data.exists() and output.samefile(data):
            raise UserError(f"{output} is the data itself. Choose another file with --output.")
