"""Vertex AI's explanation_metadata.json, with SavedModels whose answers are known."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import skewlight
from harness import media
from harness.pipeline import pipeline
from harness.running import audit_log
from skewlight import SkewlightError
from skewlight.models.backend import load_keras
from skewlight.registration.vertex_metadata import read_metadata

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "years": RANDOM.integers(20, 60, 60),
        **{name: RANDOM.normal(size=60) for name in ("height", "weight")},
        "basket": list(RANDOM.integers(3, size=(60, 2))),
        **{name: RANDOM.integers(2, size=60) for name in ("member", "new")},
        "city": RANDOM.choice(["oslo", "lima"], 60),
    }
)
SDK_METADATA = {
    "framework": "tensorflow2",
    "inputs": {
        "years": {"input_tensor_name": "age:0", "input_baselines": [30, 40]},
        "body": {
            "input_tensor_name": "body",
            "encoding": "bag_of_features",
            "index_feature_mapping": ["height", "weight"],
            "input_baselines": [[1, 2]],
        },
        "basket": {"encoding": "bag_of_features_sparse", "index_feature_mapping": ["tea", "jam"]},
        "flags": {
            "encoding": "indicator",
            "index_feature_mapping": ["member", "new"],
            "group_name": "status",
        },
        "city": {
            "modality": "categorical",
            "encoding": "combined_embedding",
            "encoded_tensor_name": "place:0",
            "encoded_baselines": [0],
        },
    },
    "outputs": {"risk": {"output_tensor_name": "risk", "index_name_mapping": ["safe", "risky"]}},
}


def in_api_dialect(metadata, keys_are_names=False):
    """Respell the SDK's dialect in the API's. The names of inputs and outputs stay as they are."""
    if not isinstance(metadata, dict):
        return metadata
    respelled = {}
    for key, value in metadata.items():
        api_key = key.replace("index_name", "index_display_name")
        if not keys_are_names:
            api_key = re.sub("_(.)", lambda match: match[1].upper(), api_key)
        if key == "encoding":
            respelled[api_key] = value.upper()
        else:
            respelled[api_key] = in_api_dialect(value, key in ("inputs", "outputs"))
    return respelled


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A SavedModel with five inputs, whose logit is linear in their values."""
    load_keras()
    import tensorflow as tf

    module = tf.Module()
    folder = tmp_path_factory.mktemp("vertex")
    pairs = tf.lookup.KeyValueTensorInitializer(["oslo", "lima"], tf.constant([1, 2], tf.int64))
    module.table = tf.lookup.StaticHashTable(pairs, 0)
    module.places = tf.Variable([[0.0, 0.0], [1.0, 2.0], [-1.0, 0.5]])

    def serve(age, body, basket, flags, city):
        place = tf.identity(tf.gather(module.places, module.table.lookup(city)), "place")
        columns = tf.concat([age[:, None], body, basket, flags, place], axis=1)
        logit = columns @ tf.constant([[0.1], [1], [2], [3], [4], [5], [6], [1], [1]]) - 14
        return {"risk": tf.sigmoid(logit), "echo": age + 1}

    specs = [
        tf.TensorSpec((None,)),
        *[tf.TensorSpec((None, 2))] * 3,
        tf.TensorSpec((None,), "string"),
    ]
    tf.saved_model.save(module, folder, tf.function(serve, input_signature=specs))
    return folder


def test_both_dialects_say_the_same():
    assert read_metadata(in_api_dialect(SDK_METADATA)) == read_metadata(SDK_METADATA)
    assert "INDICATOR" in json.dumps(in_api_dialect(SDK_METADATA))


def test_five_encodings_in_one_saved_model(saved, tmp_path):
    (tmp_path / "m.json").write_text(json.dumps(in_api_dialect(SDK_METADATA)), encoding="utf-8-sig")
    skewlight.register(saved, TABLE, tmp_path / "b", metadata=tmp_path / "m.json")
    bundle = skewlight.load(tmp_path / "b")
    by_feature = {
        "years": 45,
        "height": 2,
        "weight": 5,
        "jam": 2,
        "member": 1,
        "new": 1,
        "city": "oslo",
    }
    by_tensor = {"age": 45, "body": [2, 5], "basket": [0, 2], "flags": [1, 1], "city": "oslo"}
    expected = {"years": 1, "height": 1, "weight": 6, "tea": 0, "jam": 8, "status": 11, "city": 3}
    for row, method in (by_feature, "integrated-gradients"), (by_tensor, "shapley"):
        explanation = bundle.explain(row, method=method)[0]
        assert explanation["attributions"] == pytest.approx(expected, abs=1e-4)
        assert explanation["class"] == "risky"
        assert explanation["baseline"][1]["years"] == 40
        assert list(explanation["baseline"][0]["city"]["encoded"]) == [0]
    with pipeline(bundle, rate=1) as run:
        run.feed_bytes(media.event_bytes([by_feature, by_tensor], np.ones(2)))
        records = audit_log(run.database).values()
    attributions = [record["attributions"] for record in records]
    assert attributions == [pytest.approx(expected, abs=1e-4)] * 2


@pytest.mark.parametrize(
    ("encoding", "layer"), [("concat_embedding", "words"), ("combined_embedding", "mean")]
)
def test_embeddings_of_tokens(tmp_path, encoding, layer):
    media.sentiment_network("ids", mask=False).export(tmp_path / "saved", verbose=False)
    entry = {"input_tensor_name": "review", "encoding": encoding, "encoded_tensor_name": layer}
    table = {"text": list(map(media.to_ids, media.reviews(40, 0)[0]))}
    bundle = skewlight.register(
        tmp_path / "saved", table, tmp_path / "b", metadata={"inputs": {"text": entry}}
    )
    explanation = bundle.explain({"text": [2, 7]})[0]
    assert explanation["attributions"] == pytest.approx({"text": 4 / 12}, abs=1e-5)
    by_token = [token["attribution"] for token in explanation["tokens"]["text"]]
    assert by_token == pytest.approx([14 / 12, -10 / 12] if layer == "words" else [])


def test_an_image_model_whose_server_takes_bytes(tmp_path):
    load_keras()
    import tensorflow as tf

    weights = RANDOM.normal(size=(3, 3, 3, 2)).astype("f4")
    module = tf.Module()
    module.kernel = tf.Variable(weights)

    @tf.function(input_signature=[tf.TensorSpec((None, 6, 6, 3))])
    def model(pixels):
        return {"value": tf.reduce_sum(tf.nn.conv2d(pixels, module.kernel, 3, "VALID"), (1, 2, 3))}

    @tf.function(input_signature=[tf.TensorSpec((None,), "string")])
    def serve(files):
        decoded = tf.map_fn(tf.io.decode_png, files, fn_output_signature=tf.uint8)
        return model(tf.cast(decoded, "float32") / 127.5 - 1)

    tf.saved_model.save(module, tmp_path / "saved", {"serving_default": serve, "xai_model": model})
    images = RANDOM.integers(256, size=(30, 6, 6, 3), dtype=np.uint8)
    folder = media.save_folder(tmp_path / "images", images, "a" * 30)
    entry = {
        "inputTensorName": "pixels",
        "modality": "image",
        "featureValueDomain": {"minValue": -1, "maxValue": 1},
        "inputBaselines": [np.full((6, 6, 3), 0.25).tolist()],
        "visualization": {"type": "PIXELS", "polarity": "NEGATIVE", "clipPercentLowerbound": 70},
    }
    skewlight.register(
        tmp_path / "saved", folder, tmp_path / "b", metadata={"inputs": {"photo": entry}}
    )
    bundle = skewlight.load(tmp_path / "b")
    expected = ((images[0] / 127.5 - 1.25) * np.tile(weights.sum(axis=3), (2, 2, 1))).sum(axis=2)
    explanation = bundle.explain(folder / "a" / "0000.png")
    assert explanation.details["photo"][0] == pytest.approx(expected, abs=1e-4)
    assert np.shape(bundle.explain(images[0], method="grad-cam").details["photo"]) == (1, 6, 6)
    view = bundle.schema.features[0].image.view
    assert view.polarity == "negative"
    assert view.clip_below == 70
    assert view.colors == "pink_green"
    with pytest.raises(SkewlightError, match="xai_model"):
        skewlight.register(tmp_path / "saved", folder, tmp_path / "c", image=["image"])


def test_a_tensorflow_1_graph_is_cut_at_the_named_tensors(tmp_path):
    load_keras()
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default(), tf.Session() as session:
        text = tf.placeholder(tf.string, (None, 2))
        dense = tf.identity(tf.strings.to_number(text), "dense_input")
        value = tf.matmul(dense, tf.Variable([[2.0], [3.0]]), name="value")
        session.run(tf.global_variables_initializer())
        tf.saved_model.simple_save(session, str(tmp_path / "old"), {"text": text}, {"out": value})
    entry = {
        "input_tensor_name": "dense_input:0",
        "input_baselines": [0],
        "encoding": "bag_of_features",
    }
    metadata = {
        "inputs": {"data": entry | {"index_feature_mapping": ["weight", "height"]}},
        "outputs": {"value": {"output_tensor_name": "value:0"}},
    }
    bundle = skewlight.register(tmp_path / "old", TABLE, tmp_path / "b", metadata=metadata)
    explanation = bundle.explain({"height": 1, "weight": 10})[0]
    assert explanation["attributions"] == pytest.approx({"weight": 20, "height": 3})


def test_a_model_without_tensors_takes_names_and_baselines(tmp_path):
    entry = {"encoding": 2, "indexFeatureMapping": ["weight", "height"], "inputBaselines": [[1, 0]]}
    model = "tests.support.models:product"
    metadata = {"inputs": {"x": entry}, "outputs": {"y": {}}}
    bundle = skewlight.register(model, TABLE, tmp_path / "b", metadata=metadata)
    assert bundle.explain({"x": [3, 2]})[0]["attributions"] == pytest.approx(
        {"weight": 2, "height": 4}
    )


@pytest.mark.parametrize(
    ("name", "change", "field"),
    [
        ("years", {"input_tensor_name": "agee"}, "input_tensor_name"),
        ("years", {"indicesTensorName": "i:0"}, "indicesTensorName"),
        ("years", {"encoding": "ONE_HOT"}, "encoding"),
        ("years", {"input_baseline": [1]}, "input_baseline"),
        ("years", {"input_baselines": 3}, "input_baselines"),
        ("years", {"visualization": {"blur_sigma": 2}}, "visualization.blur_sigma"),
        ("body", {"input_baselines": [1, 2, 3]}, "input_baselines"),
        ("body", {"input_baselines": [[1, 2, 3]]}, "input_baselines"),
        ("body", {"index_feature_mapping": ["height"]}, "index_feature_mapping"),
        ("city", {"encoded_tensor_name": None}, "encoded_tensor_name"),
        ("city", {"encoded_baselines": [[0, 0, 0]]}, "encoded_baselines"),
    ],
)
def test_what_cannot_be_honoured_is_named(saved, tmp_path, name, change, field):
    metadata = SDK_METADATA | {
        "inputs": SDK_METADATA["inputs"] | {name: SDK_METADATA["inputs"][name] | change}
    }
    with pytest.raises(SkewlightError, match=rf"inputs\.{name}\.{field} "):
        skewlight.register(saved, TABLE, tmp_path / "b", metadata=metadata)


@pytest.mark.parametrize(
    ("visualization", "expected"),
    [
        ({"type": "Pixels", "overlay_type": "mask"}, {"type": "pixels", "overlay": "mask_black"}),
        ({"overlayType": "MASK_BLACK"}, {"overlay": "mask_black"}),
        (
            {"type_": 1, "color_map": 6, "overlay_type": 4, "clip_percent_upperbound": 0.0},
            {"type": "pixels", "colors": "red_green", "overlay": "mask_black", "clip_above": 99.9},
        ),
        ({"clip_below_percentile": 0, "blur_sigma": 0, "translate": [0, 0]}, {"clip_below": 0}),
        ({"type": "outlines", "shade_within_outlines": False}, {"opacity": 0}),
        ({"shade_within_outlines": True, "overlay_multiplier": 0.25}, {"opacity": 0.75}),
    ],
)
def test_visualizations_as_each_client_writes_them(visualization, expected):
    (entry,) = read_metadata({"inputs": {"photo": {"visualization": visualization}}}).inputs
    assert {name: getattr(entry.visualization.view, name) for name in expected} == expected
