"""Filling in the template, page.html, which holds the layout and the words around the figures."""

import re
from importlib import resources

import jinja2

from kerasmlp.commands.report.evidence import Evidence
from kerasmlp.commands.report.sections import build_sections
from kerasmlp.predictor import summary, views

INDENTATION = re.compile(r"^ +", re.MULTILINE)


def render(evidence: Evidence) -> str:
    """Return the report's HTML. The template sees the fields of `evidence`, and each section by its name."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read_template),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.globals.update(summary=summary, format_score=summary.format_score, format_count=views.format_count)
    return environment.get_template("page.html").render(vars(evidence) | build_sections(evidence))


def _read_template(name: str) -> str:
    source = resources.files("kerasmlp.commands.report").joinpath(name).read_text(encoding="utf-8")
    # The indentation is for the template's readers. In the page, it would be repeated for every cell of every table.
    return INDENTATION.sub("", source)
