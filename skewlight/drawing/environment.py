"""Jinja, set up to escape everything, with the formats as filters and the charts as functions."""

from importlib import resources

import jinja2
from markupsafe import Markup

from skewlight.drawing import charts, formats

STYLESHEET = Markup((resources.files(__package__) / "static/base.css").read_text("utf-8"))


def environment(*packages: str) -> jinja2.Environment:
    """Templates come from each package's `templates` folder."""
    found = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package) for package in packages]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        extensions=["jinja2.ext.do"],
    )
    for name in ("number", "signed", "percent", "shown", "moment"):
        found.filters[name] = getattr(formats, name)
    found.filters["count"] = "{:,}".format
    for name in ("Line", "line_chart", "share_chart", "bar", "sparkline"):
        found.globals[name] = getattr(charts, name)
    found.globals |= {"stylesheet": STYLESHEET, "zip": zip}
    return found
