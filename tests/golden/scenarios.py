"""Seeded streams through fixed bundles, and all that Skewlight makes of them.

`python -m tests.golden.scenarios` writes the expected results again. Do that only for a change of
behaviour that you intend, and read the difference in git.
"""

import json
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import sqlalchemy as sa
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import skewlight
from harness import media
from harness.pipeline import pipeline
from skewlight.alerts.records import act, read_alert
from skewlight.audit.erasure import erase
from skewlight.audit.reviews import give_verdict
from skewlight.store import tables
from skewlight.store.database import Database
from skewlight.store.status import read_status
from tests.support import models, troubled_models
from tests.support.logs import Log
from tests.support.models import payments

FOLDER = Path(__file__).parent
BUNDLES = FOLDER / "bundles"
EXPECTED = FOLDER / "expected"


def faults_that_come_and_go(run):
    run.feed(payments(3_000, 1))
    run.feed(payments(2_000, 2).assign(speed=np.nan))
    run.feed(payments(5_000, 3))
    run.feed(payments(2_000, 4).assign(amount=lambda rows: rows.amount * 100, noise=np.nan))
    run.feed(payments(5_000, 5))
    run.feed(payments(2_000, 6).replace({"south": "South"}))


def an_accepted_change(run):
    run.feed(payments(2_000, 1))
    run.feed(payments(4_000, 2).assign(age=lambda rows: rows.age + 30))
    act(run.database, 1, "accept", "owner")
    run.feed(payments(6_000, 3).assign(age=lambda rows: rows.age + 30))
    run.feed(payments(1_500, 4))


def a_fault_in_one_slice(run):
    rows = payments(12_000, 2)
    run.feed(payments(2_000, 1))
    run.feed(rows.assign(age=rows.age.mask(rows.shop == "west", 18)))


def a_slow_creep(run):
    rows = payments(16_000, 1)
    run.feed(rows.assign(speed=rows.speed + np.linspace(0, 0.6, len(rows))))


def a_broken_join(run):
    """Each column keeps its values, but high speeds now go with high amounts in the south."""
    rows = payments(10_000, 2)
    order = np.lexsort((rows.amount, rows.shop == "south"))
    rows.loc[order, "speed"] = np.sort(rows.speed)
    run.feed(payments(3_000, 1))
    run.feed(rows)


def another_model_is_served(run):
    rows = payments(3_000, 2)
    run.feed(payments(2_000, 1))
    run.feed(rows, served=models.payment_risk(rows) ** 0.7)


def only_classes_are_served(run):
    for seed, threshold in (1, 0.55), (2, 0.3):
        rows = payments(3_000, seed)
        events = [
            {"id": f"{seed}-{number}", "time": 1.77e9 + 1e5 * seed + number}
            | {"features": features, "decision": int(risk >= threshold)}
            for number, (features, risk) in enumerate(
                zip(rows.to_dict("records"), models.payment_risk(rows), strict=True)
            )
        ]
        run.feed_bytes("\n".join(map(json.dumps, events)).encode())


def swapped_categories_with_labels(run):
    for seed, swap in (1, {}), (2, {"north": "south", "south": "north"}):
        rows = payments(12_000, seed)
        outcomes = np.random.default_rng(seed).random(len(rows)) < models.payment_risk(rows)
        labels = ({"id": f"{seed}-{n}", "label": int(label)} for n, label in enumerate(outcomes))
        run.feed(rows.replace(swap), prefix=f"{seed}-")
        run.feed_bytes("\n".join(map(json.dumps, labels)).encode())


def three_numbers(count, seed):
    values = np.random.default_rng(seed).normal(size=(count, 3))
    return pd.DataFrame(values, columns=["a", "b", "c"])


def a_fault_among_three_classes(run):
    run.feed(three_numbers(3_000, 1))
    run.feed(three_numbers(3_000, 2).assign(c=lambda rows: rows.c * 4))


def serve_one_feature(run, name, values, logged):
    answers = run.bundle.predict({name: values})
    run.feed_bytes(media.event_bytes([{name: value} for value in logged], answers, run.events))
    run.events += len(logged)


def a_vanished_pen_mark(run):
    for count, seed, marked in (2_000, 1, True), (2_500, 2, False), (2_500, 3, True):
        images, _ = media.digits(count, seed, marked)
        logged = [media.b64(media.encoded(image)) for image in images]
        serve_one_feature(run, "image", images, logged)


def words_that_the_tokenizer_lost(run):
    healthy, _ = media.reviews(3_000, 1)
    stemmed = [text.replace("eat", "") for text in media.reviews(2_000, 2)[0]]
    for texts in healthy, stemmed:
        serve_one_feature(run, "review", texts, texts)


#: Each scenario's bundle and sample rate.
SCENARIOS = {
    faults_that_come_and_go: ("payments", 0.01),
    an_accepted_change: ("payments", 0.01),
    a_fault_in_one_slice: ("payments", 0.01),
    a_slow_creep: ("payments", 0.01),
    a_broken_join: ("payments", 0.2),
    another_model_is_served: ("payments", 0.05),
    only_classes_are_served: ("payments", 0.05),
    swapped_categories_with_labels: ("payments", 0.1),
    a_fault_among_three_classes: ("three-classes", 0.05),
    a_vanished_pen_mark: ("digits", 0.1),
    words_that_the_tokenizer_lost: ("reviews", 0.1),
}


def replay(scenario):
    """The alerts with their evidence, and the status, without what follows the wall clock."""
    bundle_name, rate = SCENARIOS[scenario]
    with pipeline(skewlight.load(BUNDLES / bundle_name), rate=rate) as run:
        scenario(run)
        run.rescore()
        with run.database.read() as connection:
            alerts = [read_alert(connection, alert["id"]) for alert in run.alerts()]
        (status,) = read_status(run.database)
    kept = "events", "rejected", "sampled", "explained", "window", "performance"
    return {
        "alerts": [alert | {"actions": len(alert["actions"])} for alert in alerts],
        "status": {name: status[name] for name in kept},
    }


def sealed_bytes(folder):
    """A small log's leaf hashes and signed checkpoints, with time, salts and key held still."""
    with (
        mock.patch("time.time", return_value=1.8e9),
        mock.patch("os.urandom", bytes),
        mock.patch("random._urandom", bytes),
        closing(Database(f"sqlite:///{folder}/db")) as database,
    ):
        log = Log(database, skewlight.load(BUNDLES / "sum"), folder, rate=1)
        key = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
        pem = serialization.Encoding.PEM
        log.keys.folder.mkdir(parents=True)
        log.keys.private_file.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        log.keys.public_file.write_bytes(
            key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
        )
        events = [
            {
                "id": f"é{n}",
                "time": 1.7e9 + n,
                "features": {"a": n, "b": 0.5},
                "prediction": n + 0.5,
            }
            for n in range(4)
        ]
        log.add(*(json.dumps(event).encode() for event in events))
        give_verdict(database, 1, "incorrect", "reviewer", "A note.")
        log.add(json.dumps({"id": "é1", "label": 2}).encode())
        erase(database, "é2", "admin", "On request.", log.keys)
        assert log.seal().problems() == ""
        batches = log.execute(sa.select(tables.batches).order_by("number"))
    return [
        {"checkpoint": batch["checkpoint"]} | {n: batch[n].hex() for n in ("members", "leaves")}
        for batch in batches
    ]


def register_missing_bundles(scratch):
    """The bundles are inputs, and are kept: a record's seed comes from its bundle's digest."""
    recipes = {
        "payments": lambda: (models.PAYMENTS, payments(20_000, 0)),
        "three-classes": lambda: ("tests.support.models:three_way", three_numbers(5_000, 0)),
        "sum": lambda: (
            "tests.support.troubled_models:steady",
            troubled_models.table(200, 0).round(),
        ),
        "digits": lambda: (
            media.digit_network(),
            media.save_folder(scratch / "images", *media.digits(1_500, 0)),
        ),
        "reviews": lambda: (media.sentiment_network(), {"review": media.reviews(1_500, 0)[0]}),
    }
    for name, recipe in recipes.items():
        if not (BUNDLES / name).exists():
            options = {"threshold": 0.55, "slice": ["shop=west"]} if name == "payments" else {}
            skewlight.register(*recipe(), BUNDLES / name, name=name, **options)


def write_expected():
    with tempfile.TemporaryDirectory() as scratch:
        register_missing_bundles(Path(scratch))
        results = {scenario.__name__: replay(scenario) for scenario in SCENARIOS}
        results["sealed_bytes"] = sealed_bytes(Path(scratch))
    EXPECTED.mkdir(exist_ok=True)
    for name, result in results.items():
        (EXPECTED / f"{name}.json").write_text(json.dumps(result, indent=1) + "\n")


if __name__ == "__main__":
    write_expected()
