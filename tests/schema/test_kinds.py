"""What every kind of feature must do, so that code can treat them all alike."""

import numpy as np
import pytest

from skewlight.schema.features import Feature
from skewlight.schema.kinds import kind_of, media_kind
from skewlight.schema.media import ImageInput, TextInput

WORDS = ("", "[UNK]", "good", "bad")
MEDIA_FEATURES = {
    "image": Feature("x", "image", image=ImageInput((6, 5, 3))),
    "string": Feature("x", "text", text=TextInput("string", 4, WORDS, keys=("good",))),
    "tokens": Feature("x", "text", text=TextInput("tokens", 4, WORDS)),
    "ids": Feature("x", "text", text=TextInput("ids", 4, WORDS)),
}


@pytest.fixture(params=MEDIA_FEATURES)
def kind(request):
    return media_kind(MEDIA_FEATURES[request.param])


def test_each_aspect_has_a_gauge_and_a_summary(kind):
    detail = kind.empty_detail() or np.ones((6, 5))
    assert len(kind.gauges(kind.example_item())) == len(kind.aspects())
    assert len(kind.summaries(detail, 1.0)) == len(kind.aspects())


def test_a_blank_item_can_be_told_from_an_example(kind):
    blank = kind.blank_item()
    example = kind.example_item()
    assert kind.fingerprint(blank) == kind.fingerprint(kind.blank_item())
    assert kind.fingerprint(blank) != kind.fingerprint(example)
    assert kind.gauges(blank)[0] == 0
    assert kind.gauges(example)[0] > 0


def test_an_image_is_read_again_from_how_it_is_shown_and_its_files():
    kind = media_kind(MEDIA_FEATURES["image"])
    pixels = np.random.default_rng(0).random((6, 5, 3), np.float32)
    picture = kind.read(pixels)
    (shown,) = kind.shown(np.array([picture]))
    assert np.array_equal(kind.read(shown, kind.files([picture])).array, pixels)


@pytest.mark.parametrize(
    ("feature", "expected"),
    [(Feature("x"), 1), (Feature("x", "categorical", categories=("a", "b", "c")), 2)],
)
def test_the_typical_value_is_the_weighted_median_or_mode(feature, expected):
    values = np.array([0, 1, 2, np.nan])
    weights = np.array([3, 2, 4, 50])
    assert kind_of(feature).typical_value(values, weights) == expected


def test_a_sequence_is_padded_for_a_model_that_declares_no_inputs():
    assert media_kind(MEDIA_FEATURES["ids"]).plain_batch([(2, 3)]) == [(2, 3, 0, 0)]
    assert media_kind(MEDIA_FEATURES["string"]).plain_batch(["good"]) == ["good"]


@pytest.mark.parametrize(
    ("feature", "baseline", "expected"),
    [
        (Feature("x"), [[1, 2], [3, 4]], [1, 2, 3, 4]),
        (MEDIA_FEATURES["image"], [[1, 2], [3, 4]], [[[1, 2], [3, 4]]]),
        (MEDIA_FEATURES["ids"], 2, [[2, 2, 2, 2]]),
        (MEDIA_FEATURES["string"], "good", ["good"]),
    ],
)
def test_a_baseline_has_a_cell_for_each_number_but_only_one_for_an_item(
    feature, baseline, expected
):
    assert kind_of(feature).baseline_cells(baseline) == expected
