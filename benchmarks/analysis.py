"""The single-record answers beside lime, dice-ml and anchor-exp, and the report, on the demo model.

Both sides' answers are judged by the same code, on the real training rows.
"""

import subprocess
import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import skewlight
from benchmarks import analysis_peers, datasets
from benchmarks.measuring import true_errors
from skewlight.analysis.space import space_of
from skewlight.demo.flights import CATEGORIES, FEATURES, NUMBERS

_REPORT_ROWS = 100_000


def timed(answer, rows):
    """The answers; and the median and the longest time, in ms, after one call to warm up."""
    answers, times = [answer(rows[0])], []
    for row in rows:
        start = time.perf_counter()
        answers.append(answer(row))
        times.append(1e3 * (time.perf_counter() - start))
    return answers[1:], np.median(times), max(times)


def race(title, headers, runners, judge):
    """`runners` are ours and then the peers, each with its rows and how to read an answer."""
    lines, own = [], None
    for name, (answer, rows, read) in runners.items():
        answers, median, longest = timed(answer, rows)
        own = own or median
        quality = judge([read(found) for found in answers])
        lines.append([name, f"{median:,.1f}", f"{longest:,.0f}", f"{median / own:.1f}x", *quality])
    datasets.print_table([title, "Median ms", "Longest", "Ours is", *headers], lines)


def counterfactuals(bundle, flights, dicts, matrix):
    spreads = flights.everything.std(axis=0)

    def judge(answers):
        valid = [
            found[flights.decisions(found) != flights.decisions(row[None])] - row
            for row, found in zip(matrix, answers, strict=True)
        ]
        gaps = np.abs(np.vstack(valid)) / spreads
        moved = gaps > 1e-4
        gaps[:, : len(CATEGORIES)] = moved[:, : len(CATEGORIES)]
        sizes = (f"{own.sum(axis=1).mean():.2f}" for own in (moved, gaps))
        return [f"{len(gaps) / 3 / len(matrix):.0%}", *sizes]

    def read(answer):
        rows = pd.DataFrame([own.features for own in answer.found], columns=FEATURES)
        return flights.matrix(rows)

    runners = {"Skewlight": (partial(skewlight.counterfactuals, bundle), dicts, read)}
    for name, method, settings in [
        ("100 random draws", "random", {"sample_size": 100, "random_seed": 0}),
        ("1,000 random draws", "random", {"random_seed": 0}),
        ("genetic", "genetic", {}),
    ]:
        peer = analysis_peers.dice(flights, method, **settings)
        runners[f"dice-ml, {name}"] = peer, matrix, np.asarray
    race("Three counterfactuals", ["Valid", "Changes", "Distance (sd)"], runners, judge)


def anchors(bundle, flights, dicts, matrix):
    def measure(row, rule):
        random, every = np.random.default_rng(1), flights.everything
        rows, covered = every[random.integers(len(every), size=20_000)], np.ones(len(every), bool)
        for column in {own[0] for own in rule}:
            ends = np.array([own[1:] for own in rule if own[0] == column])
            low, high = ends[:, 0].max(), ends[:, 1].min()
            covered &= (inside := (low <= every[:, column]) & (every[:, column] <= high))
            outside = (rows[:, column] < low) | (rows[:, column] > high)
            pool = every[inside, column] if inside.any() else row[column, None]
            rows[outside, column] = random.choice(pool, outside.sum())
        same = flights.decisions(rows) == flights.decisions(row[None])
        return same.mean(), covered.mean(), len({own[0] for own in rule})

    def judge(rules):
        precision, coverage, size = np.transpose(list(map(measure, matrix, rules)))
        reached = f"{np.mean(precision >= 0.94):.0%}"
        covers = f"{coverage.mean():.3%}, {np.median(coverage):.3%}"
        return [f"{precision.mean():.1%}", reached, covers, f"{size.mean():.1f}"]

    def read(answer):
        rule = []
        for own in answer.conditions:
            if own.low is None and own.high is None:
                row = pd.DataFrame([dicts[0] | {own.feature: own.equals}])
                ends = (flights.matrix(row)[0, FEATURES.index(own.feature)],) * 2
            else:
                ends = (
                    -np.inf if own.low is None else own.low,
                    np.inf if own.high is None else own.high,
                )
            rule.append((FEATURES.index(own.feature), *ends))
        return rule

    runners = {"Skewlight": (partial(skewlight.anchor, bundle), dicts, read)}
    for kind in "quartile", "decile":
        runners[f"anchor-exp, {kind}s"] = analysis_peers.anchor(flights, kind), matrix, list
    race(
        "An anchor",
        ["Precision", "At 94% or more", "Coverage: mean, median", "Features"],
        runners,
        judge,
    )


def lime(bundle, flights, dicts, matrix):
    random, peer = np.random.default_rng(1), analysis_peers.lime(flights)
    drawn = random.integers(len(flights.everything), size=(400_000, len(FEATURES)))
    values, missing = (
        np.take_along_axis(own, drawn, 0) for own in (flights.everything, flights.missing)
    )
    logits = flights.logits(values)

    def converged(row, edges, missing_apart):
        """The weights for these ranges, from very many samples of the real training values."""
        same = values == row
        for j, own in enumerate(edges, len(CATEGORIES)):
            same[:, j] = np.searchsorted(own, values[:, j]) == np.searchsorted(own, row[j])
        same &= ~(missing & missing_apart)
        kernel = np.exp(-(~same).sum(axis=1) / 2 / 0.75**2 / len(FEATURES))
        return Ridge().fit(same.astype(float), logits, kernel).coef_

    quartiles = np.percentile(flights.everything[:, len(CATEGORIES) :], [25, 50, 75], axis=0).T
    variables = {own.name: own for own in space_of(bundle).variables}
    truths = {
        True: [converged(row, [variables[n].edges(4) for n in NUMBERS], True) for row in matrix],
        False: [converged(row, quartiles, False) for row in matrix],
    }

    def judge(answers):
        truth, weights = np.array(truths[answers[0][0]]), np.array([own for _, own in answers])
        return [f"{true_errors(weights, truth).mean():.1%}"]

    def ours(answer):
        weights = {own.feature: own.weight for own in answer.terms}
        return True, [weights[name] for name in FEATURES]

    def theirs(weights):
        return False, weights

    runners = {
        "Skewlight, 5 seeds": (partial(skewlight.lime, bundle, terms=len(FEATURES)), dicts, ours),
        "lime, 1 seed": (peer, matrix, theirs),
        "lime, 5 seeds": (lambda row: np.mean([peer(row) for _ in range(5)], 0), matrix, theirs),
    }
    race("LIME", ["Error of the weights"], runners, judge)


def first_calls(folder, dicts):
    """With the model loaded and compiled, but nothing of the analysis prepared."""
    lines, warm = [], skewlight.load(folder / "bundle")
    for question in skewlight.counterfactuals, skewlight.anchor, skewlight.lime:
        question(warm, dicts[0])
        (bundle := skewlight.load(folder / "bundle")).adopt(warm.explainer)
        start = time.perf_counter()
        question(bundle, dicts[0])
        lines.append([question.__name__, f"{1e3 * (time.perf_counter() - start):.0f}", ""])
    log = f"sqlite:///{folder / 'skewlight.db'}"
    _, median, longest = timed(partial(skewlight.similar, warm, db=log), dicts)
    lines.append(["similar, in the demo's log", f"{longest:.0f}", f"{median:.0f}"])
    datasets.print_table(["Question", "First or longest, ms", "Median"], lines)


def skewlight_command(*arguments, cwd):
    start = time.perf_counter()
    command = [sys.executable, "-m", "skewlight", *arguments]
    subprocess.run(command, cwd=cwd, check=True, capture_output=True)
    return f"{time.perf_counter() - start:.1f}"


def report(folder, training):
    training[:_REPORT_ROWS].to_parquet(folder / "rows.parquet")
    table = ["rows.parquet", "--label", "cancelled", "--time", "time", "--compare", "origin=JFK"]
    lines = [
        [title, skewlight_command("report", "bundle", *more, "--out", "report.html", cwd=folder)]
        for title, more in [(f"{_REPORT_ROWS:,} rows", table), ("The demo's audit log", [])]
    ]
    datasets.print_table(["`skewlight report`, from start to HTML", "Seconds"], lines)


def main():
    races = {"counterfactuals": counterfactuals, "anchors": anchors, "lime": lime}
    parser = datasets.arguments(__doc__)
    parser.add_argument("--only", nargs="*", default=[*races, "first-calls", "report"])
    parser.add_argument("--records", type=int, default=20, help="flagged ones, drawn at random")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    work = datasets.work_folder(options)
    if not (folder := work / "demo").exists():
        skewlight_command("demo", "--no-serve", "--dir", "demo", cwd=work)
    bundle, training = (
        skewlight.load(folder / "bundle"),
        pd.read_parquet(folder / "training.parquet"),
    )
    flights = analysis_peers.Flights(folder / "model.keras", training, bundle.output.threshold)
    served = bundle.predict(training)
    assert np.allclose(analysis_peers.expit(flights.logits(flights.everything)), served, atol=1e-3)
    # A reviewer asks about flagged records. Peers take no missing values, so these have none.
    flagged = training[served >= bundle.output.threshold][FEATURES].dropna()
    chosen = flagged.sample(options.records, random_state=0)
    dicts = chosen.to_dict("records")
    for name in filter(options.only.__contains__, races):
        races[name](bundle, flights, dicts, flights.matrix(chosen))
    if "first-calls" in options.only:
        first_calls(folder, dicts)
    if "report" in options.only:
        report(folder, training)


if __name__ == "__main__":
    main()
