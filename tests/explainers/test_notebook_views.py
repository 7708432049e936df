"""Explanations can be sliced, turned into a frame, and displayed."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.models import payments


@pytest.fixture(scope="module")
def frame():
    return payments(12, 5).set_axis([f"p{number}" for number in range(12)])


@pytest.mark.parametrize(
    "selection", [slice(3), slice(None, None, -5), [7, 0], np.arange(12) % 2 == 1, slice(0), []]
)
def test_a_selection_has_the_same_rows_as_a_list_would(bundle, frame, selection):
    explanations = bundle.explain(frame, fixed=["age"])
    numbers = np.arange(12)[selection]
    selected = explanations[selection]
    assert list(selected) == [explanations[number] for number in numbers]
    assert list(selected.to_frame().index) == list(frame.index[numbers])
    assert selected._repr_html_()


def test_the_frame_lines_up_with_the_explained_frame(bundle, frame):
    explanations = bundle.explain(frame)
    attributions = explanations[frame["age"] > 50].to_frame()
    assert list(attributions.index) == list(frame.query("age > 50").index)
    label = attributions.index[-1]
    assert attributions.loc[label].to_dict() == explanations[int(label[1:])]["attributions"]
    assert list(bundle.explain(frame.to_dict("records"))[4:8][1:3].to_frame().index) == [5, 6]


def test_the_display_is_short_and_shows_values_as_text(bundle, frame):
    explanations = bundle.explain(frame.assign(shop="<script>"))
    html = explanations._repr_html_()
    assert "<script>" not in html
    assert "&lt;script&gt;" in html
    assert "7 more rows" in html
    assert len(repr(explanations)) < 100


def test_shap_gets_attributions_that_add_up(bundle, frame, monkeypatch):
    # shap is no dependency, so a class that keeps its arguments stands in for its Explanation.
    monkeypatch.setitem(sys.modules, "shap", SimpleNamespace(Explanation=SimpleNamespace))
    explanations = bundle.explain(frame)
    converted = explanations.to_shap()
    assert converted.base_values + converted.values.sum(1) == pytest.approx(explanations.output)
    assert list(converted.display_data[:, converted.feature_names.index("shop")]) == list(
        frame["shop"]
    )
