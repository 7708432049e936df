"""Editing a log's tables directly, as an intruder or a restored backup would."""

from contextlib import contextmanager

import sqlalchemy as sa

from skewlight.store import tables


def back_up(log):
    """Return every row of every table."""
    return {table: log.execute(sa.select(table)) for table in tables.metadata.sorted_tables}


def restore(log, backup):
    """Put back the rows that `back_up` returned."""
    for table, rows in backup.items():
        if log.execute(sa.select(table)) != rows:
            log.execute(table.delete())
            if rows:
                log.execute(table.insert(), rows)


@contextmanager
def tampering(log, *statements):
    """Run the SQL statements. On leaving, undo them and any other change to the tables."""
    backup = back_up(log)
    for statement in statements:
        log.execute(sa.text(statement))
    yield
    restore(log, backup)
