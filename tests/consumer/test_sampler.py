"""The sample rate falls with a growing backlog only if shedding is on."""

from skewlight.consumer.sampler import Sampling


def test_shedding_lowers_the_common_rate_only_if_asked():
    assert Sampling(0.01, 1000).common_rate(900) == 0.01
    shedding = Sampling(0.01, 1000, shed=True)
    assert shedding.common_rate(0) == 0.01
    assert shedding.common_rate(200) == 0.0025
