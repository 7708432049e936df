"""Each model's health, and the events that wait for a stalled model."""

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    pass
