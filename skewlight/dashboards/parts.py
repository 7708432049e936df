"""What the dashboards are made of, on Grafana's Foundation SDK."""

from collections.abc import Sequence
from typing import Any

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    timeseries,
)
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as models

from skewlight.metrics.definitions import StoredGauge

SOURCE = kinds.DataSourceRef("prometheus", "${datasource}")
OF_MODEL = 'model="$model", version=~"$version"'
OF_FEATURE = f'{OF_MODEL}, feature="$feature"'
#: An expression, and its legend.
Query = tuple[str, str]


def stored(gauge: StoredGauge, selector: str = OF_MODEL) -> str:
    """Every replica reports the same figure."""
    labels = ", ".join(gauge.value.labels)
    if not labels:
        return f"max({gauge.value.name})"
    return f"max by ({labels}) ({gauge.value.name}{{{selector}}})"


def per_second(name: str, by: str, selector: str = OF_MODEL) -> str:
    return f"sum by ({by}) (rate({name}{{{selector}}}[$__rate_interval]))"


def quantile(share: float, name: str, selector: str = OF_MODEL) -> str:
    return f"histogram_quantile({share}, {per_second(f'{name}_bucket', 'le', selector)})"


def highest(gauge: StoredGauge, most: int = 8) -> str:
    """The same features along the whole axis: those that peaked in the period shown."""
    peaks = f"max_over_time({gauge.value.name}{{{OF_MODEL}}}[$__range] @ end())"
    return f"{stored(gauge)} and on (feature) topk({most}, max by (feature) ({peaks}))"


def steps(*levels: tuple[float | None, str]) -> dashboard.ThresholdsConfig:
    found = [models.Threshold(value, color) for value, color in levels]
    return dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(found)


def _panel(
    panel: Any, title: str, text: str, unit: str, queries: Sequence[Query], now: bool
) -> Any:
    panel.title(title).description(text).unit(unit).datasource(SOURCE)
    for name, (expression, legend) in zip("ABCDEF", queries, strict=False):
        query = prometheus.Dataquery().ref_id(name).expr(expression).legend_format(legend)
        panel.with_target(query.instant() if now else query.range())
    return panel


def over_time(
    title: str, text: str, unit: str, *queries: Query, limit: float | None = None
) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).calcs([])
    tooltip = common.VizTooltipOptions().mode(kinds.TooltipDisplayMode.MULTI)
    panel = timeseries.Panel().span(12).height(8).legend(legend).line_width(2).axis_soft_min(0)
    panel.tooltip(tooltip.sort(kinds.SortOrder.DESCENDING))
    if limit is not None:
        dashed = common.GraphThresholdsStyleConfig().mode(kinds.GraphThresholdsStyleMode.DASHED)
        panel.thresholds(steps((None, "transparent"), (limit, "orange"))).thresholds_style(dashed)
    return _panel(panel, title, text, unit, queries, now=False)


def _latest() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def figure(
    title: str, text: str, unit: str, query: Query, worrying: float | None = None
) -> stat.Panel:
    levels = [] if worrying is None else [(worrying, "orange")]
    panel = stat.Panel().span(4).height(4).reduce_options(_latest())
    panel.graph_mode(kinds.BigValueGraphMode.NONE).thresholds(steps((None, "blue"), *levels))
    return _panel(panel, title, text, unit, [query], now=True)


def bars(title: str, text: str, unit: str, query: Query) -> bargauge.Panel:
    panel = bargauge.Panel().span(6).height(8).reduce_options(_latest()).min(0)
    panel.orientation(kinds.VizOrientation.HORIZONTAL).display_mode(kinds.BarGaugeDisplayMode.BASIC)
    return _panel(panel.thresholds(steps((None, "blue"))), title, text, unit, [query], now=True)


def link(title: str, url: str) -> dashboard.DashboardLink:
    return dashboard.DashboardLink(title).type(models.DashboardLinkType.LINK).url(url)


def variable(name: str, selector: str) -> dashboard.QueryVariable:
    found = dashboard.QueryVariable(name).label(name.capitalize()).datasource(SOURCE)
    found.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
    return found.sort(models.VariableSort.NATURAL_ASC).query(f"label_values({selector}, {name})")


def board(name: str, text: str, review: str, alerts_of: str = OF_MODEL) -> dashboard.Dashboard:
    """With the variables, annotations and links that all three have."""
    health = StoredGauge.HEALTH.value.name
    version = variable("version", f'{health}{{model="$model"}}').multi(True).include_all(True)
    version.all_value(".*").current(models.VariableOption(True, "All", "$__all"))
    source = dashboard.DatasourceVariable("datasource").label("Prometheus").type("prometheus")
    others = dashboard.DashboardLink("Skewlight").type(models.DashboardLinkType.DASHBOARDS)
    found = dashboard.Dashboard(f"Skewlight: {name}").uid(f"skewlight-{name.lower()}")
    found.description(text).tags(["skewlight"]).timezone("utc").time("now-6h", "now").refresh("30s")
    found.tooltip(models.DashboardCursorSync.CROSSHAIR)
    found.variables([source, variable("model", health), version])
    found.link(others.tags(["skewlight"]).include_vars(True).keep_time(True))
    for title, path in (
        ("Review: overview", "/?model=${model:percentencode}"),
        ("Review: alerts", "/alerts"),
    ):
        found.link(link(title, review + path).target_blank(True))
    for severity, color in ("page", "orange"), ("notice", "blue"):
        alerts = f'{StoredGauge.ALERTS.value.name}{{{alerts_of}, severity="{severity}"}}'
        marks = dashboard.AnnotationQuery().name(f"{severity.capitalize()}s").datasource(SOURCE)
        marks.enable(True).icon_color(color).expr(f"max by (version, kind, feature) ({alerts})")
        found.annotation(
            marks.title_format("{{kind}} {{feature}}").text_format("version {{version}}")
        )
    return found
