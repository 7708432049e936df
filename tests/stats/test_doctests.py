"""The examples in the docstrings of the statistical code are true."""

import doctest
import importlib
import pkgutil

from skewlight import stats
from skewlight.monitors import history


def test_every_example_gives_what_it_shows():
    names = [module.name for module in pkgutil.iter_modules(stats.__path__, "skewlight.stats.")]
    results = [
        doctest.testmod(module) for module in [*map(importlib.import_module, names), history]
    ]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
