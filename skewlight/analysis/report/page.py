"""The report as HTML, from its JSON."""

from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from skewlight.analysis import wording
from skewlight.analysis.report import charts
from skewlight.drawing.environment import environment

STYLESHEET = Markup((resources.files(__package__) / "static/report.css").read_text("utf-8"))


@cache
def _templates() -> jinja2.Environment:
    found = environment("skewlight.analysis.report")
    found.globals |= {"charts": charts, "words": wording, "report_stylesheet": STYLESHEET}
    return found


def report_body(report: dict[str, Any]) -> Markup:
    """For a page that links both stylesheets."""
    return Markup(_templates().get_template("report_body.html").render(report=report))


def report_file(report: dict[str, Any]) -> str:
    return _templates().get_template("report_file.html").render(report=report)
