"""The screens spare the checks most blocks. The checks without a screen are the oracle."""

from dataclasses import replace

import numpy as np
import pytest

from skewlight.bundle.reference import ALL, RARE
from skewlight.monitors.accepted_reference import AcceptedReference
from skewlight.monitors.cell_reader import block_of
from skewlight.monitors.detection import detect
from skewlight.monitors.findings import Policy
from skewlight.monitors.history import CountHistory, first_checkpoint, lifetime
from skewlight.monitors.monitored_model import MonitoredModel
from skewlight.monitors.observation import Observation
from skewlight.monitors.screening import screen
from skewlight.monitors.state import DetectorState
from skewlight.monitors.traffic.run_screen import RunScreen
from skewlight.stats import bins
from skewlight.stats.constants import BLOCK_EVENTS
from skewlight.store.binned_events import event_type

#: The first 64 blocks are always checked, so the faults begin well after those.
FAULT_BLOCK = 101
BLOCKS = 112


@pytest.fixture(scope="module")
def model(bundle):
    return MonitoredModel(bundle, Policy())


@pytest.fixture(scope="module")
def sound_events(model):
    """Events with the training distribution of each track, among the rare ones and the others."""
    random = np.random.default_rng(0)
    training = model.training
    scopes, tracks, _ = training.counts.shape
    events = np.zeros(BLOCKS * BLOCK_EVENTS, event_type(scopes, tracks, segment_fields=0))
    events["time"] = np.arange(len(events))
    is_rare = random.random(len(events)) < training.rates[RARE]
    events["scopes"][:, ALL] = True
    events["scopes"][:, RARE] = is_rare
    rare = bins.shares(training.counts[RARE].astype(float))
    others = bins.shares(training.counts[ALL].astype(float)) - rare * training.rates[RARE]
    for rows, shares in (is_rare, rare), (~is_rare, bins.shares(others.clip(0))):
        for track in range(tracks):
            events["bins"][rows, track] = random.choice(bins.BINS, rows.sum(), p=shares[track])
    return events


def as_blocks(model, events):
    return [replace(block_of(model.bundle, part), binned=part) for part in np.split(events, BLOCKS)]


def first_observation(model):
    history = CountHistory.empty(model.training.counts.shape)
    return Observation(model, AcceptedReference.from_training(model), history, DetectorState())


def findings_by_block(model, blocks, round_blocks=None):
    """With `round_blocks`, the blocks go through the screen in rounds of that size."""
    observation = first_observation(model)
    by_block = []
    step = detect
    for index, block in enumerate(blocks):
        if round_blocks and index % round_blocks == 0:
            step = screen.BlockScreen(blocks[index : index + round_blocks], index + 1).detect
        observation = replace(observation, history=observation.history.merged_with(block))
        findings, state = step(observation)
        observation = replace(observation, state=state)
        by_block.append(findings)
    return by_block


def breaks_among(by_block):
    return [[finding for finding in findings if finding.cause == "break"] for findings in by_block]


@pytest.mark.parametrize(
    ("faulty_bin", "share"), [(bins.MISSING, 0.05), (bins.BINS - 1, 0.3), (None, 0.3)]
)
def test_a_fault_is_found_at_the_same_block(model, sound_events, faulty_bin, share):
    events = sound_events.copy()
    is_faulty = np.random.default_rng(1).random(len(events)) < share
    is_faulty[: FAULT_BLOCK * BLOCK_EVENTS] = False
    if faulty_bin is None:
        events["scopes"][is_faulty, RARE] = True
    else:
        events["bins"][is_faulty, model.bundle.schema.names.index("speed")] = faulty_bin
    blocks = as_blocks(model, events)
    expected = breaks_among(findings_by_block(model, blocks))
    assert any(expected[FAULT_BLOCK:])
    assert breaks_among(findings_by_block(model, blocks, BLOCKS)) == expected


def test_few_quiet_blocks_are_checked_and_the_same_in_any_rounds(model, sound_events, monkeypatch):
    def checked_blocks(round_blocks):
        checked = []

        def noting(observation):
            checked.append(observation.history.now)
            return detect(observation)

        monkeypatch.setattr(screen, "detect", noting)
        findings_by_block(model, as_blocks(model, sound_events), round_blocks)
        return checked

    in_one_round = checked_blocks(BLOCKS)
    assert len(in_one_round) < 64 + 12
    assert checked_blocks(1) == checked_blocks(7) == in_one_round


def test_no_block_with_a_suspect_run_is_passed_over(model, sound_events):
    events = sound_events.copy()
    for start in 1_240, 7_100, 20_480:
        events["bins"][start : start + 25, 0] = bins.MISSING
    blocks = as_blocks(model, events)
    observation = first_observation(model)
    run_screen = RunScreen(model, observation.normal.counts)
    is_suspect = run_screen.suspect_blocks([block.binned for block in blocks], events[:0], 0)
    has_looks = []
    for index, block in enumerate(blocks):
        earlier = min(index, 1) * BLOCK_EVENTS
        offset = index * BLOCK_EVENTS - earlier
        recent = events[offset : (index + 1) * BLOCK_EVENTS]
        looks = run_screen.suspect_looks(observation, recent, earlier, earlier + 1, offset, ())
        has_looks.append(bool(looks))
        observation = replace(observation, history=observation.history.merged_with(block))
    assert is_suspect[has_looks].all()
    assert 3 <= sum(has_looks) <= is_suspect.sum() < 12


def test_a_history_keeps_each_checkpoint_for_its_lifetime(model, sound_events):
    block = block_of(model.bundle, sound_events[:BLOCK_EVENTS])
    history = first_observation(model).history
    for now in range(1, 300):
        history = history.merged_with(block)
        kept = [number for number in range(now + 1) if now - number <= lifetime(number)]
        assert list(history.blocks) == kept
        assert first_checkpoint(now // 3, now) == next(n for n in kept if n >= now // 3)
