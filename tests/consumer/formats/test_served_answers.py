"""Each layout of a response is read correctly, or refused with the option that settles it."""

import pytest

from skewlight.consumer.formats.payloads import read_payload
from skewlight.consumer.formats.response_fields import ResponseFields
from skewlight.consumer.formats.served_answers import AnswerReader
from skewlight.consumer.refusals import Refused
from skewlight.schema.errors import SkewlightError
from skewlight.schema.outputs import Output
from tests.consumer.server_logs import npy, tensor

NUMBERED_CLASSES = Output("binary", "logit", ("0", "1"))
NAMED_CLASSES = Output("binary", "logit", ("ham", "spam"))
FIRST_IS_POSITIVE = Output("binary", "logit", ("ok", "fraud"), positive_first=True)
THREE_CLASSES = Output("multiclass", "logit", ("cat", "dog", "owl"))
REGRESSION = Output("regression", "identity")


def read(output, response, count=1, fields=None):
    """Read a response as (prediction, decision) pairs.

    A binary model's prediction is given as the probability of its positive class.
    """
    body = read_payload(response, "response") if isinstance(response, str | bytes) else response
    results = []
    reader = AnswerReader(output, ResponseFields(fields) if fields else None)
    for answer in reader.answers(body, count):
        prediction = answer.get("prediction")
        if output.task == "binary" and isinstance(prediction, list):
            prediction = prediction[0 if output.positive_first else 1]
        results.append((prediction, answer.get("decision")))
    return results


@pytest.mark.parametrize(
    "response",
    [
        {"predictions": [{"classes": ["spam", "ham"], "scores": [0.25, 0.75]}]},
        {"predictions": [{"displayNames": ["spam", "ham"], "confidences": [0.25, 0.75]}]},
        {"predictions": [{"displayNames": ["ham"], "confidences": [0.75]}]},
        {"predictions": [{"classes": ["ham"], "probabilities": [0.75, 0.25], "logits": [-1.1]}]},
        {"predictions": [0.75, 0.25]},
        {"results": [[["spam", 0.25], ["ham", 0.75]]]},
        {"results": [[["", 0.75], ["", 0.25]]]},
        {"output_label": ["ham"], "output_probability": [{"spam": 0.25, "ham": 0.75}]},
        {"data": {"names": ["spam", "ham"], "ndarray": [[0.25, 0.75]]}},
        {"data": {"names": ["proba", "label"], "ndarray": [[0.25, 0]]}},
        {"jsonData": {"prediction": "ham", "probability": 0.25}},
        {"spam": 0.25, "ham": 0.75},
        {"predict": "ham", "probability_spam": 0.25, "probability_ham": 0.75},
        {"prediction": "ham", "confidence": 0.75},
        {"prediction": 0.25, "confidence": 0.75},
        [{"label": "ham", "score": 0.75}],
        [{"label": "LABEL_0", "score": 0.75}],
        [[{"label": "spam", "score": 0.25}, {"label": "ham", "score": 0.75}]],
        "ham,0.25",
        "0.25,ham",
        "0.25,0.0",
        "ham,0.75,0.25",
        "predicted_label,probability\r\nham,0.25\r\n",
        """ham,0.75,"[0.25, 0.75]","['spam', 'ham']"\n""",
        b"\xef\xbb\xbf0.25",
        npy([[0.75, 0.25]]),
    ],
    ids=lambda response: str(response)[:60],
)
def test_one_probability(response):
    assert read(NAMED_CLASSES, response) == [(0.25, None)]


@pytest.mark.parametrize(
    "response",
    [
        {"batchId": "b", "predictions": [0.25, 0.875]},
        {"predictions": [0, 1], "probabilities": [0.25, 0.875]},
        {"classes": ["1", "0"], "scores": [[0.25, 0.75], [0.875, 0.125]]},
        {"labels": [0, 1], "probabilities": [[0.75, 0.25], [0.125, 0.875]]},
        {"outputs": {"classes": [["1", "0"]] * 2, "scores": [[0.25, 0.75], [0.875, 0.125]]}},
        {"outputs": [tensor("label", [0, 1]), tensor("probs", [0.75, 0.25, 0.125, 0.875], 2, 2)]},
        {"result": {"score": [0.25, 0.875]}},
        "0.25,0\n0.875,1",
        "0,0.25\n1,0.875",
        '{"score": 0.25}\n{"score": 0.875}\n',
    ],
    ids=lambda response: str(response)[:60],
)
def test_two_probabilities(response):
    assert read(NUMBERED_CLASSES, response, 2) == [(0.25, None), (0.875, None)]


@pytest.mark.parametrize(
    ("output", "response", "expected"),
    [
        (NUMBERED_CLASSES, {"predictions": [1, 0]}, [(None, 1), (None, 0)]),
        (NUMBERED_CLASSES, {"predictions": [True, False]}, [(None, 1), (None, 0)]),
        (NUMBERED_CLASSES, {"outputs": [tensor("predict", [1, 0], 2, 1)]}, [(None, 1), (None, 0)]),
        (NUMBERED_CLASSES, "1\n0", [(None, 1), (None, 0)]),
        (NUMBERED_CLASSES, {"predictions": [1, 0.25]}, [(1, 1), (0.25, None)]),
        (NUMBERED_CLASSES, {"score": 1}, [(1, 1)]),
        (NUMBERED_CLASSES, {"score": 0.75, "predicted_label": 0}, [(0.75, 0)]),
        (NUMBERED_CLASSES, "1,0.25", [(0.25, 1)]),
        (NAMED_CLASSES, {"predictions": ["spam", "ham"]}, [(None, "spam"), (None, "ham")]),
        (NAMED_CLASSES, npy(["spam"]), [(None, "spam")]),
        (FIRST_IS_POSITIVE, {"predictions": [[0.25, 0.75]]}, [(0.25, None)]),
        (FIRST_IS_POSITIVE, {"ok": 0.75, "fraud": 0.25}, [(0.25, None)]),
        (FIRST_IS_POSITIVE, {"predictions": [0]}, [(None, "fraud")]),
        (THREE_CLASSES, {"predictions": [2, 0, 1]}, [(None, "owl"), (None, "cat"), (None, "dog")]),
        (THREE_CLASSES, "2.0", [(None, "owl")]),
        (THREE_CLASSES, "dog,0.5", [(None, "dog")]),
        (THREE_CLASSES, {"owl": 0.5, "cat": 0.375}, [(None, "owl")]),
        (THREE_CLASSES, {"owl": 0.5, "cat": 0.375, "dog": 0.125}, [([0.375, 0.125, 0.5], None)]),
        (THREE_CLASSES, "owl,0.375,0.125,0.5", [([0.375, 0.125, 0.5], None)]),
        (REGRESSION, {"predictions": [0, 1]}, [(0, None), (1, None)]),
        (REGRESSION, {"predictions": [{"lower_bound": 1, "value": 3.5}]}, [(3.5, None)]),
        (REGRESSION, {"results": [3.5, -2]}, [(3.5, None), (-2, None)]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_classes_and_values(output, response, expected):
    assert read(output, response, len(expected)) == expected


@pytest.mark.parametrize(
    ("output", "response", "fields", "expected"),
    [
        (NUMBERED_CLASSES, "0,0.75", "label,confidence", (0.25, 0)),
        (NUMBERED_CLASSES, "0,0.75", "label,probability", (0.75, 0)),
        (NUMBERED_CLASSES, "0,1.0", "label,confidence", (0, 0)),
        (NUMBERED_CLASSES, {"label": 0, "prob": 0.75}, "label=label,confidence=prob", (0.25, 0)),
        (NUMBERED_CLASSES, "0.5,0.25", "skip,probability", (0.25, None)),
        (
            NUMBERED_CLASSES,
            {"outputs": {"a": [[0.5]], "b": [[0.25]]}},
            "probability=b",
            (0.25, None),
        ),
        (NUMBERED_CLASSES, {"predictions": [{"a": 0.5, "b": 1}]}, "label=b", (None, 1)),
        (FIRST_IS_POSITIVE, {"predictions": [0.75]}, "complement", (0.25, None)),
        (FIRST_IS_POSITIVE, {"predictions": [0.75]}, "probability", (0.75, None)),
        (REGRESSION, "1,2.5,4", "skip,value,skip", (2.5, None)),
    ],
)
def test_an_ambiguous_answer_names_the_option_that_settles_it(output, response, fields, expected):
    with pytest.raises(Refused, match="--response-fields"):
        read(output, response)
    assert read(output, response, fields=fields) == [expected]


@pytest.mark.parametrize(
    ("response", "count", "reason"),
    [
        ({"predictions": ["maybe"]}, 1, "--classes"),
        ({"classes": ["a", "b"], "scores": [0.25, 0.75]}, 1, "--classes"),
        ({"logits": [[0.25]]}, 1, "raw scores"),
        ({"error": "no such model"}, 1, "an error"),
        ({"predictions": [[0.75, 0.25]]}, 2, "2 instances and the response 1"),
        ({"outputs": [tensor("y", [], 10**9, 0)]}, 1, "holds 0 values"),
    ],
)
def test_what_is_no_answer_is_refused(response, count, reason):
    with pytest.raises(Refused, match=reason):
        read(NUMBERED_CLASSES, response, count)


@pytest.mark.parametrize("text", ["odds", "label,label", "label=a,probability", "confidence"])
def test_wrong_response_fields_are_named(text):
    with pytest.raises(SkewlightError, match=f"--response-fields {text}"):
        ResponseFields(text)
