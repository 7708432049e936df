"""Each model's health, and the events that wait for a stalled model."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("models", sa.Column("last_event_at", sa.Double()))
    op.add_column(
        "models", sa.Column("deferred", sa.BigInteger(), nullable=False, server_default="0")
    )
    op.execute("UPDATE models SET last_event_at = heard_at WHERE events > 0")
    # A model has one live version. The first release could leave several.
    op.execute(
        "UPDATE models SET stage = 'retired' WHERE stage = 'live' AND id NOT IN "
        "(SELECT max(id) FROM models WHERE stage = 'live' GROUP BY name)"
    )
    # The alerts that are about no single model have a monitor's row under the number 0.
    op.execute("INSERT INTO monitors (model_id, revision, state) VALUES (0, 0, '{}')")
    op.create_table(
        "heartbeats",
        sa.Column("model_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("role", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("process", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("beat_at", sa.Double(), nullable=False),
        sa.Column("succeeded_at", sa.Double()),
        sa.Column("failure_kind", sa.Text()),
        sa.Column("failure_cause", sa.Text()),
        sa.Column("failing_since", sa.Double()),
        sa.PrimaryKeyConstraint("model_id", "role", "process"),
    )
    op.create_table(
        "deferred_events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("model_id", sa.BigInteger(), nullable=False),
        sa.Column("event_id", sa.Text(), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.Column("is_exchange", sa.Boolean(), nullable=False),
        sa.Column("stream_id", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("partitions", sa.Integer(), nullable=False),
        sa.Column("arrival", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("deferred_events_in_order", "deferred_events", ["model_id", "id"])
