"""Make the time part of a record's identity, and count the events that are passed over."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_SEQUENCE = "FROM sqlite_sequence WHERE name = 'records'"


def upgrade() -> None:
    for name in "repeated", "suppressed":
        op.add_column("models", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("streams", sa.Column("passed_over_at", sa.Double()))

    connection = op.get_bind()
    is_sqlite = connection.dialect.name == "sqlite"
    last_id = connection.scalar(sa.text(f"SELECT seq {_SEQUENCE}")) if is_sqlite else None
    with op.batch_alter_table("records", table_kwargs={"sqlite_autoincrement": True}) as records:
        records.drop_constraint("records_identity", type_="unique")
        records.create_unique_constraint(
            "records_identity", ["event_id", "item", "model_id", "time"]
        )
    if last_id is not None:
        # SQLite has copied the table. The numbers of erased records must still never be used again.
        op.execute(f"DELETE {_SEQUENCE}")
        op.execute(f"INSERT INTO sqlite_sequence (name, seq) VALUES ('records', {int(last_id)})")
