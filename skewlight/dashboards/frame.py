"""What every dashboard has around its panels: variables, links, and annotations for alerts."""

from grafana_foundation_sdk.builders.dashboard import (
    AnnotationQuery,
    Dashboard,
    DashboardLink,
    DatasourceVariable,
    QueryVariable,
)
from grafana_foundation_sdk.models import dashboard as sdk_models

from skewlight.dashboards.panels import DATA_SOURCE
from skewlight.dashboards.promql import MODEL_SELECTOR
from skewlight.metrics.definitions import StoredGauge


def new_dashboard(
    name: str, description: str, review_url: str, alert_selector: str = MODEL_SELECTOR
) -> Dashboard:
    """Return a dashboard without panels. Its graphs mark the alerts that match `alert_selector`."""
    dashboard = Dashboard(f"Skewlight: {name}").uid(f"skewlight-{name.lower()}")
    dashboard.description(description).tags(["skewlight"])
    dashboard.timezone("utc").time("now-6h", "now").refresh("30s")
    dashboard.tooltip(sdk_models.DashboardCursorSync.CROSSHAIR)
    _add_variables(dashboard)
    _add_links(dashboard, review_url)
    dashboard.annotation(_alert_annotation(alert_selector, "page", "orange"))
    dashboard.annotation(_alert_annotation(alert_selector, "notice", "blue"))
    return dashboard


def link(title: str, url: str) -> DashboardLink:
    return DashboardLink(title).type(sdk_models.DashboardLinkType.LINK).url(url)


def variable(label: str, series: str) -> QueryVariable:
    """Return a drop-down list of the values that `label` has in the selected `series`."""
    return (
        QueryVariable(label)
        .label(label.capitalize())
        .datasource(DATA_SOURCE)
        .refresh(sdk_models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(sdk_models.VariableSort.NATURAL_ASC)
        .query(f"label_values({series}, {label})")
    )


def _add_variables(dashboard: Dashboard) -> None:
    # Every version that is not retired has a health level, so that gauge lists the choices.
    health = StoredGauge.HEALTH.value.name
    data_source = DatasourceVariable("datasource").label("Prometheus").type("prometheus")
    version = variable("version", f'{health}{{model="$model"}}').multi(True).include_all(True)
    version.all_value(".*").current(sdk_models.VariableOption(True, "All", "$__all"))
    dashboard.variables([data_source, variable("model", health), version])


def _add_links(dashboard: Dashboard, review_url: str) -> None:
    other_dashboards = DashboardLink("Skewlight").type(sdk_models.DashboardLinkType.DASHBOARDS)
    dashboard.link(other_dashboards.tags(["skewlight"]).include_vars(True).keep_time(True))
    overview_url = review_url + "/?model=${model:percentencode}"
    dashboard.link(link("Review: overview", overview_url).target_blank(True))
    dashboard.link(link("Review: alerts", review_url + "/alerts").target_blank(True))


def _alert_annotation(selector: str, severity: str, color: str) -> AnnotationQuery:
    alerts = f'{StoredGauge.ALERTS.value.name}{{{selector}, severity="{severity}"}}'
    return (
        AnnotationQuery()
        .name(f"{severity.capitalize()}s")
        .datasource(DATA_SOURCE)
        .enable(True)
        .icon_color(color)
        .expr(f"max by (version, alert_id, cause, kind, feature) ({alerts})")
        .title_format("{{cause}}: {{kind}} {{feature}}")
        .text_format("Alert {{alert_id}}, version {{version}}")
    )
