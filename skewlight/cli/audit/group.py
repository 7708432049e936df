"""The `audit` group, which gathers the commands of this folder."""

import click

from skewlight.cli.audit import erasure_commands, export_commands, key_commands, verify_commands


@click.group(
    commands=[
        *export_commands.COMMANDS,
        *verify_commands.COMMANDS,
        *erasure_commands.COMMANDS,
        *key_commands.COMMANDS,
    ]
)
def audit() -> None:
    """Export, prove and erase the audit log."""
