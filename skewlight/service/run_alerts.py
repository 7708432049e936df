"""Which alerts make a run on files fail, for the option `--fail-on`."""

from collections.abc import Collection
from typing import Any

from skewlight.alerts.records import read_alerts
from skewlight.store.database import Database

_SEVERITIES_BY_CHOICE = {"page": ("page",), "notice": ("page", "notice")}


class FailingAlerts:
    """Create this before the run, so that it can tell the run's alerts from earlier ones."""

    def __init__(self, database: Database, least_severity: str):
        self._database = database
        self._severities = _SEVERITIES_BY_CHOICE[least_severity]
        self._earlier_ids = {alert["id"] for alert in self._severe_alerts()}

    def read(self, model_names: Collection[str]) -> list[dict[str, Any]]:
        """The alerts that the run raised, and those that are still unresolved after it.

        The second kind keeps a scheduler's retry from succeeding. A silenced alert is left out.
        """
        return [
            alert
            for alert in self._severe_alerts()
            if alert["model"] in ("", *model_names)
            and alert["state"] != "silenced"
            and (alert["state"] != "resolved" or alert["id"] not in self._earlier_ids)
        ]

    def _severe_alerts(self) -> list[dict[str, Any]]:
        alerts = read_alerts(self._database)
        return [alert for alert in alerts if alert["severity"] in self._severities]
