"""The summary of a queue whose clusters are known."""

import numpy as np
import pytest

from skewlight.analysis.examples.queue_summary import summarise_queue


def test_a_queues_small_cluster_is_a_criticism():
    cluster = np.repeat([0, 1, 2], [3_000, 2_000, 250])
    points = 3 * np.eye(3)[cluster] + np.random.default_rng(0).normal(0, 0.1, (len(cluster), 3))
    summary = summarise_queue("abc", points, count=2)
    assert [cluster[pick.index] for pick in summary.prototypes] == [0, 1]
    assert [list(pick.reasons) for pick in summary.varied] == [["a"], ["b"]]
    criticism = next(pick for pick in summary.criticisms if cluster[pick.index] == 2)
    assert criticism.share == pytest.approx(250 / 5_250)
    for identical_points in np.zeros((5, 3)), np.ones((1, 3)):
        summary = summarise_queue("abc", identical_points)
        assert len(summary.prototypes) == 1
        assert summary.criticisms == []
