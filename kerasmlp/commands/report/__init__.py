"""`report`: one HTML file about a finished run, which needs no network to be read."""

from pathlib import Path

from kerasmlp.commands.report.evidence import gather_evidence
from kerasmlp.commands.run import open_run
from kerasmlp.errors import UserError, require_extra
from kerasmlp.runs import files
from kerasmlp.settings.options import ReportOptions

MAX_BYTES_TO_TITLE_END = 4096


def report(options: ReportOptions) -> str:
    """Write the report, and return a line that names it."""
    require_extra("report", "jinja2", "matplotlib")
    # This import needs the extra, so it comes after the check that explains how to install it.
    from kerasmlp.commands.report.page import render

    run = open_run(options)
    output = Path(options.output or Path(options.model_dir, "report.html")).expanduser()
    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--output takes an .html file, not {output}.")
    with files.replacing(output, _is_report) as draft:
        page = render(gather_evidence(run, options))
        # A label that came from a folder's name may hold bytes that are not valid text.
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    return f"Report: {output}"


def _is_report(path: Path) -> bool:
    """Return whether a file is an earlier report, by the title that page.html gives it."""
    with path.open("rb") as file:
        return b": kerasmlp report</title>" in file.read(MAX_BYTES_TO_TITLE_END)
