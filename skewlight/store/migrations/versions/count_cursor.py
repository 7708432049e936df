"""A cell's events one by one, and the monitor's cursors, which let it go ahead of the workers."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("cells", sa.Column("binned", sa.LargeBinary()))
    op.add_column("cells", sa.Column("horizon", sa.Double()))
    op.add_column("monitors", sa.Column("traffic", sa.JSON()))
