"""Merging and detecting are pure: they need no database, and they change nothing they are given."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from skewlight.monitors.accepted_reference import AcceptedReference
from skewlight.monitors.cell_reader import to_explained
from skewlight.monitors.detection import detect
from skewlight.monitors.findings import Policy
from skewlight.monitors.history import Block, CountHistory
from skewlight.monitors.monitored_model import MonitoredModel
from skewlight.monitors.observation import Observation
from skewlight.monitors.state import DetectorState
from skewlight.stats import bins
from skewlight.stats.constants import BLOCK_EVENTS
from skewlight.store.monitored_records import as_columns

HEALTHY_BLOCKS = 12


def draw_block(model, number, missing_track=None):
    """Counts drawn from the training distribution, without any explained rows."""
    random = np.random.default_rng(number)
    events = np.rint(BLOCK_EVENTS * model.training.rates).astype(int)
    counts = random.multinomial(events[:, None], bins.shares(model.training.counts.astype(float)))
    if missing_track is not None:
        counts[:, missing_track] = 0
        counts[:, missing_track, bins.MISSING] = events
    no_rows = to_explained(model.bundle, as_columns([]), blocks=[])
    return Block(counts, earliest=number, latest=number + 1, explained=no_rows)


@pytest.fixture(scope="module")
def healthy(bundle):
    model = MonitoredModel(bundle, Policy())
    history = CountHistory.empty(model.training.counts.shape)
    for number in range(HEALTHY_BLOCKS):
        history = history.merged_with(draw_block(model, number))
    return Observation(model, AcceptedReference.from_training(model), history, DetectorState())


@pytest.fixture(scope="module")
def broken(healthy):
    speed = healthy.model.bundle.schema.names.index("speed")
    block = draw_block(healthy.model, HEALTHY_BLOCKS, missing_track=speed)
    return replace(healthy, history=healthy.history.merged_with(block))


def test_a_missing_feature_is_found_from_counts_alone(healthy, broken):
    findings, _ = detect(broken)
    assert (findings[0].feature, findings[0].severity) == ("speed", "page")
    assert findings[0].onset == HEALTHY_BLOCKS
    assert detect(healthy)[0] == []


def test_detecting_twice_gives_the_same_and_changes_no_input(broken):
    state, totals, counts = copy.deepcopy(
        (broken.state, broken.history.totals, broken.normal.counts)
    )
    assert detect(broken) == detect(broken)
    assert broken.state == state
    assert np.array_equal(broken.history.totals, totals)
    assert np.array_equal(broken.normal.counts, counts)


def test_a_cleared_track_is_not_found_again(broken):
    speed = broken.model.bundle.schema.names.index("speed")
    cleared = replace(broken, state=broken.state.with_cleared([speed], broken.history.now))
    assert detect(cleared)[0] == []
