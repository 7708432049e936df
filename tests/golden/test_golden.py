"""A change of the code's structure changes no alert and no sealed byte."""

import json

import pytest

from tests.golden import scenarios


def expected(name):
    return json.loads((scenarios.EXPECTED / f"{name}.json").read_text())


def approximately(value):
    """Processors differ in the last digits of a sum. Texts and counts must be equal."""
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    if isinstance(value, list):
        return [approximately(item) for item in value]
    return pytest.approx(value, rel=1e-4, abs=1e-5) if isinstance(value, float) else value


@pytest.mark.parametrize("scenario", scenarios.SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_a_replay_gives_the_same_alerts(scenario):
    result = json.loads(json.dumps(scenarios.replay(scenario)))
    assert result == approximately(expected(scenario.__name__))


def test_the_sealed_bytes_are_the_same(tmp_path):
    assert scenarios.sealed_bytes(tmp_path) == expected("sealed_bytes")
