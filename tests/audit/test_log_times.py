"""Entries, checkpoints and reviewers' claims all take their time from the database's clock."""

from contextlib import closing

import pytest

from skewlight.audit import entries, export, reviews
from skewlight.schema.times import parse_time
from skewlight.store.database import Database
from skewlight.store.listings import Search
from tests.support.clock import ShiftedClock
from tests.support.logs import Log

YEAR_SECONDS = 365 * 86_400


@pytest.fixture
def log(url, bundle, tmp_path):
    with closing(Database(url, clock=ShiftedClock())) as database:
        yield Log(database, bundle, tmp_path).add("only")


def test_a_verdict_and_its_checkpoint_carry_the_clocks_time(log):
    clock = log.database.clock
    clock.advance(YEAR_SECONDS)
    reviews.give_verdict(log.database, log.number("only"), "correct", "ana")
    log.seal()
    with log.database.read() as transaction:
        (verdict,) = entries.read(transaction, ["verdict"], 1)
    assert parse_time(verdict["time"]) == pytest.approx(clock.now(), abs=60)
    assert parse_time(log.keys.checkpoint().time) == pytest.approx(clock.now(), abs=60)


def test_a_claim_without_a_verdict_lapses(log):
    with log.database.read() as transaction:
        models = list(export.known_models(transaction).values())
    record_id = log.number("only")
    assert reviews.claim_next(log.database, models, Search(), "ana") == record_id

    log.database.clock.advance(reviews.CLAIM_SECONDS - 60)
    assert reviews.claim_next(log.database, models, Search(), "ben") is None

    log.database.clock.advance(61)
    assert reviews.claim_next(log.database, models, Search(), "ben") == record_id
    with log.database.read() as transaction:
        assert reviews.holders(transaction) == {record_id: "ben"}
