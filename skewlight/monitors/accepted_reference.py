"""What traffic is compared with: the training reference, but for changes that were accepted."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from skewlight.bundle.reference import ALL, RARE
from skewlight.monitors.history import CountHistory
from skewlight.monitors.monitored_model import MonitoredModel
from skewlight.schema.arrays import Array


@dataclass(frozen=True)
class AcceptedReference:
    """The field names are those of the stored arrays."""

    #: Shape (scopes, tracks, BINS).
    counts: Array
    #: Each scope's share of all events.
    rates: Array
    #: The two parts of a `skew.Correction`.
    correction_shape: Array
    correction_noise: Array
    #: The explained rows' summaries of their images and texts, and the rows' weights.
    summaries: Array
    summary_weights: Array

    @staticmethod
    def from_training(model: MonitoredModel) -> "AcceptedReference":
        sample = model.bundle.reference.sample
        return AcceptedReference(
            counts=model.training.counts,
            rates=model.training.rates,
            correction_shape=model.curves.training_correction.shape,
            correction_noise=model.curves.training_correction.noise,
            summaries=sample.summaries,
            summary_weights=sample.weights,
        )

    def accepting(
        self, model: MonitoredModel, history: CountHistory, tracks: Sequence[int], start: int
    ) -> "AcceptedReference":
        """Take these tracks since `start` as normal, and the predictions that follow from them."""
        live = history.counts(min(start, history.now - 1))
        changed = [*np.flatnonzero(np.isin(model.alert_track, tracks)), model.prediction_track]
        counts = self.counts.copy()
        counts[:, changed] = live[:, changed]
        counts[RARE] = live[RARE]
        events = live[:, model.prediction_track].sum(axis=1)
        sample = history.sample(start)
        correction = model.curves.correction(sample)
        accepted = replace(
            self,
            counts=counts,
            rates=events / events[ALL],
            correction_shape=correction.shape,
            correction_noise=correction.noise,
        )
        if len(sample) and any(track in model.media for track in tracks):
            return replace(accepted, summaries=sample.summaries, summary_weights=sample.weights)
        return accepted

    def has_changed(self, scope: int, track: int, earlier_events: float) -> bool:
        """Whether a change of this track was accepted since its counts summed to this number."""
        return float(self.counts[scope, track].sum()) != earlier_events

    def pack(self) -> bytes:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **vars(self))
        return buffer.getvalue()

    @staticmethod
    def unpack(blob: bytes) -> "AcceptedReference":
        with np.load(io.BytesIO(blob)) as arrays:
            return AcceptedReference(**arrays)
