"""Anchors on models whose decision regions are known."""

import numpy as np
import pytest

import skewlight
from tests.analysis.helpers import LOW_ROW
from tests.support import formulas


def test_an_anchor_finds_the_corner(tmp_path):
    corner = formulas.register(tmp_path, "corner")
    answer = skewlight.anchor(corner, {"a": 0.9, "b": 0.8, "c": 0.1, "d": 0.9})
    lower_ends = {
        condition.feature: condition.low
        for condition in answer.conditions
        if condition.high is None
    }
    assert lower_ends == dict.fromkeys("ab", pytest.approx(0.5, abs=0.03))
    assert len(answer.conditions) == 2
    assert (
        answer.coverage.low < (1 - lower_ends["a"]) * (1 - lower_ends["b"]) < answer.coverage.high
    )
    assert answer.reached
    assert not skewlight.anchor(corner, LOW_ROW, precision=0.7).conditions


@pytest.mark.parametrize("row", [LOW_ROW, dict.fromkeys("abcd", 0.8), LOW_ROW | {"a": 0.74}])
def test_an_anchors_figures_hold_on_the_true_distribution(plane, row):
    answer = skewlight.anchor(plane, row)
    ranges = dict.fromkeys(row, (0, 1))
    for condition in answer.conditions:
        if condition.equals is not None:
            ranges[condition.feature] = (condition.equals, condition.equals)
        else:
            ranges[condition.feature] = (condition.low or 0, condition.high or 1)
    low, high = np.transpose(list(ranges.values()))
    assert ((low <= list(row.values())) & (list(row.values()) <= high)).all()
    inside = np.random.default_rng(0).uniform(low, high, (100_000, 4))
    same_decision = (formulas.plane(inside) >= 0.5) == (plane.predict(row) >= 0.5)
    assert same_decision.mean() >= 0.94
    assert answer.precision.value == pytest.approx(same_decision.mean(), abs=0.015)
    assert answer.coverage.value == pytest.approx(np.prod(high - low), abs=0.02)
