"""The harm estimate on the model a + b, whose true changes are known in closed form."""

import numpy as np
import pytest
from scipy.stats import wasserstein_distance

import skewlight
from skewlight.bundle.reference import ALL
from skewlight.monitors.harm import harm_of_one, harm_of_several, normal_scores, play_out_shift
from skewlight.monitors.shift import Shift
from skewlight.stats.bins import BINS
from tests.support.models import payments
from tests.support.troubled_models import table

#: Both features are standard normal.
TRAINING = table(20_000, 0)
LIVE = table(50_000, 1)


@pytest.fixture(scope="module")
def sum_bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("harm") / "bundle"
    return skewlight.register("tests.support.troubled_models:steady", TRAINING, folder)


def movement(bundle, name, values):
    track = bundle.schema.names.index(name)
    live = np.bincount(bundle.binner.bin_column(track, values.to_numpy()), minlength=BINS)
    shift = Shift(
        scope=ALL,
        track=track,
        changed_bins=np.ones(BINS, bool),
        share_change=1.0,
        families=np.ones(3, bool),
        onset=0,
        window=2,
        has_ended=False,
        base=bundle.reference.distributions.counts[ALL, track],
    )
    return play_out_shift(bundle, shift, live)


def harm(bundle, values_of_a):
    return harm_of_one(bundle, ALL, movement(bundle, "a", values_of_a))


@pytest.mark.parametrize("offset", [-1, 0.5])
def test_an_offset_moves_the_output_by_as_much(sum_bundle, offset):
    estimate = harm(sum_bundle, LIVE.a + offset)
    assert 0.9 * abs(offset) < estimate.mean_absolute_change < abs(offset)
    assert estimate.mean_change == pytest.approx(offset, rel=0.15)
    assert estimate.effect_size == pytest.approx(abs(offset) / np.sqrt(2), rel=0.1)


def test_a_factor_moves_the_output_both_ways(sum_bundle):
    estimate = harm(sum_bundle, LIVE.a * 2)
    mean_of_absolute_normal = np.sqrt(2 / np.pi)
    assert estimate.mean_absolute_change == pytest.approx(mean_of_absolute_normal, rel=0.1)
    assert abs(estimate.mean_change) < 0.15


def test_most_of_the_sampling_noise_is_taken_off(sum_bundle):
    windows = [LIVE.a[start : start + 500] for start in range(0, 10_000, 500)]
    estimates = [harm(sum_bundle, window).mean_absolute_change for window in windows]
    plain_distances = [wasserstein_distance(window, TRAINING.a) for window in windows]
    assert np.mean(estimates) < np.mean(plain_distances) / 4


def test_the_changes_of_two_features_add_up_with_their_signs(sum_bundle):
    a_rises = movement(sum_bundle, "a", LIVE.a + 1)
    b_rises = movement(sum_bundle, "b", LIVE.b + 1)
    b_falls = movement(sum_bundle, "b", LIVE.b - 1)
    same_way = harm_of_several(sum_bundle, ALL, [a_rises, b_rises])
    opposed = harm_of_several(sum_bundle, ALL, [a_rises, b_falls])
    assert same_way.mean_absolute_change == pytest.approx(2, rel=0.1)
    assert opposed.mean_absolute_change < 0.2


def test_changed_rare_decisions_agree_with_running_the_model(sum_bundle):
    def is_rare(rows):
        predictions = sum_bundle.predict(rows).reshape(-1, 1)
        decisions = sum_bundle.output.decisions(predictions)
        return sum_bundle.manifest.rarity.flags(predictions, decisions)

    before = is_rare(LIVE)
    after = is_rare(LIVE.assign(a=LIVE.a + 2))
    estimate = harm(sum_bundle, LIVE.a + 2)
    assert estimate.rare_gained == pytest.approx(np.mean(after & ~before), rel=0.3)
    assert estimate.rare_lost == pytest.approx(np.mean(before & ~after), rel=0.3)


def test_all_changed_decisions_are_counted_from_the_accepted_normal(bundle):
    def decisions(rows):
        return bundle.predict(rows) >= bundle.output.threshold

    live = payments(50_000, 1)
    faster = movement(bundle, "speed", live.speed + 2)
    flipped = decisions(live) != decisions(live.assign(speed=live.speed + 2))
    assert harm_of_one(bundle, ALL, faster).changes.share == pytest.approx(flipped.mean(), rel=0.25)

    # Once amounts in cents are accepted, every payment is flagged whatever its speed is.
    in_cents = live.assign(amount=live.amount * 100)
    normal = bundle.reference.distributions.counts.copy()
    normal[ALL, 0] = np.bincount(bundle.binner.bin_column(0, in_cents.amount), minlength=BINS)
    assert (decisions(in_cents) == decisions(in_cents.assign(speed=live.speed + 2))).all()
    scores = normal_scores(bundle, normal)
    assert harm_of_one(bundle, ALL, faster, scores).changes.share < 0.002
