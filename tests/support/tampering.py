"""Changing a log behind Skewlight's back, and putting it back as it was."""

from contextlib import contextmanager

import sqlalchemy as sa

from skewlight.store import tables


def back_up(log):
    return {table: log.execute(sa.select(table)) for table in tables.metadata.sorted_tables}


def restore(log, backup):
    for table, rows in backup.items():
        if log.execute(sa.select(table)) != rows:
            log.execute(table.delete())
            if rows:
                log.execute(table.insert(), rows)


@contextmanager
def tampering(log, *statements):
    """Runs the SQL statements, and afterwards puts back whatever was changed."""
    backup = back_up(log)
    for statement in statements:
        log.execute(sa.text(statement))
    yield
    restore(log, backup)
