"""Daily summaries of model quality, and requests for labels."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "quality_versions",
        sa.Column("model_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("yardstick", sa.LargeBinary(), nullable=False),
        sa.Column("maturity", sa.Double(), nullable=False),
        sa.Column("default_label", sa.Text()),
        sa.Column("delays", sa.LargeBinary()),
        sa.Column("latest", sa.JSON()),
    )
    op.create_table(
        "quality_days",
        sa.Column("model_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("day", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("settings", sa.Text(), nullable=False),
        sa.Column("revision", sa.Text(), nullable=False),
        sa.Column("outline", sa.LargeBinary(), nullable=False),
        sa.Column("tally", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "label_requests",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("model_id", sa.BigInteger(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.Column("requested_at", sa.Double(), nullable=False),
        sa.Column("serials", sa.LargeBinary(), nullable=False),
        sa.Column("probabilities", sa.LargeBinary(), nullable=False),
        sa.Column("were_labelled", sa.LargeBinary(), nullable=False),
        sqlite_autoincrement=True,
    )
