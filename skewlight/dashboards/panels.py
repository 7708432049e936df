"""The three kinds of panel that the dashboards use, built with Grafana's Foundation SDK.

A dashboard is 24 columns wide, and a panel's `span` is its width in columns. A `unit` is one of
Grafana's unit ids, such as "percentunit" for a share or "cps" for counts per second.
"""

from collections.abc import Sequence
from string import ascii_uppercase

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    timeseries,
)
from grafana_foundation_sdk.models import common as common_models
from grafana_foundation_sdk.models.dashboard import Threshold, ThresholdsMode

#: The Prometheus that the viewer has chosen in the dashboard's `datasource` variable.
DATA_SOURCE = common_models.DataSourceRef("prometheus", "${datasource}")
#: A PromQL expression, and the legend of its series.
Query = tuple[str, str]


def time_series_panel(
    title: str, description: str, unit: str, *queries: Query, threshold: float | None = None
) -> timeseries.Panel:
    """Return a graph over time, with a dashed line at `threshold`."""
    legend = common.VizLegendOptions().show_legend(True).calcs([])
    tooltip = common.VizTooltipOptions().mode(common_models.TooltipDisplayMode.MULTI)
    panel = timeseries.Panel().span(12).height(8).legend(legend).line_width(2).axis_soft_min(0)
    panel.tooltip(tooltip.sort(common_models.SortOrder.DESCENDING))
    if threshold is not None:
        dashed = common_models.GraphThresholdsStyleMode.DASHED
        panel.thresholds(_thresholds("transparent", orange_from=threshold))
        panel.thresholds_style(common.GraphThresholdsStyleConfig().mode(dashed))
    _set_content(panel, title, description, unit, queries, instant=False)
    return panel


def stat_panel(
    title: str, description: str, unit: str, query: Query, warn_from: float | None = None
) -> stat.Panel:
    """Return a panel that shows the current value, in orange if it is at least `warn_from`."""
    panel = stat.Panel().span(4).height(4).reduce_options(_latest_value())
    panel.graph_mode(common_models.BigValueGraphMode.NONE)
    panel.thresholds(_thresholds("blue", orange_from=warn_from))
    _set_content(panel, title, description, unit, [query], instant=True)
    return panel


def bar_panel(title: str, description: str, unit: str, query: Query) -> bargauge.Panel:
    """Return a panel that shows the current value of each series as a horizontal bar."""
    panel = bargauge.Panel().span(6).height(8).reduce_options(_latest_value()).min(0)
    panel.orientation(common_models.VizOrientation.HORIZONTAL)
    panel.display_mode(common_models.BarGaugeDisplayMode.BASIC)
    panel.thresholds(_thresholds("blue"))
    _set_content(panel, title, description, unit, [query], instant=True)
    return panel


def _set_content(
    panel: timeseries.Panel | stat.Panel | bargauge.Panel,
    title: str,
    description: str,
    unit: str,
    queries: Sequence[Query],
    instant: bool,
) -> None:
    """Add the texts and the queries. An instant query reads only the end of the period shown."""
    panel.title(title).description(description).unit(unit).datasource(DATA_SOURCE)
    for letter, (expression, legend) in zip(ascii_uppercase, queries, strict=False):
        target = prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(legend)
        panel.with_target(target.instant() if instant else target.range())


def _thresholds(base_color: str, orange_from: float | None = None) -> dashboard.ThresholdsConfig:
    steps = [Threshold(None, base_color)]
    if orange_from is not None:
        steps.append(Threshold(orange_from, "orange"))
    return dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps)


def _latest_value() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])
