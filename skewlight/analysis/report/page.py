"""Renders a report's JSON as HTML: for the web pages, or as a file that stands alone."""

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
    templates = environment("skewlight.analysis.report")
    templates.globals |= {"charts": charts, "words": wording, "report_stylesheet": STYLESHEET}
    return templates


def report_body(report: dict[str, Any]) -> Markup:
    """The report as part of a page, which must link the main stylesheet and `STYLESHEET`."""
    return Markup(_templates().get_template("report_body.html").render(report=report))


def report_file(report: dict[str, Any]) -> str:
    """The report as a whole page, with its styles inside."""
    return _templates().get_template("report_file.html").render(report=report)
