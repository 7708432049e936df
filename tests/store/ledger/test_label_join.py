"""Which prediction a label goes to."""

import json
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skewlight.store import model_versions
from skewlight.store.catalog import enrol
from skewlight.store.database import Database
from skewlight.store.ledger import label_candidates, labels
from skewlight.store.ledger.label_join import LabelJoin
from skewlight.store.ledger.reading import Ledger
from skewlight.store.status import read_rejects
from tests.store.ledger.stored_rows import DAY, START, append, fold, listed, scanned

sqlite_only = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
HOUR = 3_600


def send(database, event_id, label, seconds=None, model="", index=0):
    """A label without `seconds` has no time of its own, and arrives after every prediction."""
    time = datetime.fromtimestamp(START + (400 * DAY if seconds is None else seconds), UTC)
    row = {"id": event_id, "index": index, "model": model, "label": json.dumps(label)}
    row |= {"time": time, "timed": seconds is not None}
    with database.write() as transaction:
        labels.receive(transaction, pa.Table.from_pylist([row], labels.RECEIVED))


def join(database):
    while LabelJoin(database).step():
        pass


def labels_of(database, model_id):
    join(database)
    return [row["label"] for row in scanned(database, model_id, with_labels=True)]


def add_version(database, name, version, stage, classes=(0, 1)):
    description = {"task": "binary" if classes else "regression", "link": "logit"}
    with database.write() as transaction:
        return model_versions.add_if_new(
            transaction,
            name,
            version,
            digest=version,
            path="",
            stage=stage,
            description=description | {"classes": list(classes)},
        ).id


@pytest.mark.parametrize("folded", [False, True])
def test_a_late_label_finds_its_prediction_and_can_be_corrected(database, model_id, folded):
    append(database, model_id, ["a", "b", "c"], 0)
    if folded:
        fold(database)
    send(database, "b", 1, 60 * DAY)
    send(database, "c", True)
    send(database, "a", 1, index=1)
    assert labels_of(database, model_id) == [None, "1", "1"]
    if folded:
        fold(database)
    send(database, "b", 0, 61 * DAY)
    send(database, "b", 1, 59 * DAY)
    assert labels_of(database, model_id) == [None, "0", "1"]
    assert Ledger(database).find(["b"], with_labels=True)[model_id]["label"].to_pylist() == ["0"]


def test_a_label_waits_for_its_prediction(database, model_id):
    send(database, "a", 1)
    send(database, "never", 1)
    join(database)
    append(database, model_id, ["a"], 0)
    assert labels_of(database, model_id) == ["1"]
    assert [part.rows for part in listed(database, "waiting")] == [1]


def test_a_label_moves_when_its_true_prediction_comes(database, model_id):
    append(database, model_id, ["7"], 0)
    send(database, "7", 0, HOUR)
    send(database, "7", 1, DAY + HOUR)
    assert labels_of(database, model_id) == ["1"]
    append(database, model_id, ["7"], DAY)
    assert labels_of(database, model_id) == ["0", "1"]


def test_a_label_without_a_time_is_set_aside_if_its_id_was_reused(database, model_id):
    append(database, model_id, ["7"], 0)
    send(database, "7", 0)
    join(database)
    append(database, model_id, ["7"], DAY)
    send(database, "7", 1)
    assert labels_of(database, model_id) == ["0", None]
    [reject] = read_rejects(database)
    assert "Give the label a time" in reject["reason"]
    assert json.loads(reject["payload"]) == {"id": "7", "label": 1}


@sqlite_only
def test_a_label_that_fits_no_model_is_set_aside(database, model_id):
    prices = add_version(database, "prices", "1", "live", classes=())
    append(database, model_id, ["a", "b"], 0)
    append(database, prices, ["a", "c"], 0)
    for event_id, label in ("a", 12.5), ("b", "maybe"), ("c", "dear"):
        send(database, event_id, label)
    assert labels_of(database, model_id) == [None, None]
    assert labels_of(database, prices) == [12.5, None]
    reasons = sorted(reject["reason"] for reject in read_rejects(database))
    assert [reason[:26] for reason in reasons] == [
        "The label is not a class o",
        "The label is not a number,",
    ]


@sqlite_only
def test_a_label_that_names_a_model_goes_to_no_other(database, model_id):
    other = add_version(database, "other", "1", "live")
    append(database, model_id, ["a"], 0)
    append(database, other, ["a"], 0)
    send(database, "a", 1, model="other")
    assert (labels_of(database, model_id), labels_of(database, other)) == ([None], ["1"])


@sqlite_only
@pytest.mark.parametrize("label_seconds", [None, 60 * DAY])
@pytest.mark.parametrize("shadow_delay", [0, 0.02, 2 * HOUR])
@pytest.mark.parametrize("shadow_is_late", [False, True])
def test_a_shadow_shares_the_label(database, model_id, label_seconds, shadow_delay, shadow_is_late):
    shadow = add_version(database, "payments", "shadow", "shadow")
    append(database, model_id, ["a"], 0)
    send(database, "a", 1, label_seconds)
    if shadow_is_late:
        join(database)
    append(database, shadow, ["a"], shadow_delay)
    assert (labels_of(database, model_id), labels_of(database, shadow)) == (["1"], ["1"])


@sqlite_only
def test_a_retired_version_gets_its_labels_and_not_its_successors(database, model_id):
    retired = add_version(database, "payments", "old", "retired")
    append(database, retired, ["1", "2"], 0)
    append(database, model_id, ["1"], 3 * HOUR)
    send(database, "1", 1, 60 * DAY)
    send(database, "2", 0, 60 * DAY)
    assert (labels_of(database, retired), labels_of(database, model_id)) == ([None, "0"], ["1"])


@sqlite_only
def test_a_label_with_only_a_date_finds_that_days_prediction(database, model_id):
    append(database, model_id, ["same day", "next week"], [14 * HOUR, 7 * DAY])
    send(database, "same day", 1, 0)
    send(database, "next week", 1, 0)
    assert labels_of(database, model_id) == ["1", None]


@sqlite_only
def test_many_reuses_of_few_ids_are_joined_in_bounded_memory(database, model_id, monkeypatch):
    monkeypatch.setattr(label_candidates, "_JOIN_ROWS", 10)
    monkeypatch.setattr(label_candidates, "_MOST_CANDIDATES", 10)
    for day in range(20):
        append(database, model_id, list("abcde"), day * DAY)
    send(database, "c", 1, 7 * DAY + HOUR)
    assert np.flatnonzero(labels_of(database, model_id)).tolist() == [7 * 5 + 2]


#: Each prediction has an id, a day, and its labels' values.
histories = st.dictionaries(
    st.tuples(st.sampled_from("ab"), st.integers(0, 3)),
    st.lists(st.integers(0, 1), max_size=2),
    min_size=1,
)


@settings(max_examples=25)
@given(history=histories, random=st.randoms(use_true_random=False))
def test_the_order_of_arrival_does_not_matter(bundle, tmp_path_factory, history, random):
    with closing(Database(f"sqlite:///{tmp_path_factory.mktemp('join')}/db")) as database:
        with database.write() as transaction:
            model_id = enrol(transaction, bundle)
        actions = [(join,), (join,), (join,), (join,), (fold,)]
        for (event_id, day), values in history.items():
            actions.append((append, model_id, [event_id], day * DAY))
            for hour, value in enumerate(values):
                actions.append((send, event_id, value, day * DAY + hour * HOUR))
        random.shuffle(actions)
        for action, *arguments in actions:
            action(database, *arguments)
        join(database)
        stored = {
            (row["id"], (row["time"].timestamp() - START) // DAY): row["label"]
            for row in scanned(database, model_id, with_labels=True)
        }
    assert stored == {key: str(values[-1]) if values else None for key, values in history.items()}
