"""Starts the Compose stack with the demo's traffic, and checks it from end to end.

It needs Docker and nothing but Python's standard library.
"""

import base64
import json
import os
import secrets
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Stack:
    #: Runs a Skewlight command where the monitor runs, and returns what it prints.
    skewlight: Callable[..., str]
    grafana_password: str
    web: str = "http://127.0.0.1:8642"
    prometheus: str = "http://127.0.0.1:9090"
    alertmanager: str = "http://127.0.0.1:9093"
    grafana: str = "http://127.0.0.1:3000"

    def query(self, expression: str) -> list[Any]:
        asked = urllib.parse.urlencode({"query": expression})
        return get(f"{self.prometheus}/api/v1/query?{asked}")["data"]["result"]

    def ask_grafana(self, path: str) -> Any:
        login = base64.b64encode(f"admin:{self.grafana_password}".encode()).decode()
        return get(self.grafana + path, {"Authorization": f"Basic {login}"})

    def needs_sign_in(self) -> bool:
        try:
            get(f"{self.web}/api/records")
        except urllib.error.HTTPError as error:
            return error.code == 401
        return False

    def checks(self) -> dict[str, Callable[[], Any]]:
        rules = f"{self.prometheus}/api/v1/rules"
        alerts = f"{self.alertmanager}/api/v2/alerts"
        source = "/api/datasources/uid/skewlight-prometheus/health"
        return {
            "Prometheus sees all four roles": lambda: (
                len(self.query("count by (role) (skewlight_role_info)")) == 4
            ),
            "Prometheus has the rules": lambda: get(rules)["data"]["groups"],
            "Grafana has the dashboards": lambda: (
                len(self.ask_grafana("/api/search?tag=skewlight")) == 4
            ),
            "Grafana reaches Prometheus": lambda: self.ask_grafana(source)["status"] == "OK",
            "The review pages need a sign-in": self.needs_sign_in,
            "Flights come through Kafka and are judged": lambda: self.query("skewlight_skew_ratio"),
            "The broken humidity pages in Alertmanager": lambda: any(
                (own["labels"].get("severity"), own["annotations"].get("feature"))
                == ("page", "humid")
                for own in get(alerts)
            ),
            "The audit log verifies": lambda: (
                json.loads(self.skewlight("audit", "verify", "--json"))["records"] > 0
            ),
        }

    def check(self, patience: float = 900) -> None:
        for name, holds in self.checks().items():
            deadline, cause = time.monotonic() + patience, "it never came true"
            while True:
                try:
                    if holds():
                        break
                except (OSError, subprocess.CalledProcessError) as error:
                    cause = str(error)
                if time.monotonic() > deadline:
                    sys.exit(f"FAILED  {name}: {cause}. See `docker compose logs`.")
                time.sleep(1)
            print(f"ok      {name}", flush=True)


def get(url: str, headers: dict[str, str] | None = None) -> Any:
    with _DIRECT.open(urllib.request.Request(url, headers=headers or {}), timeout=10) as answer:
        return json.load(answer)


def passwords(path: Path) -> dict[str, str]:
    """Those in the file, to which any that it lacks are added."""
    lines = path.read_text().splitlines() if path.exists() else []
    found = dict(line.partition("=")[::2] for line in lines)
    with open(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        # A file that someone made by hand is usually readable by everyone.
        path.chmod(0o600)
        for name in "POSTGRES_PASSWORD", "GRAFANA_PASSWORD":
            if name not in found:
                found[name] = secrets.token_hex(16)
                file.write(f"\n{name}={found[name]}\n")
    return found


def main() -> None:
    def compose(*arguments: str, **settings: Any) -> Any:
        return subprocess.run(["docker", "compose", *arguments], cwd=ROOT, check=True, **settings)

    def skewlight(*arguments: str) -> str:
        command = "exec", "-T", "monitor", "skewlight", *arguments
        return compose(*command, stdout=subprocess.PIPE, text=True).stdout

    stack = Stack(skewlight, passwords(ROOT / ".env")["GRAFANA_PASSWORD"])
    try:
        compose("--profile", "demo", "up", "--build", "--detach")
    except (FileNotFoundError, subprocess.CalledProcessError):
        sys.exit("The stack did not start. It needs Docker with Compose 2 or later.")
    print("The demo trains its model and replays a year of flights, which takes about 3 minutes.")
    stack.check()
    print(f"\nGrafana: {stack.grafana}, as admin, with the password in .env")
    print(f"Review pages: {stack.web}")
    if not skewlight("accounts", "list", "--json"):
        print(f"Your token, shown this once: {skewlight('accounts', 'add', 'admin', 'admin')}")


if __name__ == "__main__":
    main()
