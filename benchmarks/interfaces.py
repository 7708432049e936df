"""Seconds for every command, page and API call, from a small model to awkwardly large ones."""

import shutil
import subprocess
import sys
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.command_line import make_parser, print_table, work_folder
from benchmarks.measuring import timed_call
from benchmarks.processes import web_server
from harness.running import command, environment
from skewlight.demo import flights
from skewlight.models.backend import load_keras


class Case(NamedTuple):
    #: The number of training rows, and also of events.
    rows: int
    features: int
    classes: int = 2
    #: If not zero, there is one more feature, with this many categories.
    categories: int = 0


CASES = {
    "small": Case(2_000, 5),
    "usual": Case(100_000, 30),
    "tenfold": Case(1_000_000, 30),
    "500 features": Case(20_000, 500),
    "100 classes": Case(50_000, 30, classes=100),
    "100,000 categories": Case(300_000, 10, categories=100_000),
}
COMMANDS = [
    "--help",
    "register model.keras training.csv --out bundle --label label",
    "explain bundle row.csv",
    "explain bundle rows.csv --json",
    "run bundle --source events.jsonl",
    "status",
    "alerts",
    "audit export --out all.jsonl",
    "audit verify",
    "audit verify all.jsonl",
    "audit reconcile",
    "counterfactuals bundle row.csv",
    "anchor bundle row.csv",
    "lime bundle row.csv",
    "similar bundle row.csv",
    "summarise",
    "report bundle training.csv --out report.html",
    "dashboards export grafana",
]
#: Each is a method, a path and a JSON body.
REQUESTS = [
    *(("GET", path, None) for path in ("/", "/alerts/1", "/queue", "/records/1", "/log")),
    *(("GET", path, None) for path in ("/what-if", "/metrics", "/api/queue/summary")),
    ("POST", "/api/queue/next", None),
    ("POST", "/api/records/1/verdicts", {"verdict": "correct"}),
    ("POST", "/what-if", {"record": 1, "features": {"x0": 2}}),
    *(("POST", f"/api/records/1/{name}", {}) for name in ("counterfactuals", "anchor", "lime")),
    ("POST", "/api/records/1/similar", {}),
    ("POST", "/api/reports", {}),
]


def make_tables(case):
    """Return training rows, their labels, and live rows whose last fifth has a broken feature."""
    random = np.random.default_rng(0)
    values = random.normal(size=(2 * case.rows, case.features)).astype(np.float32).round(3)
    weights = random.normal(size=(case.features, case.classes))
    weights *= random.exponential(size=(case.features, 1)) ** 2
    scores = values[: case.rows] @ weights * 2 / np.linalg.norm(weights[:, 0])
    if case.classes == 2:
        # This makes the second class rare.
        scores[:, 0] += 5
    labels = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    table = pd.DataFrame(values).add_prefix("x")
    strongest_feature = f"x{np.abs(weights).sum(axis=1).argmax()}"
    table.loc[len(table) - case.rows // 5 :, strongest_feature] += 3
    if case.categories:
        codes = random.permutation(len(table)) % case.categories
        # Every category occurs in the training rows.
        codes[: case.categories] = np.arange(case.categories)
        table["shop"] = [f"{code:06}" for code in codes]
    return table[: case.rows], labels, table[case.rows :]


def train_and_serve(case, training, labels, live):
    """Return a trained network, and its predictions for the live rows."""
    if case.categories:
        numeric_names = list(training.columns.drop("shop"))
        model = flights.train_network(training, labels, ["shop"], numeric_names, epochs=1)
        return model, flights.serve(model, live)
    keras = load_keras()
    if case.classes == 2:
        last_layer = keras.layers.Dense(1, "sigmoid")
        loss = "binary_crossentropy"
    else:
        last_layer = keras.layers.Dense(case.classes, "softmax")
        loss = "sparse_categorical_crossentropy"
    hidden_layers = [keras.layers.Dense(size, "relu") for size in (128, 64)]
    model = keras.Sequential([keras.Input((case.features,)), *hidden_layers, last_layer])
    model.compile("adam", loss)
    model.fit(training[:100_000].to_numpy(), labels[:100_000], batch_size=64, epochs=4, verbose=0)
    return model, model.predict(live.to_numpy(), batch_size=8_192, verbose=0).squeeze()


def write_inputs(folder, case):
    """Write the files that COMMANDS read."""
    training, labels, live = make_tables(case)
    model, predictions = train_and_serve(case, training, labels, live)
    folder.mkdir(exist_ok=True)
    model.save(folder / "model.keras")
    training.assign(label=labels).to_csv(folder / "training.csv", index=False)
    live[:1].to_csv(folder / "row.csv", index=False)
    live[:1_000].to_csv(folder / "rows.csv", index=False)
    times = np.datetime64("2026-01-01T00:00:00") + np.arange(len(live)) * np.timedelta64(1, "s")
    with open(folder / "events.jsonl", "wb") as file:
        flights.write_events(file, live, predictions, times, "e")


def remove_outputs(folder):
    for name in "bundle", "skewlight-keys":
        shutil.rmtree(folder / name, ignore_errors=True)
    for path in folder.glob("skewlight.db*"):
        path.unlink()


def time_commands(folder):
    for line in COMMANDS:
        process, seconds = timed_call(
            subprocess.run,
            command(*line.split()),
            cwd=folder,
            env=environment(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        # Skewlight's log lines start with a time such as "12:00:00Z ". Other lines are shown,
        # because they are errors or a framework's noise.
        other_lines = [text for text in process.stderr.splitlines() if text[8:10] != "Z "]
        if other_lines:
            print(f"{folder.name}: {line}:", *other_lines[-3:], file=sys.stderr)
        if process.returncode:
            yield line, "failed"
        else:
            yield line, f"{seconds:.2g}" if seconds < 10 else f"{seconds:.0f}"


def time_requests(folder):
    """Time the second of two requests, because the first may compile. A slow one is made once."""
    with web_server(f"sqlite:///{folder}/skewlight.db", cwd=folder) as client:
        for method, path, body in REQUESTS:
            response, seconds = timed_call(client.request, method, path, json=body)
            if seconds <= 5:
                response, seconds = timed_call(client.request, method, path, json=body)
            result = f"{seconds:.2g}" if response.ok else f"status {response.status_code}"
            yield f"{method} {path}", result


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--only-prepare", action="store_true", help="only write the input files")
    options = parser.parse_args()
    work = work_folder(options)
    results_by_action = {}
    for name in options.cases:
        folder = work / name
        if not (folder / "events.jsonl").exists():
            write_inputs(folder, CASES[name])
        if options.only_prepare:
            continue
        remove_outputs(folder)
        for action, result in chain(time_commands(folder), time_requests(folder)):
            print(f"{name}: {action}: {result}", file=sys.stderr)
            results_by_action.setdefault(action, []).append(result)
    rows = [[f"`{action}`", *results] for action, results in results_by_action.items()]
    print_table(["Seconds", *options.cases], rows)


if __name__ == "__main__":
    main()
