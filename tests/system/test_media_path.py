"""Images and texts through the real consumer, worker, sealer, monitor and pages."""

import io
import json
import struct
import tracemalloc
import zlib

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import skewlight
from harness import media
from harness.pipeline import Pipeline, pipeline
from harness.running import audit_log, wait_for
from harness.web import serving, tab
from skewlight.alerts.records import act
from skewlight.audit.erasure import erase
from skewlight.audit.sealing.keys import Keys, read_public_keys
from skewlight.audit.sealing.offline import verify_file
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.sampler import Sampling
from skewlight.schema.defaults import ROLES
from skewlight.store import tables
from skewlight.store.listings import Selection
from skewlight.store.status import read_rejects, read_status
from skewlight.workers.replay import replay

pytest_plugins = ["tests.support.media_fixtures"]


def serve(run, name, values, logged=None):
    """Events of one feature, with what the bundle's model answers for them."""
    features = [{name: value} for value in (values if logged is None else logged)]
    run.events += len(features)
    answers = run.bundle.predict({name: values})
    return run.feed_bytes(media.event_bytes(features, answers, run.events - len(features)))


def serve_digits(run, images):
    return serve(run, "image", images, [media.b64(media.encoded(image)) for image in images])


def brief(run):
    return [(a["kind"], a["feature"], a["severity"], a["state"]) for a in run.alerts()]


def count(database, table):
    with database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


@pytest.fixture(scope="module")
def text_bundle(tmp_path_factory):
    table = pd.DataFrame({"review": media.reviews(1_500, 0)[0]})
    return skewlight.register(media.sentiment_network(), table, tmp_path_factory.mktemp("t") / "b")


def test_a_vanished_pen_mark_pages_until_it_is_back(digit_bundle):
    with pipeline(digit_bundle) as run:
        assert serve_digits(run, media.digits(6_000, 1)[0]).alerts() == []
        (alert,) = serve_digits(run, media.digits(1_000, 2, marked=False)[0]).alerts()
        assert brief(run) == [("skew", "image", "page", "open")]
        assert "the attribution of the top left region has moved" in alert["summary"]
        assert read_status(run.database)[0]["health"] == "page"
        serve_digits(run, media.digits(4_000, 3)[0])
        assert brief(run) == [("skew", "image", "page", "resolved")]


def test_inverted_images_page_from_the_first_event_and_can_be_accepted(digit_bundle):
    with pipeline(digit_bundle, rate=0.05) as run:
        (alert,) = serve_digits(run, 255 - media.digits(1_000, 4)[0]).alerts()
        assert brief(run) == [("skew", "image", "page", "open")]
        act(run.database, alert["id"], "accept", "someone", "", 0)
        serve_digits(run.settle(), 255 - media.digits(1_500, 5)[0])
        assert brief(run) == [("skew", "image", "page", "resolved")]


def with_mixed_opinions(text, random):
    """Where a review has two different words of opinion, make one good and the other bad.

    Every word stays as frequent as it was, so no gauge changes. But the two now cancel out.
    """
    words = text.lower().strip(".").split()
    first, second = (n for n, word in enumerate(words) if word in media.GOOD + media.BAD)
    if words[first] != words[second]:
        words[first] = random.choice(media.GOOD)
        words[second] = random.choice(media.BAD)
    return " ".join(words).capitalize() + "."


def test_the_explained_sample_alone_shows_what_no_gauge_does(text_bundle):
    random = np.random.default_rng(0)
    mixed = [with_mixed_opinions(text, random) for text in media.reviews(2_000, 7)[0]]
    with pipeline(text_bundle, rate=0.2) as run:
        assert serve(run, "review", media.reviews(2_000, 6)[0]).alerts() == []
        (alert,) = serve(run, "review", mixed).alerts()
        assert brief(run) == [("skew", "review", "page", "open")]
        assert alert["details"]["aspect"] == "the attribution of the whole text"
        # A finding that comes from a gauge names the gauge's values.
        assert "values" not in alert["details"]


def test_key_words_that_a_tokenizer_no_longer_knows_page(text_bundle, tmp_path):
    with pipeline(text_bundle) as run:
        assert serve(run, "review", media.reviews(6_000, 1)[0]).alerts() == []
        stemmed = [text.replace("eat", "") for text in media.reviews(1_000, 2)[0]]
        (alert,) = serve(run, "review", stemmed).alerts()
        assert brief(run) == [("skew", "review", "page", "open")]
        assert "'great'" in alert["summary"]
    table = {"review": list(map(media.to_ids, media.reviews(1_000, 0)[0]))}
    with pipeline(skewlight.register(media.sentiment_network("ids"), table, tmp_path / "b")) as run:
        assert (
            serve(run, "review", list(map(media.to_ids, media.reviews(2_000, 3)[0]))).alerts() == []
        )
        serve(run, "review", [media.to_ids(text, media.BAD) for text in media.reviews(1_000, 4)[0]])
        assert brief(run) == [("skew", "review", "page", "open")]


def test_a_word_that_the_model_ignores_is_no_page(text_bundle):
    with pipeline(text_bundle) as run:
        serve(run, "review", media.reviews(2_000, 5)[0])
        serve(run, "review", [text.replace("w1 ", "new ") for text in media.reviews(3_000, 6)[0]])
        assert run.pages() == []


def test_an_image_is_stored_once_replays_and_is_erased(digit_bundle, database):
    images = media.digits(2, 7)[0][[0, 0, 1]]
    spellings = [media.b64(media.encoded(images[0])), {"b64": media.b64(media.encoded(images[1]))}]
    run = serve(
        Pipeline(database, digit_bundle, rate=1),
        "image",
        images,
        [*spellings, (images[2] / 255).tolist()],
    )
    log = audit_log(database)
    assert log["e0", 0]["features"] == log["e1", 0]["features"] != log["e2", 0]["features"]
    assert count(database, tables.images) == 2
    expected = digit_bundle.explain(images).details["image"]
    for record, explanation in zip(log.values(), expected, strict=True):
        assert np.array(record["attributions"]["image"]) == pytest.approx(
            explanation, rel=1e-3, abs=1e-5
        )
    assert [
        explanationult["distance"] < 1e-6 for explanationult in replay(database, Selection(), None)
    ] == [True] * 3
    for id, left in ("e0", 2), ("e1", 1), ("e2", 0):
        erase(run.database, id, "someone")
        assert count(database, tables.images) == left


def test_images_come_over_kafka_and_http_and_their_export_verifies(digit_bundle, broker, tmp_path):
    images = media.digits(6, 8)[0]
    topic = broker.topic(2)
    token = "a-long-ingest-token"
    features = [{"image": media.b64(media.encoded(image))} for image in images]
    lines = media.event_bytes(features, digit_bundle.predict({"image": images}), 0).splitlines()
    plan = {"sources": [broker.url(topic), "http"], "kafka": broker.options, "roles": ROLES}
    plan |= {"sampling": Sampling(1), "ingest_tokens": [token], "self_reliant": False}
    with pipeline(digit_bundle) as run, serving(run.database, [digit_bundle], **plan) as web:
        broker.send(topic, lines[:3])
        web.json("POST", "/events", data=b"\n".join(lines[3:]), auth=("", token))
        wait_for(lambda: read_status(run.database)[0]["explained"] == 6)
        (tmp_path / "out").write_bytes(web.post("/api/exports?format=csv").content)
        result = verify_file(tmp_path / "out", read_public_keys(Keys(run.database).public_file))
    assert (result.problems, result.records) == ([], 6)


def test_a_servers_log_of_images_is_read(digit_bundle):
    images = media.digits(2, 8)[0]
    answers = {"predictions": digit_bundle.predict(images).tolist()}
    bodies = [
        {"instances": [{"b64": media.b64(media.encoded(image))} for image in images]},
        {"instances": (images[..., None] / 255).tolist()},
        {
            "inputs": [
                {"name": "x", "shape": [2, 16, 16, 1], "data": (images / 255).ravel().tolist()}
            ]
        },
    ]
    lines = [
        {
            "captureData": {
                "endpointInput": {"encoding": "JSON", "data": json.dumps(body)},
                "endpointOutput": {"encoding": "JSON", "data": json.dumps(answers)},
            },
            "eventMetadata": {"eventId": f"r{number}"},
        }
        for number, body in enumerate(bodies)
    ]
    with pipeline(digit_bundle, rate=1) as run:
        run.feed_bytes("\n".join(map(json.dumps, lines)).encode(), LogFormat(exchanges=True))
        outputs = [record["output"] for record in audit_log(run.database).values()]
    assert outputs == pytest.approx(np.tile(digit_bundle.explain(images).output, 3), abs=1e-4)


def claiming(width, height):
    """A PNG of a few bytes whose header claims this size."""
    png = media.encoded(np.zeros((4, 4), np.uint8))
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


def test_bad_images_are_set_aside_with_their_cause_in_little_memory(digit_bundle, tmp_path):
    good = media.encoded(media.digits(1, 9)[0][0])
    (tmp_path / "secret.png").write_bytes(good)
    np.lib.format.write_array_header_1_0(
        huge := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    )
    bad = {
        "PNG that cannot be decoded": media.b64(good[:80]),
        "not an image in one of": media.b64(b"<svg onload=alert(1)>"),
        "not base64": str(tmp_path / "secret.png"),
        "has over 52,000,000 pixels": media.b64(claiming(8_000, 8_000)),
        "the limit for an image of its format": media.b64(claiming(100_000, 100_000)),
        "limit of 12,000,000 bytes": media.b64(good + bytes(12_000_000)),
        "damaged NumPy file": media.b64(huge.getvalue()),
        "but has 2,000,000": [0] * 2_000_000,
        "shape (8, 32)": np.zeros((8, 32)).tolist(),
        "other than numbers": [None] * 256,
        "not finite": [1e300] * 256,
        "holds no image": {"sha256": "0" * 64},
    }
    lines = media.event_bytes(
        [{"image": content} for content in (*bad.values(), media.b64(good))], np.full((13, 10), 0.1)
    )
    with pipeline(digit_bundle, rate=1) as run:
        run.worker.warm_up(run.catalog.deployed()[0])
        tracemalloc.start()
        run.feed_bytes(lines)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        reasons = [reject["reason"] for reject in read_rejects(run.database)]
        assert list(audit_log(run.database)) == [("e12", 0)]
    assert [part for part, reason in zip(bad, reasons, strict=True) if part not in reason] == []
    assert peak < 128 << 20


def test_a_record_that_is_set_aside_keeps_its_image(digit_bundle):
    with pipeline(digit_bundle, rate=1) as run:
        run.feed_bytes(media.event_bytes([{"image": [3e38] * 256}], np.full((1, 10), 0.1)))
        (reject,) = read_rejects(run.database)
        assert count(run.database, tables.images) == 0
    assert "not a finite number" in reject["reason"]
    content = skewlight.schema.pictures.read_picture(
        json.loads(reject["payload"])["features"]["image"]
    )
    assert content.array.tolist() == pytest.approx([3e38] * 256)


def test_the_overlay_is_drawn_on_its_stated_scale(digit_bundle, browser, tmp_path):
    images, labels = media.digits(40, 10)
    images = images[[np.argmax(labels == media.MARKED), np.argmax(labels == 0)]]
    (tmp_path / "zero.png").write_bytes(media.encoded(images[1]))
    with pipeline(digit_bundle, rate=1) as run:
        (record,) = audit_log(serve_digits(run, images[:1]).database).values()
        values = np.array(record["attributions"]["image"])
        with serving(run.database) as web, tab(browser) as page:

            def drawn():
                script = "c => [...c.getContext('2d').getImageData(0, 0, 16, 16).data]"
                return np.reshape(page.locator("canvas.map").evaluate(script), (16, 16, 4))[
                    :, :, :3
                ]

            page.goto(f"{web.url}/records/1")
            page.wait_for_selector("attribution-map[data-drawn]")
            page.select_option("[data-setting=overlay]", "none")
            page.fill("[data-setting=clip]", "90")
            limit = np.quantile(np.abs(values), 0.9, method="inverted_cdf")
            ink = np.where(values[:, :, None] > 0, [230, 97, 0], [0, 114, 178])
            expected = 255 + (ink - 255) * np.minimum(np.abs(values) / limit, 1)[:, :, None]
            assert drawn() == pytest.approx(expected, abs=1)
            assert page.inner_text("[data-says=high]") == f"≥ +{limit:.3g}"
            page.select_option("[data-setting=polarity]", "positive")
            page.fill("[data-setting=top]", "5")
            top = values >= np.sort(values.ravel())[-13]
            assert drawn() == pytest.approx(np.where(top[:, :, None], expected, 255), abs=1)
            assert web.get("/api/records/1/image?feature=image").content == media.encoded(images[0])

            page.set_input_files("[data-picture]", tmp_path / "zero.png")
            page.wait_for_function("() => document.querySelector('textarea[data-feature]').value")
            page.click("text=Explain >> visible=true")
            page.wait_for_selector("#what-if-result attribution-map[data-drawn]")
            assert "3 → 0" in page.inner_text("#what-if-result")
            asked = {"record": 1, "features": {"image": str(tmp_path / "zero.png")}}
            assert "not base64" in web.post("/api/explain", json=asked).text
            assert all(web.get(path).ok for path in ("/", "/queue", "/what-if"))


def test_tokens_are_highlighted_as_text(text_bundle, browser):
    with pipeline(text_bundle, rate=1) as run:
        serve(run, "review", ["Great </textarea><b>x</b> weak"])
        with serving(run.database) as web, tab(browser) as page:
            page.goto(f"{web.url}/records/1")
            shown_tokens = page.eval_on_selector_all(
                ".tokens span", "all => all.map(s => [s.textContent, s.className])"
            )
            assert shown_tokens == [
                ["great", "up shade-10"],
                ["textareabxb", "up shade-0 unknown"],
                ["weak", "down shade-7"],
            ]
            assert page.input_value("textarea[data-feature]") == "Great </textarea><b>x</b> weak"
            page.fill("textarea[data-feature]", "awful")
            page.click("text=Explain >> visible=true")
            assert page.inner_text("#what-if-result .tokens").strip() == "awful"
