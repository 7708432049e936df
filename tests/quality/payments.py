"""Payments whose true outcomes the payment model knows only in part."""

import numpy as np
from scipy import special
from sklearn import metrics

import skewlight
from skewlight.quality.label_policy import LabelPolicy
from skewlight.quality.reading import Question, read_quality
from skewlight.quality.refresh import QualityRefresher
from skewlight.store.catalog import Catalog
from tests.support import models

DAY = 86_400
#: Monday, 5 January 2026.
START = 20_458 * DAY
THRESHOLD = 0.3


def outcomes(rows, seed, shift=0.0):
    """The model is overconfident, and does not know that the shop in the west sees more fraud."""
    logits = 0.7 * special.logit(models.payment_risk(rows)) - 0.3 + 1.2 * (rows["shop"] == "west")
    chances = special.expit(np.asarray(logits) + shift)
    return (np.random.default_rng([seed, 1]).random(len(rows)) < chances).astype(int)


def register(folder, **options):
    validation = models.payments(6_000, 1)
    options = {"validation": validation.assign(label=outcomes(validation, 1))} | options
    training = models.payments(2_000, 0)
    return skewlight.register(
        models.PAYMENTS, training, folder, name="payments", threshold=THRESHOLD, **options
    )


def traffic(count, days, seed=2, shift=0.0):
    """The rows, their times in seconds, their scores and their outcomes."""
    rows = models.payments(count, seed)
    times = START + np.arange(count) * days * DAY // count
    return rows, times.astype(float), models.payment_risk(rows), outcomes(rows, seed, shift)


def truth(scores, labels, threshold=THRESHOLD):
    return {
        "auc": metrics.roc_auc_score(labels, scores),
        "f1": metrics.f1_score(labels, scores >= threshold),
        "precision": metrics.precision_score(labels, scores >= threshold),
        "log_loss": metrics.log_loss(labels, scores),
    }


def ask(database, metric="f1", policy=None, **question):
    """The lines of one metric."""
    lines = read_quality(database, Question(**question), policy)
    return [line for line in lines if line["metric"] == metric]


def refresh(database, policy=None):
    QualityRefresher(database, Catalog(database, []), policy or LabelPolicy()).finish()


def three_way(rows):
    return models.three_way(np.asarray(rows))


def area(rows):
    return models.product(np.asarray(rows))


def tone(rows):
    notes = rows["note"] if hasattr(rows, "columns") else rows
    return special.expit([note.count("good") - note.count("bad") + 0.1 for note in notes])
