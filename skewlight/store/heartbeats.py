"""Each role's sign of life in the database, with what keeps it from serving a model."""

import secrets
import threading
from typing import Any, Literal

import sqlalchemy as sa

from skewlight.schema.failures import Failure
from skewlight.store.database import Database
from skewlight.store.sql import upsert
from skewlight.store.tables import heartbeats

#: Stands for a model's id in what concerns the whole database, such as sealing.
NO_MODEL = 0
BEAT_SECONDS = 5.0
#: A running role that has not been heard of for this many seconds counts as dead.
DEAD_AFTER = 30.0
_FORGOTTEN_AFTER = 3_600

#: A role has "finished" when its input has ended and all of it is done. Nobody should miss it.
RoleState = Literal["running", "finished", "stopped"]


class Heartbeat:
    """Gathers one role's reports in memory, and stores them every few seconds. Thread-safe."""

    def __init__(self, database: Database, role: str):
        self._database = database
        self._identity = {"role": role, "process": secrets.token_hex(8)}
        self._rows: dict[int, dict[str, Any]] = {}
        self._lock = threading.Lock()
        self._next_beat = 0.0
        self._state: RoleState | None = None

    def report(self, model_id: int, failure: Failure | None = None) -> None:
        """Say that the role has just attended to a model, and whether it failed."""
        now = self._database.clock.now()
        kind = failure.kind if failure else None
        with self._lock:
            previous = self._rows.get(model_id, {})
            if not previous or previous["failure_kind"] != kind:
                self._next_beat = 0.0
            self._rows[model_id] = self._identity | {
                "model_id": model_id,
                "beat_at": now,
                "succeeded_at": previous.get("succeeded_at") if failure else now,
                "failure_kind": kind,
                "failure_cause": failure.cause if failure else None,
                "failing_since": (previous.get("failing_since") or now) if failure else None,
            }

    def failures(self) -> dict[int, Failure]:
        """By model, the failures among the latest reports."""
        with self._lock:
            return {
                model_id: Failure(row["failure_kind"], row["failure_cause"])
                for model_id, row in self._rows.items()
                if row["failure_kind"]
            }

    def beat(self, state: RoleState = "running", at_once: bool = False) -> None:
        """Store the reports if they are due, if a failure began or ended, or the state changed."""
        with self._lock:
            is_due = at_once or self._database.clock.monotonic() >= self._next_beat
            if not self._rows or (state == self._state and not is_due):
                return
            rows = [row | {"state": state} for _, row in sorted(self._rows.items())]
            self._next_beat = self._database.clock.monotonic() + BEAT_SECONDS
        with self._database.write() as connection:
            if self._state is None:
                self._forget_earlier_processes(connection, rows)
            upsert(connection, heartbeats, rows)
        self._state = state

    def sign_off(self) -> None:
        """Say that the role has stopped, so that nobody takes it for alive."""
        if self._state != "finished":
            self.beat("stopped")

    def _forget_earlier_processes(
        self, connection: sa.Connection, rows: list[dict[str, Any]]
    ) -> None:
        connection.execute(
            heartbeats.delete().where(
                heartbeats.c.role == self._identity["role"],
                heartbeats.c.model_id.in_([row["model_id"] for row in rows]),
                heartbeats.c.beat_at < self._database.clock.now() - _FORGOTTEN_AFTER,
            )
        )
