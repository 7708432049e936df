"""Counterfactuals on models whose decision boundaries are known."""

import numpy as np
import pytest

import skewlight
from tests.analysis.helpers import LOW_ROW
from tests.support import formulas


def changes(answer):
    """For each counterfactual, the new value of each changed feature."""
    return [
        {change.feature: change.after for change in counterfactual.changes}
        for counterfactual in answer.found
    ]


def test_counterfactuals_stop_at_a_planes_edge(plane):
    # The score is 3.1, so 0.9 is lacking.
    first, second, *_ = changes(skewlight.counterfactuals(plane, LOW_ROW))
    assert first == {"a": pytest.approx(0.5 + 0.9 / 4, abs=0.005)}
    assert second == {"b": pytest.approx(0.4 + 0.9 / 2, abs=0.005)}


def test_counterfactuals_leave_fixed_features_alone(plane):
    answer = skewlight.counterfactuals(plane, LOW_ROW | {"a": 0.35}, fixed=["a"])
    # b alone cannot make up 1.5, and is the cheaper of the two.
    assert changes(answer) == [{"b": pytest.approx(1, abs=0.01), "c": pytest.approx(0.6, abs=0.02)}]
    assert answer.found[0].features["a"] == 0.35
    assert not skewlight.counterfactuals(plane, LOW_ROW, fixed=["a", "b"]).found
    assert not skewlight.counterfactuals(plane, LOW_ROW, fixed=list("abcd")).found


def test_counterfactuals_leave_alone_what_was_registered_as_fixed(tmp_path):
    answer = skewlight.counterfactuals(formulas.register(tmp_path, "plane", fixed=["a"]), LOW_ROW)
    assert [list(changed) for changed in changes(answer)] == [["b"]]


def test_counterfactuals_cross_a_flat_model(tmp_path):
    needle = formulas.register(tmp_path, "needle")
    (changed,) = changes(skewlight.counterfactuals(needle, LOW_ROW))
    assert changed == dict.fromkeys("abcd", pytest.approx(0.7, abs=0.01))
    assert not skewlight.counterfactuals(needle, LOW_ROW, most_changes=3).found


def test_counterfactuals_avoid_rows_that_cannot_occur(tmp_path):
    twins = formulas.register(
        tmp_path, "twins", formulas.uniform(4_000).assign(b=lambda frame: frame.a)
    )
    row = {"a": 0.5, "b": 0.5, "c": 0.55, "d": 0.5}
    assert all("c" in changed for changed in changes(skewlight.counterfactuals(twins, row)))
    forced = skewlight.counterfactuals(twins, row, fixed=["c"]).found
    assert forced
    assert all(("a", "b") in counterfactual.implausible for counterfactual in forced)


def test_counterfactuals_reach_a_range(curved):
    answer = skewlight.counterfactuals(curved, LOW_ROW, to="2.5..2.6")
    assert answer.found
    for counterfactual in answer.found:
        assert 2.5 <= formulas.curved(np.array([list(counterfactual.features.values())])) <= 2.6
