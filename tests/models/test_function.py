"""A Python function is explained as a black box, whether it takes a matrix or a data frame."""

from scipy.special import logit

from tests.models.tabular_checks import NUMBERS, register_and_check
from tests.support.models import PAYMENTS, payment_risk, payments


def test_a_function_of_a_matrix(tmp_path):
    def predict(rows):
        return rows.a * rows.b

    register_and_check("tests.support.models:product", NUMBERS, predict, tmp_path, uses_trees=False)


def test_a_function_of_a_frame(tmp_path):
    def predict(rows):
        return logit(payment_risk(rows))

    register_and_check(PAYMENTS, payments(500, 0), predict, tmp_path, uses_trees=False)
