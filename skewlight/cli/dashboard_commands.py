"""`dashboards`: Grafana and Prometheus."""

from pathlib import Path

import click

from skewlight.cli.options import config_option, option
from skewlight.schema import defaults

_review_option = option(
    "--review-url",
    default=f"http://{defaults.LISTEN_ADDRESS}",
    metavar="URL",
    help="The review pages, as a browser reaches them.",
)


@click.group()
def dashboards() -> None:
    """Set up Grafana's dashboards and Prometheus's rules."""


@dashboards.command()
@click.argument("folder", type=Path, metavar="DIR")
@_review_option
@option(
    "--prometheus-url",
    default=defaults.PROMETHEUS_URL,
    metavar="URL",
    help="Prometheus, as Grafana reaches it.",
)
@option("--mount", metavar="PATH", help="Where Grafana finds DIR, if not at the same path.")
@config_option
def export(folder: Path, review_url: str, prometheus_url: str, mount: str | None) -> None:
    """Write the dashboards, Grafana's provisioning files and the Prometheus rules."""
    from skewlight.dashboards.export import export

    for path in export(folder, review_url, prometheus_url, mount):
        click.echo(path)


@dashboards.command()
@click.argument("url")
@option("--token", help="A service account's, with the role Editor.")
@_review_option
@config_option
def push(url: str, token: str | None, review_url: str) -> None:
    """Install the dashboards in the Grafana at URL, or update them."""
    from skewlight.dashboards.push import push

    for address in push(url, token, review_url):
        click.echo(address)


COMMANDS = (dashboards,)
