"""Options that come from the command line, a SKEWLIGHT_* variable or a TOML file, in that order."""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from skewlight.schema import defaults

if TYPE_CHECKING:
    from skewlight.store.database import Database

Command = TypeVar("Command", bound=Callable[..., Any])
DEFAULT_FILE = Path("skewlight.toml")
_FILTERS = ("model", "version", "id", "reason", "since", "until", "decision", "leading", "verdict")
_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800, "y": 31_557_600}


def _key(flag: str) -> str:
    return flag.removeprefix("--").lower().replace("-", "_")


class _Filter(click.Option):
    """An option that selects records. Of repeated ones, click would silently keep the last."""

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        parser.add_option(obj=self, opts=self.opts, dest=self.name, action="append")

    def consume_value(self, ctx: click.Context, opts: Mapping[str, Any]) -> Any:
        name = str(self.name)
        values = opts.get(name)
        if isinstance(values, list):
            if len(values) > 1:
                raise click.BadParameter(f"it is given {len(values)} times, but takes one value.")
            opts = {**opts, name: values[0]}
        return super().consume_value(ctx, opts)


def option(flag: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    """Like `click.option`, but the value may also come from a SKEWLIGHT_* variable."""
    if _key(flag) in _FILTERS and not (settings.get("multiple") or settings.get("is_flag")):
        settings["cls"] = _Filter
    return click.option(
        flag, *names, envvar=f"SKEWLIGHT_{_key(flag).upper()}", show_default=True, **settings
    )


class Duration(click.ParamType):  # type: ignore[type-arg]
    name = "duration"

    def __init__(self, least: float = 0):
        self._least = least

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdwy])|0", str(value).strip())
        if not match:
            self.fail(f"{value!r} is not a duration such as 90s, 15m, 12h, 30d or 7y.")
        seconds = float(match[1]) * _UNITS[match[2]] if match[1] else 0.0
        if seconds < self._least:
            self.fail(f"{value!r} is shorter than {self._least:g}s.")
        return seconds


class RetentionPeriod(click.ParamType):  # type: ignore[type-arg]
    """A model's name, which is empty for all models, and a period in seconds."""

    name = "retention"
    # A duration may have a space in it.
    envvar_list_splitter = ","

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[str, float]:
        model, _, period = (part.strip() for part in str(value).rpartition("="))
        return model, float("inf") if period == "never" else Duration(1).convert(period, param, ctx)


class FairnessLimit(click.ParamType):  # type: ignore[type-arg]
    """A protected column's name, which is empty for all of them, and a ratio."""

    name = "limit"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[str, float]:
        column, _, ratio = (part.strip() for part in str(value).rpartition("="))
        if not (re.fullmatch(r"0?\.\d+", ratio) and float(ratio)):
            self.fail(f"{value!r} is not a ratio between 0 and 1, such as 0.8 or sex=0.8.")
        return column, float(ratio)


def duration_text(seconds: float) -> str:
    """Write whole seconds as a user would type them, such as 15m for 900."""
    if not seconds:
        return "0"
    unit = next(unit for unit in reversed(_UNITS) if seconds % _UNITS[unit] == 0)
    return f"{seconds // _UNITS[unit]:.0f}{unit}"


class Time(click.ParamType):  # type: ignore[type-arg]
    name = "time"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        from skewlight.schema.times import parse_time

        try:
            return parse_time(str(value))
        except ValueError:
            self.fail(f"{value!r} is not a time such as 2013-02-08 or 2013-02-08T14:05:00Z.")


def _load_settings(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    """Make the settings file the source of this command's defaults.

    A top-level key applies to every command that has the option. A table applies to its command.
    """
    path = path or (DEFAULT_FILE if DEFAULT_FILE.is_file() else None)
    if path is None:
        return
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise click.UsageError(f"Cannot read {path}: {error}") from error
    command: Any = context.find_root().command
    _check(table, command, path)
    values: dict[str, Any] = {}
    # Go down from the top of the file to this command's table. A deeper key overrides a higher one.
    for name in [*_subcommand_names(context), ""]:
        subcommands = getattr(command, "commands", {})
        for key, value in table.items():
            if not (key in subcommands and isinstance(value, dict)):
                values[_key(key)] = value
        table = table.get(name) or {}
        command = subcommands.get(name)
    context.default_map = {
        str(param.name): _as_typed(values[_key(param.opts[0])], param)
        for param in context.command.params
        if isinstance(param, click.Option) and _key(param.opts[0]) in values
    }


def _subcommand_names(context: click.Context) -> list[str]:
    """The words that name the running command, such as ["audit", "export"]."""
    if context.parent is None:
        return []
    return [*_subcommand_names(context.parent), str(context.command.name)]


def _as_typed(value: Any, param: click.Option) -> str | list[str]:
    """A TOML value as the text, or the texts, that a user would type on the command line."""
    if isinstance(value, dict):
        value = list(_pairs(value))
    if any("\0" in str(item) for item in (value if isinstance(value, list) else [value])):
        raise click.UsageError(f"The setting {_key(param.opts[0])} holds a NUL character.")
    if param.multiple:
        return [str(item) for item in value] if isinstance(value, list) else [str(value)]
    if isinstance(value, list):
        raise click.UsageError(
            f"The setting {_key(param.opts[0])} takes one value, not a list or a table."
        )
    return str(value)


def _pairs(table: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """A table as KEY=VALUE texts. TOML reads a dotted key as nested tables."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _pairs(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={value}"


def _known(command: click.Command) -> set[str]:
    """The keys of a command's options, and those of all its subcommands."""
    keys = {_key(param.opts[0]) for param in command.params if isinstance(param, click.Option)}
    return keys.union(*map(_known, getattr(command, "commands", {}).values()))


def _check(table: dict[str, Any], command: click.Command, path: Path) -> None:
    """Refuse a key that no command takes, since it is probably misspelled."""
    commands = getattr(command, "commands", {})
    for key, value in table.items():
        if key in commands and isinstance(value, dict):
            _check(value, commands[key], path)
        elif _key(key) not in _known(command):
            raise click.UsageError(f"{path}: {key!r} is not an option of `{command.name}`.")


config_option = option(
    "--config",
    type=Path,
    is_eager=True,
    expose_value=False,
    callback=_load_settings,
    metavar="FILE",
    help=f"Settings in TOML; {DEFAULT_FILE} is read if it is there.",
)
db_option = option("--db", default=defaults.DATABASE_URL, metavar="URL", help="A SQLAlchemy URL.")
json_option = option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
keys_option = option(
    "--keys",
    type=Path,
    metavar="DIR",
    help="Where the log's key and checkpoint are kept. By default beside a SQLite file.",
)
bundles_option = option(
    "--bundles",
    "shared_bundles",
    type=Path,
    metavar="DIR",
    help="A shared folder in which to find bundles.",
)
note_option = option("--note", default="", help="Why, for those who come later.")


def options(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Combine several options into one decorator, keeping their order."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


period_options = options(option("--since", type=Time()), option("--until", type=Time()))


def open_database(url: str, create: bool = False) -> "Database":
    """Open the database, and close it when the command ends."""
    from skewlight.store.database import Database

    return click.get_current_context().with_resource(closing(Database(url, create)))
