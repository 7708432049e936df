"""What one process is asked to do: its roles, its sources and their settings."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from skewlight.alerts.targets import Target
from skewlight.audit.retention_periods import RetentionPeriods
from skewlight.bundle.bundle import Bundle
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.sampler import Sampling
from skewlight.monitors.findings import Policy
from skewlight.schema import defaults
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.urls import checked_url


@dataclass(frozen=True)
class Plan:
    sources: Sequence[str] = ()
    roles: Sequence[str] = defaults.ROLES
    #: Whether sources that are files or folders are watched for more, and so never end.
    watch: bool = False
    sampling: Sampling = field(default_factory=Sampling)
    policy: Policy = field(default_factory=Policy)
    format: LogFormat = field(default_factory=LogFormat)
    targets: Sequence[Target] = ()
    #: Where people reach the pages, for the links in messages to the targets.
    public_url: str | None = None
    kafka: Sequence[str] = ()
    start: str = defaults.KAFKA_START
    ignore_other_models: bool = False
    shared_bundles: Path | None = None
    listen: str | None = None
    ingest_tokens: Sequence[str] = ()
    lease: float = defaults.LEASE_SECONDS
    model_timeout: float = defaults.MODEL_TIMEOUT_SECONDS
    #: The value of `--ledger`. None leaves the choice that the database holds.
    ledger: str | None = None
    retention: RetentionPeriods = field(default_factory=RetentionPeriods)
    keys: Path | None = None
    trusted_proxies: Sequence[str] = ()
    user_header: str = defaults.USER_HEADER
    proxy_role: str = defaults.PROXY_ROLE
    display_names: Sequence[str] = ()
    #: Whether a web role also does what its pages wait for: answering, and sealing if it can.
    self_reliant: bool = False
    #: Whether the log may show the link with the owner's token. JSON logs are collected and kept.
    show_token: bool = False

    @property
    def finite(self) -> bool:
        """Whether the run ends by itself, as it does on files."""
        endless = any(source == "http" or source.startswith("kafka://") for source in self.sources)
        return "consumer" in self.roles and not (endless or self.watch)

    @property
    def pages_url(self) -> str:
        """The public URL, or else where this process or `skewlight serve` would show the pages."""
        if self.public_url:
            return checked_url(self.public_url, "--public-url")
        address = self.listen if self.listen and "web" in self.roles else defaults.LISTEN_ADDRESS
        host, _, port = address.rpartition(":")
        listens_everywhere = host in ("", "0.0.0.0", "[::]")
        return f"http://{socket.gethostname() if listens_everywhere else host}:{port}"

    def check_sources(self) -> None:
        """Refuse a consumer that has nothing to read."""
        if "consumer" in self.roles and not self.sources:
            raise SkewlightError(
                "A consumer needs a bundle and a --source: a file, a folder, -, "
                "kafka://HOST:PORT/TOPIC or http."
            )

    def check_policy(self, bundles: Sequence[Bundle]) -> None:
        """Refuse a tolerance or a default label that does not fit the bundles."""
        if not bundles:
            return
        names = {
            name for bundle in bundles for name in (*bundle.schema.names, *bundle.schema.players)
        }
        if unknown := {feature for feature, _ in self.policy.overrides} - names - {None}:
            raise SkewlightError(f"--tolerance names {quoted(unknown)}, which no bundle has.")
        for bundle in bundles:
            if bundle.output.classes and self.policy.default_label is not None:
                bundle.output.class_index(self.policy.default_label)
