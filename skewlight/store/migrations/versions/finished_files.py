"""Remember the files of a folder that each model has read to their end."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "finished_files",
        sa.Column("signature", sa.Text(), primary_key=True, autoincrement=False),
        sa.Column("model", sa.Text(), primary_key=True, autoincrement=False),
    )
