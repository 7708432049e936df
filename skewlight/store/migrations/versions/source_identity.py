"""Let a reject say that its payload was cut, and how many messages it stands for."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("rejects", sa.Column("cut", sa.Boolean(), nullable=False, server_default="0"))
    op.add_column(
        "rejects", sa.Column("messages", sa.Integer(), nullable=False, server_default="1")
    )
