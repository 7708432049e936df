"""Explaining texts, and models that mix kinds of input."""

import numpy as np
import pandas as pd
import pytest

import skewlight
from harness import media
from harness.media import LENGTH, VOCABULARY, WORTH
from skewlight import SkewlightError
from skewlight.models.backend import load_keras

TEXTS, LABELS = media.reviews(80, 0)
TABLE = pd.DataFrame({"review": TEXTS, "liked": LABELS})
REVIEW = "Superb, w3 ZZZ awful!"
WORDS = ["superb", "w3", "zzz", "awful"]
#: What the sentiment network gives to each of `WORDS`. The word "zzz" is unknown, which is id 1.
WORTH_OF_WORDS = WORTH[[3, VOCABULARY.index("w3"), 1, 5]]


def token_field(explanations, key):
    """One field of each token in the first row's review."""
    return [token[key] for token in explanations[0]["tokens"]["review"]]


def exported(model, folder):
    """The path of the model as a SavedModel."""
    model.export(folder / "saved", verbose=False)
    return folder / "saved"


@pytest.mark.parametrize("saved", [False, True], ids=["keras", "saved-model"])
@pytest.mark.parametrize("mask", [False, True])
def test_tokens_get_their_exact_share(tmp_path, mask, saved):
    model = media.sentiment_network(mask=mask)
    if saved:
        model = exported(model, tmp_path)
    skewlight.register(model, TABLE, tmp_path / "bundle", label="liked")
    bundle = skewlight.load(tmp_path / "bundle")
    explanations = bundle.explain([REVIEW])
    # The network takes the mean over the tokens. Without a mask, that mean includes the padding.
    expected = WORTH_OF_WORDS / (4 if mask else LENGTH)
    assert token_field(explanations, "token") == WORDS
    assert token_field(explanations, "attribution") == pytest.approx(expected, abs=1e-5)
    assert token_field(explanations, "unknown") == [False, False, True, False]
    assert explanations[0]["attributions"] == pytest.approx({"review": expected.sum()}, abs=1e-5)
    assert explanations.method == "integrated-gradients"
    assert explanations[0]["baseline"] == {"review": ""}
    assert set(bundle.schema.features[0].text.keys[:6]) == {*media.GOOD, *media.BAD}
    by_shapley = bundle.explain({"review": REVIEW}, method="shapley")
    assert token_field(by_shapley, "attribution") == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("saved", [False, True], ids=["keras", "saved-model"])
def test_token_ids_are_named_by_a_vocabulary(tmp_path, saved):
    model = media.sentiment_network("ids")
    if saved:
        model = exported(model, tmp_path)
    (tmp_path / "words.txt").write_text("\r\n".join(VOCABULARY))
    TABLE.assign(review=TABLE.review.map(media.to_ids)).to_csv(tmp_path / "ids.csv", index=False)
    options = {"label": "liked", "vocabulary": tmp_path / "words.txt"}
    bundle = skewlight.register(model, tmp_path / "ids.csv", tmp_path / "b", **options)
    explanations = bundle.explain({"review": [3, 1, 5]})
    assert token_field(explanations, "token") == ["superb", "[UNK]", "awful"]
    assert token_field(explanations, "attribution") == pytest.approx(WORTH[[3, 1, 5]] / 3)
    with pytest.raises(SkewlightError, match="has 13 tokens, but the model takes 12"):
        bundle.explain({"review": [3] * 13})


def test_counts_of_words_are_shared_among_their_occurrences(tmp_path):
    keras = load_keras()
    count = keras.layers.TextVectorization(vocabulary=VOCABULARY[2:], output_mode="count")
    model = keras.Sequential([keras.Input((1,), dtype="string"), count, keras.layers.Dense(1)])
    model.layers[-1].set_weights([WORTH[1:, None], np.zeros(1)])
    bundle = skewlight.register(model, TABLE[["review"]], tmp_path / "b")
    explanations = bundle.explain(["weak x weak"])
    assert token_field(explanations, "token") == ["weak", "x", "weak"]
    assert token_field(explanations, "attribution") == pytest.approx([-10, 0.3, -10])


def test_a_recurrent_network_of_any_length_is_explained_as_it_is_served(tmp_path):
    import tensorflow as tf

    keras = load_keras()
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((), dtype="string"),
            keras.layers.TextVectorization(vocabulary=VOCABULARY[2:]),
            keras.layers.Embedding(len(VOCABULARY), 4, "normal", mask_zero=True),
            keras.layers.GRU(4),
            keras.layers.Dense(1),
        ]
    )
    bundle = skewlight.register(model, TABLE[["review"]][:20], tmp_path / "b")
    explanations = bundle.explain([REVIEW])
    assert explanations.output == pytest.approx(model(tf.constant([REVIEW])).numpy()[0], abs=1e-6)
    change = explanations.output[0] - explanations.baseline_output[0]
    assert sum(token_field(explanations, "attribution")) == pytest.approx(change, abs=1e-4)
    with pytest.raises(SkewlightError, match="over 64 tokens"):
        bundle.explain(["w1 " * 65])


def test_a_scikit_learn_pipeline_gets_shapley_values_of_words(tmp_path):
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(TEXTS, LABELS)
    bundle = skewlight.register(model, TABLE[:20], tmp_path / "b", label="liked", text=["review"])
    weights = dict(zip(model[0].get_feature_names_out(), model[1].coef_[0], strict=True))
    expected = [weights.get(word, 0) for word in WORDS]
    explanations = bundle.explain([REVIEW])
    assert token_field(explanations, "token") == WORDS
    assert token_field(explanations, "attribution") == pytest.approx(expected, abs=1e-5)


def test_numbers_categories_text_and_an_image_in_one_model(tmp_path):
    keras = load_keras()
    random = np.random.default_rng(0)
    inputs = {
        "price": keras.Input((1,), name="price"),
        "shop": keras.Input((1,), dtype="string", name="shop"),
        "review": keras.Input((1,), dtype="string", name="review"),
        "photo": keras.Input((4, 4, 3), name="photo"),
    }
    sentiment = media.sentiment_network()
    mean = keras.Model(sentiment.input, sentiment.get_layer("mean").output)(inputs["review"])
    shop = keras.layers.StringLookup(vocabulary=["a", "b"], output_mode="one_hot")(inputs["shop"])
    parts = [inputs["price"], shop, mean, keras.layers.Flatten()(inputs["photo"])]
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Concatenate()(parts)))
    by_pixel = random.normal(size=(4, 4, 3))
    # The weights are for the price; the shops unknown, a and b; the review; and the pixels.
    weights = np.r_[2, 0, 1, 5, 1, 1, by_pixel.ravel()]
    model.layers[-1].set_weights([weights[:, None], np.zeros(1)])
    photos = random.random((80, 4, 4, 3))
    table = TABLE[["review"]].assign(
        price=np.arange(80) % 5, shop=[*"aaab"] * 20, photo=list(photos)
    )
    bundle = skewlight.register(model, table, tmp_path / "b")
    row = {"price": 5, "shop": "b", "review": REVIEW, "photo": photos[0]}
    explanation = skewlight.load(bundle.folder).explain(row)[0]
    photo = explanation["attributions"].pop("photo")
    assert np.array(photo) == pytest.approx(((photos[0] - 0.5) * by_pixel).sum(axis=2), abs=1e-5)
    assert explanation["attributions"] == pytest.approx(
        {"price": 6, "shop": 4, "review": WORTH_OF_WORDS.mean()}, abs=1e-5
    )
    assert explanation["baseline"][1] == {"photo": "white", "price": 2, "review": "", "shop": "a"}
    price = bundle.schema.names.index("price")
    assert np.ptp(bundle.reference.tracks.curves[price, 16:-14]) == pytest.approx(8, abs=1e-3)
