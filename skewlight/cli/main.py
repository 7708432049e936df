"""The `skewlight` command. Each command imports what it needs itself, so that all start quickly."""

import sys
import warnings
from typing import Any

import click

from skewlight.cli import (
    account_commands,
    analysis_commands,
    bundle_commands,
    compare_command,
    dashboard_commands,
    decision_command,
    demo_command,
    fairness_command,
    impact_command,
    model_commands,
    quality_commands,
    run_commands,
    status_commands,
    validation_command,
)
from skewlight.cli.audit.group import audit


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            from skewlight.schema.errors import SkewlightError

            if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
                raise click.ClickException(
                    f"{error.strerror or error}: {error.filename or ''}".rstrip(": ")
                ) from error
            # Importing the store is slow, and a command that has not used it has no such error.
            store = sys.modules.get("skewlight.store.database")
            if store and isinstance(error, store.DatabaseUnavailable):
                raise click.ClickException(f"The database failed: {error.orig}") from error
            if isinstance(error, SkewlightError):
                raise click.ClickException(str(error)) from error
            raise


@click.group(
    "skewlight",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="skewlight")
def main() -> None:
    """Watch a deployed model through its explanations.

    Every option can also come from a SKEWLIGHT_* variable or a TOML file.
    """
    # These remark on how a model was built, each time that it is loaded.
    warnings.filterwarnings("ignore", module=r"(keras|tensorflow|jax)\b")


for command in (
    demo_command.demo,
    *bundle_commands.COMMANDS,
    decision_command.decision,
    *analysis_commands.COMMANDS,
    *run_commands.COMMANDS,
    *model_commands.COMMANDS,
    *status_commands.COMMANDS,
    *quality_commands.COMMANDS,
    fairness_command.fairness,
    validation_command.validation_report,
    impact_command.impact,
    compare_command.compare,
    audit,
    *account_commands.COMMANDS,
    *dashboard_commands.COMMANDS,
):
    main.add_command(command)
