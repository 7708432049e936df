"""Payments with a fault, and the truth about them from the model's own function."""

import numpy as np
import pandas as pd

from skewlight.analysis.impact.assessment import assess
from skewlight.analysis.impact.traffic import Traffic
from tests.support.models import payment_risk, payments

THRESHOLD = 0.55


def with_fault(clean, hit, **changes):
    """`hit` is a mask of the rows, and `changes` are as for `DataFrame.assign`."""
    faulty = clean.copy()
    faulty.loc[hit] = clean.assign(**changes).loc[hit]
    return faulty


def rows_between(count, first, stop=None, share=1.0):
    numbers = np.arange(count)
    is_drawn = np.random.default_rng(7).random(count) < share
    return (numbers >= first) & (numbers < (stop or count)) & is_drawn


def break_payments(stored, feature, hit, fields=None, details=None, **changes):
    """Serve payments with a fault. Return its alert, the clean rows and the faulty ones."""
    clean = payments(len(hit), 1)
    faulty = with_fault(clean, hit, **changes)
    first = int(hit.argmax())
    stored.serve(faulty, fields)
    return stored.alert(feature, max(first - 130, 0), first + 400, details), clean, faulty


def changed_ids(clean, faulty):
    is_changed = (payment_risk(clean) >= THRESHOLD) != (payment_risk(faulty) >= THRESHOLD)
    return set(pd.Series(np.flatnonzero(is_changed)).astype(str))


def assessed(stored, alert, with_model=True):
    traffic = Traffic.until_now(stored.database, stored.model_id, stored.bundle)
    return assess(traffic, alert, with_model)
