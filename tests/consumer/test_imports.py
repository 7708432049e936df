"""What a process must load to publish or to consume events."""

import json
import subprocess
import sys

from harness.running import environment


def packages_loaded_by(script):
    """The top-level packages that are loaded after the script has run in a new interpreter."""
    report = "import json, sys; print(json.dumps([name.split('.')[0] for name in sys.modules]))"
    command = [sys.executable, "-c", f"{script}\n{report}"]
    output = subprocess.check_output(command, env=environment(), timeout=120)
    return set(json.loads(output))


def test_the_publisher_loads_nothing_heavy(broker):
    script = f"""
import skewlight
publisher = skewlight.Publisher({broker.url(broker.topic(1))!r}, **{broker.settings!r})
publisher.publish("a", {{"amount": 1.5}}, 0.9)
assert publisher.close(60) == 0
"""
    loaded = packages_loaded_by(script)
    assert {"kafka", "msgspec"} <= loaded
    libraries = {"numpy", "pandas", "pyarrow", "sqlalchemy", "scipy"}
    frameworks = {"tensorflow", "keras", "jax", "torch", "sklearn", "xgboost", "lightgbm"}
    assert not loaded & (libraries | frameworks | {"onnx", "onnxruntime", "numba"})


def test_the_consumer_loads_neither_avro_nor_protobuf_before_it_needs_them():
    script = """
import sys
import skewlight.consumer.loop
assert "google.protobuf" not in sys.modules
"""
    assert "fastavro" not in packages_loaded_by(script)
