"""Who writes a break's headline, and when. No alert waits for a model or for the ledger."""

import threading

import pytest

from harness.pipeline import Pipeline
from skewlight.service import assessments
from skewlight.service.assessments import Reassessor
from skewlight.store.ledger import location
from tests.analysis.impact.breaks import changed_ids
from tests.support.models import payments


@pytest.fixture(autouse=True)
def patient_monitor(monkeypatch):
    """A busy machine must not make the first diagnosis miss its deadline."""
    monkeypatch.setattr(assessments, "_FIRST_ASSESSMENT_SECONDS", 60)


def feed_in_cents(run, count, seed):
    """Return how many decisions that changes."""
    clean = payments(count, seed)
    faulty = clean.assign(amount=clean.amount * 100)
    run.feed(faulty)
    return len(changed_ids(clean, faulty))


def test_the_monitor_diagnoses_and_a_worker_keeps_the_count_exact(database, bundle):
    run = Pipeline(database, bundle).feed(payments(3_100, 1))
    changed = feed_in_cents(run, 900, 2)
    [page] = run.pages()
    assert (
        "amount arrives about 100 times too large in every event. So far about" in page["summary"]
    )
    assert page["since"] == "2026-01-01T08:36:40Z"
    assert page["changed_decisions"] == pytest.approx(changed / 900, rel=0.1)

    changed += feed_in_cents(run, 1_100, 3)
    assert f"So far {changed:,} of 2,000 decisions" in run.rescore().pages()[0]["summary"]
    [page] = run.feed(payments(4_000, 4)).rescore().pages()
    assert page["state"] == "resolved"
    assert f"In all {changed:,} of 2,000 decisions changed" in page["summary"]


def test_without_a_worker_the_estimate_is_renewed(run):
    run.feed(payments(3_000, 1))
    feed_in_cents(run, 500, 2)
    feed_in_cents(run, 1_500, 3)
    assert Reassessor(run.database, run.catalog, with_model=False).step(final=True)
    assert run.pages()[0]["details"]["decisions"] == 2_000


def test_a_page_does_not_wait_for_a_ledger_that_hangs(run, monkeypatch):
    released = threading.Event()
    run.diagnosis_seconds = 0.01
    monkeypatch.setattr(assessments, "assess", lambda *_: released.wait())
    feed_in_cents(run.feed(payments(3_000, 1)), 1_000, 2)
    assert "estimate from the counts" in run.pages()[0]["summary"]
    released.set()


def test_with_the_ledger_off_the_counts_give_an_estimate(run):
    location.choose(run.database, "off")
    changed = feed_in_cents(run.feed(payments(3_000, 1)), 1_000, 2)
    [page] = run.rescore().pages()
    assert "estimate from the counts" in page["summary"]
    assert page["changed_decisions"] == pytest.approx(changed / 1_000, rel=0.25)
