"""Emptying SQLite's write-ahead log, so that deleted values leave the database's files."""

from skewlight.store.database import Database


def try_to_empty(database: Database, wait_milliseconds: int) -> bool:
    """Copy the log into the main file and empty it. Return False if a reader was in the way.

    Writers are blocked while this waits for readers, so the wait should be short.
    """
    with database.engine.connect() as connection:
        usual_timeout = connection.exec_driver_sql("PRAGMA busy_timeout").scalar()
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {wait_milliseconds}")
        try:
            was_blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {usual_timeout}")
    return not was_blocked
