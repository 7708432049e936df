"""A response that says which class a score belongs to is read by that, or is set aside."""

from itertools import permutations

import pytest

from skewlight.consumer.refusals import Refused
from skewlight.schema.outputs import Output
from tests.consumer.formats.test_served_answers import (
    FIRST_IS_POSITIVE,
    NAMED_CLASSES,
    NUMBERED_CLASSES,
    THREE_CLASSES,
    read,
)
from tests.consumer.server_logs import tensor

ONE_AND_TWO = Output("binary", "logit", ("1", "2"))
RENAMED = Output("binary", "logit", ("ham", "spam"), original_classes=("n", "y"))


def seldon(names, *rows):
    return {"data": {"names": names, "ndarray": list(rows)}}


def layouts(name, labels, rows):
    """The same list of classes and the same scores, at each level of a response."""
    flat_scores = [score for row in rows for score in row]
    scores = tensor("predict_proba", flat_scores, len(rows), len(labels))
    return [
        {name: labels, "predictions": rows},
        {name: labels, "outputs": rows},
        {name: labels, "probabilities": rows},
        {"meta": {"model": {name: labels}}, "predictions": rows},
        {name: labels, "result": {"scores": rows}},
        {name: labels, "predictions": [{"scores": row} for row in rows]},
        {"predictions": [{name: labels, "probabilities": row} for row in rows]},
        {"predictions": [{name: labels, "output": row} for row in rows]},
        {"outputs": {name: [labels] * len(rows), "scores": rows}},
        {"outputs": [tensor(name, labels), scores]},
        {"outputs": [tensor(name, labels, 1, len(labels)), scores]},
        {"outputs": [scores], "parameters": {name: labels}},
        {"meta": {"tags": {name: labels}}} | seldon([], *rows),
        {name: labels, "jsonData": rows},
    ]


@pytest.mark.parametrize("name", ["classes", "labels", "class_ids", "classes_", "indices", "k"])
@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize(
    "output", [NUMBERED_CLASSES, FIRST_IS_POSITIVE, ONE_AND_TWO, THREE_CLASSES]
)
def test_a_list_of_classes_states_the_order_under_any_name(output, name, count):
    truth = [0.25, 0.75] if output.task == "binary" else [0.25, 0.125, 0.625]
    expected = truth
    if output.task == "binary":
        expected = 0.25 if output.positive_first else 0.75
    for order in permutations(range(len(truth))):
        rows = [[truth[position] for position in order]] * count
        for labels in (list(order), [output.model_classes[position] for position in order]):
            for response in layouts(name, labels, rows):
                assert read(output, response, count) == [(expected, None)] * count, response


@pytest.mark.parametrize(
    ("output", "response"),
    [
        (NUMBERED_CLASSES, seldon(["proba_1", "proba_0"], [0.75, 0.25])),
        (NUMBERED_CLASSES, seldon(["0"], [0.25])),
        (NUMBERED_CLASSES, seldon(["t:0"], [0.75])),
        (NUMBERED_CLASSES, {"prob_negative": 0.25}),
        (NUMBERED_CLASSES, {"positiveScore": 0.75}),
        (NUMBERED_CLASSES, {"label": 1, "class_0_probability": 0.25}),
        (NUMBERED_CLASSES, {"probability": 0.75, "p0": 0.25}),
        (NUMBERED_CLASSES, {"prediction": 0.75, "cached": "false"}),
        (NUMBERED_CLASSES, {"flags": [True, False], "scores": [0.25, 0.75]}),
        (NUMBERED_CLASSES, {"output_0": 0.75}),
        (NUMBERED_CLASSES, {"probabilities:0": 0.75}),
        (NUMBERED_CLASSES, {"features": [1, 0], "probabilities": [0.25, 0.75]}),
        (NUMBERED_CLASSES, {"classes": [1.0, 0.0], "predictions": [[0.75, 0.25]]}),
        (NUMBERED_CLASSES, "prob_1,prob_0\n0.75,0.25"),
        (NAMED_CLASSES, {"P(ham)": 0.25}),
        (NAMED_CLASSES, {"spam_risk": 0.75}),
        (NAMED_CLASSES, {"id2label": {"0": "spam", "1": "ham"}, "scores": [0.75, 0.25]}),
        (FIRST_IS_POSITIVE, seldon(["prob_ok", "prob_fraud"], [0.25, 0.75])),
        (ONE_AND_TWO, {"p0": 0.25, "p1": 0.75}),
        (RENAMED, {"classes": ["y", "n"], "predictions": [[0.75, 0.25]]}),
        (RENAMED, {"prob_n": 0.25}),
        (ONE_AND_TWO, [{"label": "LABEL_1", "score": 0.75}]),
        (ONE_AND_TWO, {"class_ids": [1], "probabilities": [0.25, 0.75]}),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_name_says_whose_probability_it_is(output, response):
    assert read(output, response) == [(0.75, None)]


def test_the_top_few_classes_give_the_decision():
    assert read(THREE_CLASSES, {"indices": [2, 0], "scores": [0.5, 0.25]}) == [(None, "owl")]


def test_certain_scores_are_not_taken_for_classes():
    assert read(NUMBERED_CLASSES, {"dense": [[1.0, 0.0]]}) == [(0, None)]
    assert read(NUMBERED_CLASSES, {"classes": [1, 0], "predictions": [[1.0, 0.0]]}) == [(1, None)]


def test_two_labels_that_look_like_an_order_are_settled_by_the_option():
    rows = [[0.25, 0.75], [0.875, 0.125]]
    response = {"labels": [1, 0], "probabilities": rows}
    with pytest.raises(Refused, match=r"--response-fields .*classes=labels.*label=labels"):
        read(NUMBERED_CLASSES, response, 2)
    as_labels = read(NUMBERED_CLASSES, response, 2, "probability=probabilities,label=labels")
    as_order = read(NUMBERED_CLASSES, response, 2, "probability=probabilities,classes=labels")
    assert as_labels == [(0.75, 1), (0.125, 0)]
    assert as_order == [(0.25, None), (0.875, None)]
    for name in ("label", "predictions"):
        response = {name: [1, 0], "probabilities": rows}
        assert read(NUMBERED_CLASSES, response, 2) == [(0.75, None), (0.125, None)]


def test_two_labels_that_no_threshold_explains_are_an_order():
    response = {"class_ids": [1, 0], "probabilities": [[0.875, 0.125], [0.25, 0.75]]}
    assert read(NUMBERED_CLASSES, response, 2) == [(0.875, None), (0.25, None)]


def test_the_numbers_of_two_instances_are_not_taken_for_an_order():
    response = {"ids": [1, 0], "predictions": [[0.875, 0.125], [0.25, 0.75]]}
    with pytest.raises(Refused, match="skip=ids"):
        read(NUMBERED_CLASSES, response, 2)
    fields = "probability=predictions,skip=ids"
    assert read(NUMBERED_CLASSES, response, 2, fields) == [(0.125, None), (0.75, None)]


def test_the_order_holds_when_the_option_names_only_the_scores():
    response = {"classes": [1, 0], "a": [[0.75, 0.25]], "b": [3]}
    assert read(NUMBERED_CLASSES, response, fields="probability=a") == [(0.75, None)]


@pytest.mark.parametrize(
    ("response", "fields"),
    [
        ({"classes": [1, 0], "predictions": [0.75]}, "probability=predictions"),
        ({"a": [1, 0], "b": [0, 1], "scores": [0.75, 0.25]}, "probability=scores,classes=a"),
        ({"ranking": [1, 0], "scores": [0.25, 0.75]}, "probability=scores,skip=ranking"),
        ({"classes": ["n", "y"], "outputs": [[0.25, 0.75]]}, "probability=outputs,skip=classes"),
        ({"prob_not_fraud": 0.25}, "complement=prob_not_fraud"),
        ({"score": 0.25, "p0": 0.25}, "complement=score"),
        ({"positive_class": 0, "score": 0.25}, "complement=score"),
        (seldon(["t:1", "t:0"], [0.75, 0.25]), "probability,skip"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_an_unclear_hint_is_settled_by_the_option(response, fields):
    with pytest.raises(Refused, match="--response-fields"):
        read(NUMBERED_CLASSES, response)
    assert read(NUMBERED_CLASSES, response, fields=fields) == [(0.75, None)]


@pytest.mark.parametrize(
    ("output", "response"),
    [
        (NUMBERED_CLASSES, {"indices": [0], "scores": [0.75]}),
        (NUMBERED_CLASSES, {"classes": ["0"], "scores": [0.503]}),
        (NAMED_CLASSES, {"is_ham": True}),
        (NAMED_CLASSES, {"classes": ["spam", "ham"], "predictions": [0]}),
        (FIRST_IS_POSITIVE, {"prob_negative": 0.25}),
        (THREE_CLASSES, {"indices": [2, 0], "scores": [0.625, 0.25, 0.125]}),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_hint_that_cannot_be_read_is_not_ignored(output, response):
    with pytest.raises(Refused, match="--response-fields"):
        read(output, response)
