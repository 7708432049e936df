"""What a newcomer should look at after the demo. It is read from the demo's database."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from skewlight.alerts.records import read_alerts
from skewlight.audit.export import read_records
from skewlight.store.database import Database
from skewlight.store.listings import Selection


class Stop(NamedTuple):
    """One thing to look at: what it is, its address in the pages, and a command that shows it."""

    text: str
    path: str
    command: str


@dataclass(frozen=True)
class Tour:
    alerts: list[dict[str, Any]]
    flagged_id: str

    @staticmethod
    def read() -> "Tour":
        """From the demo in the current folder."""
        with closing(Database()) as database:
            flagged = next(read_records(database, Selection(reason="rare")))
            return Tour(list(read_alerts(database)), flagged["id"])

    def alert_of(self, cause: str, *features: str) -> dict[str, Any] | None:
        """The gravest alert with this cause, on one of the features if any are named."""
        fitting = (
            alert
            for alert in self.alerts
            if alert["cause"] == cause and (not features or alert["feature"] in features)
        )
        return max(fitting, key=lambda alert: alert["severity"] == "page", default=None)

    @property
    def break_alert(self) -> dict[str, Any] | None:
        return self.alert_of("break", "humid")

    def stops(self) -> list[Stop]:
        return [
            self._alert_stop(
                "break",
                self.break_alert,
                "It says what went wrong, and lists each flight whose decision that changed.",
                "impact {} --out affected.csv",
            ),
            self._alert_stop(
                "shift", self.alert_of("shift", "distance", "dest"), "It says what moved."
            ),
            self._alert_stop(
                "decay", self.alert_of("decay"), "It says which flights carry the loss."
            ),
            Stop(
                "Quality is measured where labels have come, and estimated after that.",
                "/quality",
                "quality --by carrier",
            ),
            Stop(
                "Every flagged flight is explained, and any other on request.",
                "/queue",
                f"decision {self.flagged_id}",
            ),
            Stop("A signed report has all of this for a validator.", "/log", "validation-report"),
        ]

    @staticmethod
    def _alert_stop(
        cause: str, alert: dict[str, Any] | None, remark: str, command: str = "alerts"
    ) -> Stop:
        if alert is None:
            return Stop(f"The {cause} raised no alert in this run.", "/alerts", "alerts")
        outcome = "paged" if alert["severity"] == "page" else "is only a notice"
        text = f"The {cause} {outcome}: alert {alert['id']}. {remark}"
        return Stop(text, f"/alerts/{alert['id']}", command.format(alert["id"]))
