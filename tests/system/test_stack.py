"""The Compose file's Skewlight services, with its commands and variables, on local servers."""

import json
import re
import subprocess
import time
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
import requests
import yaml

from deploy import stack as deployment
from harness.running import ROOT, cli, command, environment, free_port, wait_for
from harness.servers import http_server, program

COMPOSE = (ROOT / "docker-compose.yml").read_text()
SERVICES = yaml.safe_load(re.sub(r"\$\{\w+:\?[^}]*\}", "from-the-env-file", COMPOSE))["services"]
ROLES = ("consumer", "worker", "monitor", "web")


def test_compose_accepts_the_file_only_with_passwords(tmp_path):
    def check():
        compose_options = "--env-file", tmp_path / "env", "--profile", "demo", "--profile", "gpu"
        arguments = [program("docker-compose"), *compose_options, "config", "-q"]
        return subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)

    (tmp_path / "env").write_text("OTHER=1")
    assert "_PASSWORD" in check().stderr
    made = deployment.passwords(tmp_path / "env")
    assert (tmp_path / "env").stat().st_mode & 0o777 == 0o600
    assert made.items() <= deployment.passwords(tmp_path / "env").items()
    assert (check().returncode, check().stderr) == (0, "")


def test_the_services_are_pinned_checked_and_private():
    dockerfile = (ROOT / "Dockerfile").read_text()
    volumes = yaml.safe_load(COMPOSE)["volumes"]
    for name, service in SERVICES.items():
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"]), name
        assert ("healthcheck" in service) == ("restart" in service), name
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ())), name
        for source, target, *_ in (volume.split(":") for volume in service.get("volumes", ())):
            assert (ROOT / source).is_file() if source.startswith(".") else source in volumes
            assert "build" not in service or f" {target}" in dockerfile
        for key, value in service.get("environment", {}).items():
            assert "PASSWORD" not in key or value == "from-the-env-file"
    assert re.search(r"^USER (?!root)", dockerfile, re.MULTILINE)
    for line in re.findall(r"^COPY (.*) ", dockerfile, re.MULTILINE):
        for source in line.split():
            assert (ROOT / source).exists()
            assert f"!{source}\n" in (ROOT / ".dockerignore").read_text()


@pytest.fixture(scope="module")
def stack(tmp_path_factory, postgres, broker):
    """Only addresses and folders differ from the files, and Prometheus and the demo run faster."""
    folder = tmp_path_factory.mktemp("stack")
    inbox = []
    address = {name: f"127.0.0.1:{free_port()}" for name in (*ROLES, "prometheus", "alertmanager")}
    broker.topic(8, "predictions")
    places = {
        "postgresql://skewlight@postgres:5432/skewlight": postgres.new_database(),
        "kafka:19092": broker.address,
        "alertmanager:9093": address["alertmanager"],
        "prometheus:9090": address["prometheus"],
        "/data/": f"{folder}/",
    }

    def local(text, name=None):
        for inside, here in (
            places | {":8642": address.get(name, "").removeprefix("127.0.0.1")}
        ).items():
            text = text.replace(inside, here)
        return text

    def variables(name):
        variables = {
            key: local(value) for key, value in SERVICES[name].get("environment", {}).items()
        }
        return variables | {"SKEWLIGHT_KAFKA": " ".join(broker.options), "SKEWLIGHT_RATE": "5000"}

    def start(name, arguments=None, **more):
        command_line = arguments or command(
            *(local(word, name) for word in SERVICES[name]["command"])
        )
        env = environment(**variables(name) | more)
        with open(folder / f"{name}.log", "ab") as log:
            process = subprocess.Popen(command_line, cwd=folder, env=env, stdout=log, stderr=log)
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        return process

    def is_healthy(name):
        check = SERVICES[name]["healthcheck"]["test"][-1].replace("127.0.0.1:8642", address[name])
        with suppress(OSError):
            exec(check, {})
            return True

    def configured(name, change):
        settings = yaml.safe_load(local((ROOT / "deploy" / f"{name}.yml").read_text()))
        change(settings)
        (folder / f"{name}.yml").write_text(json.dumps(settings))
        return [f"--config.file={name}.yml", f"--web.listen-address={address[name]}"]

    def scrape_here(settings):
        (job,) = settings["scrape_configs"]
        assert set(job.pop("dns_sd_configs")[0]["names"]) == {*ROLES, "worker-gpu"}
        job["static_configs"] = [{"targets": [address[name] for name in ROLES]}]
        settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}

    def page_here(settings):
        settings["route"] |= {"group_wait": "0s", "group_interval": "1s"}
        settings["receivers"][0]["webhook_configs"] = [{"url": hook}]

    def receive(_, body):
        inbox.append(json.loads(body))
        return 200, b""

    with ExitStack() as cleanup:
        hook = cleanup.enter_context(http_server(receive))
        began = time.time()
        assert start("provision").wait() == 0
        flags = [*configured("alertmanager", page_here), "--cluster.listen-address="]
        alertmanager = program("prometheus-alertmanager", "alertmanager")
        start("alertmanager", [alertmanager, *flags, "--storage.path=alerts"])
        flags = [*configured("prometheus", scrape_here), "--storage.tsdb.path=series"]
        start("prometheus", [program("prometheus"), *flags])
        for name in ROLES:
            start(name)
        wait_for(lambda: all(map(is_healthy, ROLES)))
        # The producer knows no consumer's settings.
        demo = start("demo", SKEWLIGHT_KAFKA="api_version=2.3" if broker.is_mock else "")
        assert demo.wait(300) == 0, (folder / "demo.log").read_text()
        broker.send("predictions", [b"not an event"])
        running = deployment.Stack(
            lambda *arguments: cli(*arguments, cwd=folder, env=variables("monitor")),
            "",
            *(f"http://{address[name]}" for name in ("web", "prometheus", "alertmanager")),
        )
        [events] = folder.glob("bundles/demo/events.jsonl")
        flights = events.read_bytes().count(b"\n")
        wait_for(lambda: running.query(f"sum(skewlight_events_total) == {flights}"), 120)
        yield SimpleNamespace(running=running, folder=folder, inbox=inbox, began=began)


def test_the_checks_of_make_stack_pass(stack):
    for name, holds in stack.running.checks().items():
        if "Grafana" not in name:
            wait_for(holds)


def test_every_query_of_every_dashboard_returns_data(stack):
    values = {"model": "flights", "version": ".*", "feature": "humid"}
    values |= {"__rate_interval": "10s", "__range": "10m"}

    def ask(path, expression, key="query", **more):
        filled = re.sub(r"\$(\w+)", lambda match: values[match[1]], expression)
        period = {"start": stack.began, "end": time.time(), "step": 1}
        answer = requests.get(
            f"{stack.running.prometheus}/api/v1/{path}", period | more | {key: filled}
        )
        assert answer.ok, answer.text
        return answer.json()["data"]

    def has_numbers(query):
        series = ask("query" if query.get("instant") else "query_range", query["expr"])["result"]
        points = [point for result in series for point in result.get("values") or [result["value"]]]
        for label in re.findall(r"{{(\w+)}}", query.get("legendFormat") or query["titleFormat"]):
            assert not series or any(label in result["metric"] for result in series), query
        return any(value != "NaN" for _, value in points)

    wait_for(lambda: stack.running.query("skewlight_rejected_total > 0"))
    boards = [
        json.loads(path.read_text()) for path in stack.folder.glob("provisioned/dashboards/*")
    ]
    assert len(boards) == 4
    for board in boards:
        for panel in board["panels"]:
            assert all(map(has_numbers, panel["targets"])), panel["title"]
        assert has_numbers(board["annotations"]["list"][0])
        for variable in board["templating"]["list"][1:]:
            selector, label = re.fullmatch(
                r"label_values\((.*), (\w+)\)", variable["query"]
            ).groups()
            label_values = ask(f"label/{label}/values", selector, "match[]")
            assert values[label].replace(".*", "1") in label_values


def test_the_break_and_the_decay_page_once_and_the_break_resolves(stack):
    def told(cause):
        return [
            (message["status"], message["commonAnnotations"].get("feature"))
            for message in stack.inbox
            if message["commonLabels"]["cause"] == cause
        ]

    wait_for(lambda: told("break") and told("decay"), 120)
    alerts = map(json.loads, stack.running.skewlight("alerts", "--json").splitlines())
    pages = [alert for alert in alerts if alert["severity"] == "page"]
    pages.sort(key=lambda alert: alert["cause"])
    assert [alert["cause"] for alert in pages] == ["break", "decay"]
    stack.running.skewlight("alerts", "accept", pages[0]["id"])
    wait_for(lambda: told("break")[-1][0] == "resolved")
    assert told("break") == [("firing", "humid"), ("resolved", "humid")]
    assert [status for status, _ in told("decay")] == ["firing"]
    assert not stack.running.query('max_over_time(ALERTS{alertstate="firing"}[1h])')
