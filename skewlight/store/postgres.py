"""Connections to PostgreSQL that work behind a pooler and never wait for ever.

PgBouncer in transaction mode may give each transaction another server session. So nothing here
or elsewhere may outlive a transaction: no prepared statement, session setting or session lock.
"""

from typing import Any

import psycopg
import sqlalchemy as sa

#: Seconds to wait for the answer to the ping that precedes each use of a pooled connection.
PING_TIMEOUT = 15.0
#: Seconds to wait for the answer to any other statement.
STATEMENT_TIMEOUT = 300.0

#: With these libpq settings, a dead network is noticed after 30 seconds. The URL can override them.
_NETWORK_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 10,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


class _TimedConnection(psycopg.Connection[Any]):
    """Gives up on a server that does not answer.

    Keepalives cannot do this: the kernel answers them on behalf of a frozen process.
    """

    answer_timeout: float | None = PING_TIMEOUT

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, self.answer_timeout if timeout is None else timeout)
        except psycopg.errors._WaitTimeout:
            if timeout is not None:
                raise
            # The answer may still come, so the connection cannot be used again.
            self.close()
            raise psycopg.OperationalError(
                f"PostgreSQL did not answer within {self.answer_timeout:g} seconds."
            ) from None


def create_engine(url: sa.URL) -> sa.Engine:
    engine = sa.create_engine(url, pool_pre_ping=True, hide_parameters=True)

    @sa.event.listens_for(engine, "do_connect")
    def connect(_dialect: Any, _record: Any, arguments: Any, settings: dict[str, Any]) -> Any:
        settings = _NETWORK_DEFAULTS | settings | {"prepare_threshold": None}
        return _TimedConnection.connect(*arguments, **settings)

    @sa.event.listens_for(engine, "checkout")
    def expect_statements(connection: _TimedConnection, *_: Any) -> None:
        connection.answer_timeout = STATEMENT_TIMEOUT

    @sa.event.listens_for(engine, "checkin")
    def expect_ping(connection: _TimedConnection | None, _record: Any) -> None:
        if connection is not None:
            connection.answer_timeout = PING_TIMEOUT

    @sa.event.listens_for(engine, "begin")
    def limit_idle_time(connection: sa.Connection) -> None:
        # A frozen Skewlight process must not hold its row locks for ever.
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '20s'")

    return engine
