"""Handing windows of events to NannyML and Evidently, in whose environments `drift_peers` runs."""

import json
import subprocess
from pathlib import Path

PEERS = ("evidently", "nannyml")
_REFERENCE_ROWS = 24_000


def add_options(parser):
    for peer in PEERS:
        parser.add_argument(f"--{peer}", metavar="PYTHON", help="the Python of its environment")


def save_reference(folder, model, training):
    """Save the training rows. A long table gives every so many, so that all its seasons show."""
    stride = 1 + (len(training) - 1) // _REFERENCE_ROWS
    training.features[::stride].to_parquet(folder / f"{model}.reference.parquet")


def run_all(options, folder):
    """Yield each peer that the options name, with the columns that it flags in each window."""
    script = Path(__file__).with_name("drift_peers.py")
    for peer in PEERS:
        if python := getattr(options, peer):
            output = subprocess.check_output([python, "-I", script, peer, folder], text=True)
            yield peer, json.loads(output.splitlines()[-1])
