"""Sending labels after the events that they belong to."""

import json


def feed_with_labels(run, features, labels, id_prefix, times=None):
    """Pass the rows through the pipeline, and then a label for every row."""
    run.feed(features, times, prefix=id_prefix)
    lines = [
        json.dumps({"id": f"{id_prefix}{number}", "label": label})
        for number, label in enumerate(labels.tolist())
    ]
    run.feed_bytes("\n".join(lines).encode())
