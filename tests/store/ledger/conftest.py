import pytest

from skewlight.store.catalog import enrol


@pytest.fixture
def model_id(database, bundle):
    with database.write() as transaction:
        return enrol(transaction, bundle)
