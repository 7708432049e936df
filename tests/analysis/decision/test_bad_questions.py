"""Questions about a decision refuse bad options, with a message that names the fault."""

import pytest

import skewlight
from skewlight import SkewlightError
from tests.analysis.helpers import LOW_ROW


@pytest.mark.parametrize(
    ("question", "options", "message"),
    [
        ("counterfactuals", {"fixed": ["e"]}, "no feature 'e'"),
        ("counterfactuals", {"to": 0}, "already gets class 0"),
        ("counterfactuals", {"to": "maybe"}, "not a class"),
        ("counterfactuals", {"count": 0}, "1 to 20"),
        ("anchor", {"precision": 95}, "from 0.5 to 0.99"),
        ("anchor", {"to": 1}, "does not get class 1"),
        ("lime", {"terms": 0}, "at least one"),
    ],
)
def test_bad_questions_name_their_fault(plane, question, options, message):
    with pytest.raises(SkewlightError, match=message):
        getattr(skewlight, question)(plane, LOW_ROW, **options)
    with pytest.raises(SkewlightError, match="one row, but 2"):
        getattr(skewlight, question)(plane, [LOW_ROW, LOW_ROW])
