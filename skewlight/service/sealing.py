"""The sealer as a role of the service, with a heartbeat that says when it cannot seal."""

from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.sealer import Sealer
from skewlight.schema.errors import SkewlightError
from skewlight.schema.failures import UNSEALED, Failure
from skewlight.store.database import Database
from skewlight.store.heartbeats import NO_MODEL, Heartbeat


class SealingRole:
    def __init__(self, database: Database, keys: Keys):
        self._keys = keys
        self._sealer = Sealer(database, keys)
        self.heartbeat = Heartbeat(database, "sealer")

    def step(self) -> bool:
        """A lost key is a failure at once, and not only when there is something to sign."""
        try:
            has_more = self._sealer.step()
            self._keys.private()
        except SkewlightError as error:
            self.heartbeat.report(NO_MODEL, Failure(UNSEALED, f"Nothing is sealed. {error}"))
            self.heartbeat.beat()
            raise
        self.heartbeat.report(NO_MODEL)
        self.heartbeat.beat()
        return has_more

    def step_if_able(self) -> bool:
        """Seal if the key is here. For a process that is not expected to have the key."""
        return self._keys.can_sign and self._sealer.step()
