"""The synthetic population against the real training data."""

from scipy.stats import ks_2samp

from skewlight.analysis.inputs.space import space_of
from tests.support import models


def test_the_population_is_like_the_training_data_but_none_of_it(bundle):
    space = space_of(bundle)
    training = models.payments(20_000, 0)
    synthetic = space.population.to_pandas().sample(
        20_000, replace=True, weights=space.weights, random_state=0
    )
    for name in "amount", "age", "speed":
        assert ks_2samp(synthetic[name], training[name]).statistic < 0.03
    assert not (synthetic["age"] % 1).any()
    assert synthetic.merge(training).empty
