"""Events straight through the monitor's checks and its correlator, with no database or worker.

A copy resumes where the original stands, so a fault can be tried in the middle of a long stream for
the cost of its own blocks. The early check for small traffic and the checks on explanations are
left out, so the real pipeline may page sooner.
"""

import copy
from dataclasses import replace

import msgspec
import numpy as np

from skewlight.alerts.correlation import AlertCorrelator
from skewlight.alerts.tracked_alert import Moment
from skewlight.monitors.accepted_reference import AcceptedReference
from skewlight.monitors.cell_reader import block_of
from skewlight.monitors.findings import Policy
from skewlight.monitors.history import CountHistory
from skewlight.monitors.monitored_model import MonitoredModel
from skewlight.monitors.observation import Observation
from skewlight.monitors.screening.screen import BlockScreen
from skewlight.monitors.state import DetectorState
from skewlight.store.binned_events import event_type
from skewlight.tables.columns import to_rows


def binned_events(bundle, features, times):
    """Score the rows, and bin them as the consumer does."""
    rows = to_rows(features, bundle.schema.features)
    predictions = bundle.output.predictions(bundle.explainer.scores(rows))
    is_rare = bundle.manifest.rarity.flags(predictions, bundle.output.decisions(predictions))
    bins = bundle.binner.bins(rows, predictions)
    scopes = bundle.binner.scopes(rows, is_rare)
    events = np.zeros(len(rows), event_type(len(scopes), bins.shape[1], segment_fields=0))
    events["time"] = times.to_numpy("datetime64[s]").astype(float)
    events["bins"] = bins
    events["scopes"] = scopes.T
    return events


class CountReplay:
    def __init__(self, bundle):
        model = MonitoredModel(bundle, Policy())
        history = CountHistory.empty(model.training.counts.shape)
        normal = AcceptedReference.from_training(model)
        self._observation = Observation(model, normal, history, DetectorState())
        self._correlator = AlertCorrelator([])

    def copy(self):
        replay = copy.copy(self)
        replay._correlator = copy.deepcopy(self._correlator)
        return replay

    @property
    def alerts(self):
        return self._correlator.active

    def restart(self):
        """Go on from the state as the database would give it back."""
        stored = msgspec.json.encode(msgspec.to_builtins(self._observation.state, str_keys=True))
        state = msgspec.convert(msgspec.json.decode(stored), DetectorState, str_keys=True)
        self._observation = replace(self._observation, state=state)

    def broken_features(self):
        """The features that hold a break open."""
        return {finding.feature for finding in self._correlator.open_breaks()}

    def add_block(self, events):
        """Judge one block. Return the heads of the alerts that page with it, the gravest first."""
        observation = self._observation
        block = replace(block_of(observation.model.bundle, events), binned=events)
        history = observation.history.merged_with(block)
        screen = BlockScreen([block], first=history.now)
        findings, state = screen.detect(replace(observation, history=history))
        now = Moment(history.now, history.events, history.times[-1])
        resolved = self._correlator.update(findings, now)
        state = state.with_cleared(self._correlator.tracks_to_clear(resolved), history.now)
        state = state.with_known(self._correlator.unexpired_keys(history.now), history.now)
        self._correlator.drop_resolved()
        self._observation = replace(observation, history=history, state=state)
        return [
            alert.head
            for alert in self._correlator.active
            if alert.severity == "page" and alert.block == history.now
        ]
