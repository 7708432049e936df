"""The Jinja environment that renders the review pages and the model report."""

from importlib import resources

import jinja2
from markupsafe import Markup

from skewlight.drawing import charts, formats

STYLESHEET = Markup((resources.files(__package__) / "static/base.css").read_text("utf-8"))


def environment(*packages: str) -> jinja2.Environment:
    """Return an environment that loads templates from each package's `templates` folder.

    It escapes every value, and an undefined variable is an error. Templates can use the functions
    of `formats` as filters, and can call the functions of `charts`.
    """
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package) for package in packages]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        extensions=["jinja2.ext.do"],
    )
    templates.filters |= {
        "number": formats.number,
        "signed": formats.signed,
        "percent": formats.percent,
        "shown": formats.shown,
        "moment": formats.moment,
        "duration": formats.duration,
        "count": "{:,}".format,
    }
    templates.globals |= {
        "Line": charts.Line,
        "line_chart": charts.line_chart,
        "share_chart": charts.share_chart,
        "bar": charts.bar,
        "sparkline": charts.sparkline,
        "stylesheet": STYLESHEET,
        "zip": zip,
    }
    return templates
