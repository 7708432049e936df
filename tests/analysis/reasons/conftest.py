from contextlib import closing

import pytest

from skewlight.store.database import Database
from tests.analysis.reasons import lending
from tests.support.logs import Log


@pytest.fixture(scope="package")
def lender(tmp_path_factory):
    """A bundle with German wording, in which `debt` and `cards` share a reason."""
    folder = tmp_path_factory.mktemp("lender")
    (folder / "reasons.toml").write_text(lending.WORDING, "utf-8")
    return lending.register(folder, reasons=folder / "reasons.toml")


@pytest.fixture
def open_log(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/skewlight.db")) as database:
        yield lambda bundle: Log(database, bundle, tmp_path, rate=1.0)
