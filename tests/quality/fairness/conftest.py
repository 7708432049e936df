from functools import cache

import pytest

import skewlight
from tests.quality.fairness import loans


@pytest.fixture(scope="package")
def register(tmp_path_factory):
    """Register one of the lender's models with these protected columns, once."""

    @cache
    def registered(function, *protected, **options):
        return skewlight.register(
            f"{loans.__name__}:{function}",
            loans.applicants(2_000, 0)[loans.FEATURES],
            tmp_path_factory.mktemp("fairness") / "bundle",
            protected=protected,
            **{"name": "loans"} | options,
        )

    return registered
