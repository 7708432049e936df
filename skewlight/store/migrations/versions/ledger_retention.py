"""What erasure, retention and the fairness alert must remember about the ledger."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "expired_periods",
        sa.Column("model_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("earliest", sa.Double(), nullable=False),
        sa.Column("latest", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("model_id"),
    )
    op.create_table(
        "unfinished_erasures",
        sa.Column("entry_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("id_hash", sa.LargeBinary()),
    )
    op.create_table(
        "ledger_arrivals",
        sa.Column("model_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("serial", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("stored_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "fairness_watches",
        sa.Column("model_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("serial", sa.BigInteger(), nullable=False),
        sa.Column("state", sa.JSON(), nullable=False),
        sa.Column("outcome", sa.JSON(), nullable=False),
    )
