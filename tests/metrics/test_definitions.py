"""The metrics that a server reports, and the manual's page about them."""

import subprocess
import sys

from prometheus_client.parser import text_string_to_metric_families

from harness.running import ROOT, wait_for
from harness.servers import program
from harness.web import serving
from skewlight.store.catalog import set_stage
from tests.support.models import payments


def test_the_page_of_metrics_is_made_from_their_definitions():
    generated = subprocess.check_output(
        [sys.executable, "-m", "skewlight.metrics"], cwd=ROOT, text=True
    )
    assert (ROOT / "docs" / "metrics.md").read_text() == generated


def test_metrics_follow_the_conventions_hold_no_values_and_end_with_their_version(run):
    run.feed(payments(1_000, 1)).feed(payments(2_000, 2).assign(shop="SecretShop"))

    def gauges(text):
        """Return the names of the gauges that have a series for the payment model."""
        model_labels = {"model": "payments", "version": "1"}
        return {
            family.name
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if family.type == "gauge" and model_labels.items() <= sample.labels.items()
        }

    with serving(run.database, roles=["web", "worker"]) as web:
        text = web.get("/metrics").text
        lint = subprocess.run(
            [program("promtool"), "check", "metrics"], input=text, text=True, capture_output=True
        )
        assert lint.returncode == 0, lint.stderr
        assert "SecretShop" not in text
        assert {"skewlight_alerts", "skewlight_skew_ratio", "skewlight_device_info"} <= gauges(text)
        with run.database.write() as transaction:
            set_stage(transaction, "payments", "1", "retired")
        wait_for(lambda: not gauges(web.get("/metrics").text), 10)
