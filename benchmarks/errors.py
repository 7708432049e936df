"""Whether an explanation's stated `error` can be trusted, for networks, trees and black boxes.

Each row's true error is compared with the bound that was asked for, and with its stated error.
"""

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.svm import SVR

import skewlight
from benchmarks import dense_networks
from benchmarks.command_line import make_parser, print_table, work_folder
from benchmarks.measuring import relative_errors, true_attributions
from skewlight.explainers.base import ROUNDING_FLOOR

#: Each trial is a method and the bound on its error.
SHAPLEY_TRIALS = [("kernel-shap", 0.05), ("kernel-shap", 0.02), ("sampled-shapley", 0.05)]
GRADIENT_TRIALS = [("integrated-gradients", 0.05), ("integrated-gradients", 0.02)]
#: Beyond 16 features a black box's truth is slow to compute, so it gets fewer rows.
_WIDE_BLACK_BOX_ROWS = 40


def judge(model_name, bundle, rows, true_method, trials):
    """Yield a row of the table for each trial."""
    truth = true_attributions(bundle, rows, true_method)
    for method, bound in trials:
        explanations = bundle.explain(rows, method=method, max_error=bound)
        errors = relative_errors(explanations.attributions, truth)
        yield [
            model_name,
            method,
            bound,
            f"{explanations.evaluations.mean():,.0f}",
            f"{np.mean(errors < 1.5 * bound):.1%}",
            f"{np.mean(errors < np.maximum(2 * explanations.error, ROUNDING_FLOOR)):.1%}",
            f"{explanations.converged.mean():.1%}",
        ]


def judge_table(table_name, options, work):
    network = dense_networks.dense_network(table_name, options.data, work)
    features, labels = dense_networks.numeric_table(table_name, options.data)
    feature_count = features.shape[1]
    rows = network.rows[: options.rows if feature_count < 100 else options.rows // 2]

    def fitted_bundle(kind, model, training_rows):
        folder = work / f"errors-{kind}-{table_name}"
        if not folder.exists():
            model.fit(features[:training_rows], labels[:training_rows])
            skewlight.register(model, features[:300], folder)
        return skewlight.load(folder)

    name = f"{table_name}, network"
    yield from judge(name, network.bundle, rows, "shapley", SHAPLEY_TRIALS)
    yield from judge(name, network.bundle, rows, "integrated-gradients", GRADIENT_TRIALS)

    trees = GradientBoostingClassifier(
        n_estimators=60, max_depth=5, max_features="sqrt", random_state=0
    )
    bundle = fitted_bundle("trees", trees, training_rows=3_000)
    yield from judge(f"{table_name}, trees", bundle, rows, "shapley", SHAPLEY_TRIALS)

    bundle = fitted_bundle("black box", SVR(gamma=2 / feature_count), training_rows=60)
    if feature_count > 16:
        rows = rows[:_WIDE_BLACK_BOX_ROWS]
    yield from judge(f"{table_name}, black box", bundle, rows, "shapley", SHAPLEY_TRIALS)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--tables", nargs="+", default=dense_networks.TABLES)
    parser.add_argument("--rows", type=int, default=300, help="halved from 100 features up")
    options = parser.parse_args()
    work = work_folder(options)
    headers = ["Model", "Method", "Bound", "Evaluations"]
    headers += ["Under 1.5 x bound", "Under 2 x error", "Met the bound"]
    for table_name in options.tables:
        print_table(headers, list(judge_table(table_name, options, work)))


if __name__ == "__main__":
    main()
