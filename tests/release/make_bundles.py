"""Register a small model of each kind, and keep the release's explanations of a few rows."""

import base64
import io
import json
from pathlib import Path

import joblib
import keras
import lightgbm
import numpy as np
import onnx
import pandas as pd
import xgboost
from PIL import Image
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR

import skewlight

EXPLAINED_ROWS = 6


def draw_payments(count: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    ages = random.integers(18, 80, count).astype(float)
    ages[2::25] = np.nan
    return pd.DataFrame(
        {
            "amount": random.gamma(2, 25, count).round(),
            "age": ages,
            "shop": pd.Categorical(random.choice(["north", "south", "web"], count)),
        }
    )


def draw_readings(count: int, seed: int) -> pd.DataFrame:
    values = np.random.default_rng(seed).normal(size=(count, 2)).round(1)
    return pd.DataFrame(values, columns=["heat", "load"])


def draw_scans(count: int, seed: int) -> np.ndarray:
    """Return gray images of shape (count, 8, 8, 1), each with a corner of its own brightness."""
    random = np.random.default_rng(seed)
    scans = random.integers(0, 100, (count, 8, 8, 1))
    scans[:, :4, :4] = random.integers(0, 256, (count, 1, 1, 1))
    return scans.astype(np.uint8)


def encode_png(scan: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(scan[..., 0]).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def pin(folder: str, model: object, features: pd.DataFrame, labels=None, **options) -> None:
    table = features if labels is None else features.assign(outcome=labels)
    options.setdefault("name", folder)
    label = None if labels is None else "outcome"
    skewlight.register(model, table, f"bundles/{folder}", label=label, **options)

    rows_file = f"explained/{folder}.rows.jsonl"
    features.head(EXPLAINED_ROWS).to_json(rows_file, orient="records", lines=True)
    bundle = skewlight.load(f"bundles/{folder}")
    answers = {
        "digest": bundle.digest,
        "predictions": bundle.predict(rows_file).tolist(),
        "explanations": list(bundle.explain(rows_file)),
    }
    Path(f"explained/{folder}.json").write_text(json.dumps(answers) + "\n")


def pin_payment_models() -> None:
    from pinned_models import score_payments

    payments = draw_payments(1_000, seed=0)
    fraud = (np.random.default_rng(1).random(len(payments)) < score_payments(payments)).astype(int)
    pin("callable", "pinned_models:score_payments", payments, fraud, name="payments")

    classifier = xgboost.XGBClassifier(n_estimators=15, max_depth=2, enable_categorical=True)
    classifier.fit(payments, fraud).save_model("classifier.json")
    pin(
        "xgboost",
        "classifier.json",
        payments,
        fraud,
        name="payments",
        version="2",
        threshold=0.4,
        calibrator=skewlight.Calibrator(slope=0.8, intercept=-0.1),
        slice=["shop=web"],
        keep_rows=True,
    )

    payments = payments.head(200)
    fees = payments["amount"] / 10 + 3 * (payments["shop"] == "web") + payments["age"].isna()
    regressor = lightgbm.LGBMRegressor(
        objective="poisson", n_estimators=8, num_leaves=4, min_data_per_group=5, verbose=-1
    )
    regressor.fit(payments, fees).booster_.save_model("regressor.txt")
    pin("lightgbm", "regressor.txt", payments, fees)

    payments = payments.astype({"shop": str})
    tiers = pd.cut(fees, [0, 4, 8, np.inf], labels=["low", "middle", "high"]).astype(str)
    forest = RandomForestClassifier(n_estimators=4, max_depth=3, random_state=0)
    pin("sklearn_trees", with_encoding(forest).fit(payments, tiers), payments, tiers)
    pin("sklearn_black_box", with_encoding(SVR()).fit(payments, fees), payments, fees)


def with_encoding(estimator: object) -> object:
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    encoding = make_column_transformer(
        (numbers, ["amount", "age"]), (OneHotEncoder(handle_unknown="ignore"), ["shop"])
    )
    return make_pipeline(encoding, estimator)


def pin_sensor_models() -> None:
    random = np.random.default_rng(5)
    readings = draw_readings(100, seed=2)
    wear = readings["heat"] + 0.5 * readings["load"]
    failed = (wear + random.normal(size=len(wear)) > 0).astype(int)

    grades = np.digitize(wear, [-0.5, 0.5])
    network = fit_network(readings, grades, 3, "softmax", "sparse_categorical_crossentropy")
    pin("keras", network, readings, grades, classes=["good", "worn", "bad"])

    fit_network(readings, wear, 1, None, "mse").export("saved_model", verbose=False)
    pin("saved_model", "saved_model", readings, wear)

    graph = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["" : 18]>
        failure (float[N, 2] readings) => (float[N, 1] probability)
        <float[2, 1] weights = {1.5, 0.75}>
        { logit = MatMul(readings, weights)
          probability = Sigmoid(logit) }"""
    )
    onnx.save(graph, "failure.onnx")
    pin("onnx", "failure.onnx", readings, failed)

    booster = xgboost.XGBClassifier(n_estimators=5, max_depth=2).fit(readings, failed)
    booster.save_model("first.ubj")
    booster = lightgbm.LGBMClassifier(n_estimators=5, num_leaves=4, verbose=-1)
    booster.fit(readings, failed).booster_.save_model("second.txt")
    Path("blend.toml").write_text(
        'average = "score"\n'
        'models = [{path = "first.ubj", weight = 3}, {path = "second.txt", weight = 1}]\n'
    )
    pin("blend", "blend.toml", readings, failed)

    # The release took the marker for a very low reading, so this bundle's answers are wrong.
    unplugged = np.arange(len(readings)) % 4 == 0
    readings = readings.assign(heat=readings["heat"].mask(unplugged, -999))
    failed = failed.mask(unplugged, 1)
    marked = xgboost.XGBClassifier(n_estimators=8, max_depth=2, missing=-999)
    joblib.dump(marked.fit(readings, failed), "missing_marker.joblib")
    pin("missing_marker", "missing_marker.joblib", readings, failed)
    predictions = skewlight.load("bundles/missing_marker").predict(readings)
    errors = predictions - marked.predict_proba(readings)[:, 1]
    assert np.abs(errors[unplugged]).max() > 0.5, "This is not the release's code."


def fit_network(features, labels, width: int, activation: str | None, loss: str) -> keras.Model:
    network = keras.Sequential(
        [
            keras.Input((features.shape[1],)),
            keras.layers.Dense(4, "tanh"),
            keras.layers.Dense(width, activation),
        ]
    )
    return fit(network, features.to_numpy(), labels, loss)


def fit(network: keras.Model, inputs, labels, loss: str) -> keras.Model:
    network.compile(keras.optimizers.SGD(0.5), loss)
    network.fit(inputs, np.asarray(labels), epochs=20, batch_size=len(labels), verbose=0)
    return network


def pin_image_models() -> None:
    scans = draw_scans(60, seed=3)
    bright = (scans[:, 0, 0, 0] > 128).astype(int)
    table = pd.DataFrame({"scan": [encode_png(scan) for scan in scans]})
    network = keras.Sequential(
        [
            keras.Input((8, 8, 1), name="scan"),
            keras.layers.Conv2D(2, 3, strides=2, activation="tanh"),
            keras.layers.Flatten(),
            keras.layers.Dense(1, "sigmoid"),
        ]
    )
    fit(network, scans / 255, bright, "binary_crossentropy")
    pin("image_keras", network, table, bright, pixel_range="0..1")
    pin(
        "image_callable",
        "pinned_models:score_scans",
        table,
        name="scans",
        image=["scan"],
        pixel_range="0..1",
    )


def pin_text_models() -> None:
    random = np.random.default_rng(4)
    words = ["great", "awful", "the", "food", "was", "room", "very"]
    texts = [" ".join(random.choice(words, random.integers(2, 6))) for _ in range(60)]
    liked = np.array([int(text.count("great") > text.count("awful")) for text in texts])
    table = pd.DataFrame({"review": texts})
    network = keras.Sequential(
        [
            keras.Input((1,), dtype="string", name="review"),
            keras.layers.TextVectorization(vocabulary=words, output_sequence_length=6),
            keras.layers.Embedding(len(words) + 2, 3),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(1, "sigmoid"),
        ]
    )
    fit(network, np.array(texts, dtype=object), liked, "binary_crossentropy")
    pin("text_keras", network, table, liked)
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, liked)
    pin("text_sklearn", pipeline, table, liked, text=["review"])


def make_bundles() -> None:
    keras.utils.set_random_seed(0)
    Path("explained").mkdir()
    pin_payment_models()
    pin_sensor_models()
    pin_image_models()
    pin_text_models()
