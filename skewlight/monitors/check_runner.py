"""All the checks of one model's windows."""

from typing import Any

from skewlight.monitors.context import Context
from skewlight.monitors.features import check_features
from skewlight.monitors.findings import Finding
from skewlight.monitors.history import Block
from skewlight.monitors.interactions import InteractionCheck
from skewlight.monitors.label_mismatch import check_label_mismatch
from skewlight.monitors.media import MediaCheck
from skewlight.monitors.mismatch import check_mismatch
from skewlight.monitors.outputs import check_output, check_rare_rate
from skewlight.monitors.quartiles import take_quartiles
from skewlight.monitors.shift_detection import Surprises
from skewlight.monitors.snapshots import SNAPSHOT_BLOCKS, take_snapshot


class CheckRunner:
    def __init__(self, context: Context):
        self.context = context
        self._surprises, self._interactions = Surprises(context), InteractionCheck(context)
        self._media = [MediaCheck(context, column) for column in context.bundle.schema.media]

    def look(self, block: Block) -> list[Finding]:
        """Add a block to the history, and report what the windows that end with it show."""
        context = self.context
        context.history.add(block)
        surprises = self._surprises.find()
        return [
            *check_features(context, surprises),
            *(finding for own in self._media for finding in own.check(surprises)),
            *check_output(context, surprises),
            *check_rare_rate(context),
            *(check_mismatch(context) or check_label_mismatch(context)),
            *self._interactions.check(),
        ]

    def snapshot(self) -> dict[str, Any] | None:
        now = self.context.history.now
        due = now % SNAPSHOT_BLOCKS == 0 or now == 2
        if not due:
            return None
        return take_snapshot(self.context, self._surprises, self._media) | take_quartiles(
            self.context
        )
