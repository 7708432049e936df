"""An ONNX classifier is explained like the scikit-learn model that it was made from."""

import pytest
from onnx import TensorProto, helper
from sklearn.linear_model import LogisticRegression

from tests.models.tabular_checks import NUMBERS, TWO_CLASSES, register_and_check

ML_DOMAIN = "ai.onnx.ml"


def to_onnx(model, answers_with_maps):
    """A binary logistic regression as ONNX. It answers with a matrix or a map for each row."""
    nodes = [
        helper.make_node(
            "LinearClassifier",
            ["x"],
            ["label", "probabilities"],
            domain=ML_DOMAIN,
            classlabels_ints=[0, 1],
            post_transform="LOGISTIC",
            coefficients=[*-model.coef_[0], *model.coef_[0]],
            intercepts=[-model.intercept_[0], model.intercept_[0]],
        )
    ]
    output = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [None, 2])
    if answers_with_maps:
        nodes.append(
            helper.make_node(
                "ZipMap", ["probabilities"], ["maps"], domain=ML_DOMAIN, classlabels_int64s=[0, 1]
            )
        )
        value_type = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
        map_type = helper.make_map_type_proto(TensorProto.INT64, value_type)
        output = helper.make_value_info("maps", helper.make_sequence_type_proto(map_type))
    features = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 3])
    label = helper.make_tensor_value_info("label", TensorProto.INT64, [None])
    graph = helper.make_graph(nodes, "model", [features], [label, output])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(ML_DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


@pytest.mark.parametrize("answers_with_maps", [True, False])
def test_a_classifier_is_explained_by_its_logit(tmp_path, answers_with_maps):
    model = LogisticRegression(C=0.01).fit(NUMBERS.to_numpy(), TWO_CLASSES)
    path = tmp_path / "model.onnx"
    path.write_bytes(to_onnx(model, answers_with_maps))

    def predict(rows):
        return model.decision_function(rows.to_numpy())

    register_and_check(path, NUMBERS, predict, tmp_path, uses_trees=False)
