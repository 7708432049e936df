"""The ledger of all predictions and labels."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "ledger_heads",
        sa.Column("model_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("serial", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "ledger_parts",
        sa.Column("id", _ROW_ID, primary_key=True),
        sa.Column("model_id", sa.BigInteger(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("rows", sa.BigInteger(), nullable=False),
        sa.Column("memory", sa.BigInteger(), nullable=False),
        sa.Column("earliest", sa.Double(), nullable=False),
        sa.Column("latest", sa.Double(), nullable=False),
        sa.Column("packed_days", sa.LargeBinary(), nullable=False),
        sa.Column("first_serial", sa.BigInteger(), nullable=False),
        sa.Column("last_serial", sa.BigInteger(), nullable=False),
        sa.Column("stored_at", sa.Double(), nullable=False),
        sa.Column("is_small", sa.Boolean(), nullable=False),
        sa.Column("movable_until", sa.Double()),
        sa.Column("name", sa.Text()),
        sa.Column("digest", sa.Text()),
        sqlite_autoincrement=True,
    )
    op.create_index("ledger_parts_by_time", "ledger_parts", ["kind", "model_id", "latest"])
    op.create_index("ledger_parts_by_serial", "ledger_parts", ["kind", "model_id", "last_serial"])
    op.create_table(
        "ledger_batches",
        sa.Column("part_id", _ROW_ID, primary_key=True, autoincrement=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "ledger_files",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("location", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("registered_at", sa.Double(), nullable=False),
    )
    op.create_index("ledger_files_by_state", "ledger_files", ["state"])
    op.create_table(
        "ledger_contents",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("content", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "ledger_id_filters",
        sa.Column("shard", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("part_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("bits", sa.LargeBinary(), nullable=False),
    )
    op.create_index("ledger_id_filters_by_part", "ledger_id_filters", ["part_id"])
    op.create_table(
        "assessments",
        sa.Column("alert_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("body", sa.JSON(), nullable=False),
        sa.Column("is_final", sa.Boolean(), nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        # These values are compressed already, so PostgreSQL need not try again.
        for table in "ledger_batches", "ledger_contents":
            op.execute(f"ALTER TABLE {table} ALTER content SET STORAGE EXTERNAL")
