"""A setting means the same wherever it is given, or is refused by name."""

import json
import os
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import click
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.running import FEATURES, event
from skewlight.cli.main import main
from tests.support.generated import TYPED, many, typed
from tests.support.models import payments


def leaf_commands(command, path=()):
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from leaf_commands(subcommand, (*path, name))
    if path and (not isinstance(command, click.Group) or command.invoke_without_command):
        yield path, command


#: These would listen, reach out or train, or name a place to write.
LEFT_OUT = {
    "demo",
    "serve",
    "push",
    "listen",
    "watch",
    "role",
    "source",
    "out",
    "db",
    "keys",
    "ledger",
    "config",
}
ARGUMENTS = {
    "MODEL": "tests.support.models:payment_risk",
    "TRAINING_DATA": "rows.csv",
    "ROWS": "one.json",
    "DATA": "rows.csv",
}
COMMANDS = dict(leaf_commands(main))


class Setting(NamedTuple):
    """An option of a command, and the three ways to give it."""

    path: tuple[str, ...]
    name: str

    @property
    def option(self):
        return next(each for each in COMMANDS[self.path].params if f"--{self.name}" in each.opts)

    def as_variable(self, text):
        return {"SKEWLIGHT_" + self.name.upper().replace("-", "_"): text}

    def as_toml(self, value):
        return f"[{'.'.join(self.path)}]\n{self.name} = {value}"

    def as_arguments(self, texts):
        if self.option.is_flag:
            return [f"--{self.name}" for text in texts if FLAG_TEXTS[text]]
        return [f"--{self.name}={text}" for text in texts]

    def command_line(self, bundle_folder):
        """The command with all that it requires, but for this setting."""
        arguments = list(self.path)
        for parameter in COMMANDS[self.path].params:
            if isinstance(parameter, click.Option):
                if parameter.required and parameter is not self.option:
                    is_number = isinstance(parameter.type, click.types.IntParamType)
                    arguments += [
                        parameter.opts[0],
                        "1" if is_number else f"new-{len(os.listdir())}",
                    ]
            elif "bundle" in parameter.name and (parameter.required or parameter.nargs == -1):
                arguments.append(str(bundle_folder))
            elif parameter.required:
                choice = getattr(parameter.type, "choices", ["1"])[0]
                arguments.append(ARGUMENTS.get(parameter.name.upper(), choice))
        return [*arguments, "--source", "events"] if self.path == ("run",) else arguments


SETTINGS = [
    Setting(path, option.opts[0].removeprefix("--"))
    for path, command in COMMANDS.items()
    for option in command.params
    if isinstance(option, click.Option)
    and not LEFT_OUT & {*path, option.opts[0].removeprefix("--")}
]
#: Values in TOML, each with what it means on the command line. A list or a table means a list.
TOML_VALUES = {json.dumps(text): text for text in TYPED} | {
    "true": "True",
    "-1": "-1",
    "0": "0",
    "1e400": "inf",
    "nan": "nan",
    "2026-01-01": "2026-01-01",
    "[]": [],
    "[[1]]": ["[1]"],
    "{a = 1}": ["a=1"],
    "{a = {b = []}}": ["a.b=[]"],
    "[{a = 1}]": ["{'a': 1}"],
}
#: Of all the texts above, these are the only ones that a flag takes.
FLAG_TEXTS = {"True": True, "0": False, "": False, " ": False}
#: By the name of an option's type, a value that is valid and is no option's default.
VALID_TEXTS = {
    "text": "amount",
    "Path": "some/file",
    "integer": "7",
    "integer range": "101",
    "float": "0.625",
    "duration": "5m",
    "retention": "payments=90d",
    "limit": "0.8",
    "time": "2026-01-01",
    "boolean": "True",
}


@pytest.fixture
def folder(bundle, tmp_path, monkeypatch):
    payments(300, 1).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "one.json").write_text(json.dumps(FEATURES))
    (tmp_path / "events").write_bytes(event("1"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("skewlight.cli.console.start_logging", lambda _: None)
    assert (
        CliRunner().invoke(main, ["run", str(bundle.folder), "--source", "events"]).exit_code == 0
    )
    return tmp_path


def invoke(setting, arguments, variables=None, toml="", run=False):
    """Return the result, and the values that reached the command: None if they were refused.

    The command itself runs only if `run` is true.
    """
    command = COMMANDS[setting.path]
    callback = command.callback
    received = []

    def record(**values):
        # As text, so that NaN equals NaN.
        received.append({name: repr(value) for name, value in values.items()})
        return callback(**values) if run else None

    Path("skewlight.toml").write_text(toml)
    with mock.patch.object(command, "callback", record):
        result = CliRunner().invoke(main, arguments, env=variables, catch_exceptions=False)
    return result, received[0] if received else None


def test_every_setting_takes_effect_as_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for setting in SETTINGS:
        kind = setting.option.type
        if isinstance(kind, click.Choice):
            text = next(choice for choice in kind.choices if choice != setting.option.default)
        else:
            text = "1" if setting.name == "first-index" else VALID_TEXTS[kind.name]
        arguments = setting.command_line("bundle")
        _, unset = invoke(setting, arguments)
        _, expected = invoke(setting, arguments + setting.as_arguments([text]))
        assert expected not in (None, unset), setting
        assert invoke(setting, arguments, setting.as_variable(text))[1] == expected, setting
        assert invoke(setting, arguments, toml=setting.as_toml(f'"{text}"'))[1] == expected, setting


def texts_meant(option, value):
    """The values that the command line would give. None if it has no way to say the same."""
    if isinstance(value, list):
        return value if option.multiple else None
    if "\0" in value or (option.is_flag and value not in FLAG_TEXTS):
        return None
    return [value]


@settings(many, max_examples=3 * many.max_examples)
@given(st.sampled_from(SETTINGS), st.data())
def test_settings(folder, bundle, setting, data):
    """An odd value is taken just as on the command line, or is refused by the setting's name."""
    arguments = setting.command_line(bundle.folder)
    if data.draw(st.booleans(), label="from a variable"):
        text = data.draw(typed).replace("\0", "")
        source = {"variables": setting.as_variable(text)}
        if setting.option.multiple or not text:
            # Spaces separate repeated values, and an empty variable counts as unset.
            texts = text.split()
        else:
            texts = texts_meant(setting.option, text)
    else:
        value = data.draw(st.sampled_from(list(TOML_VALUES)))
        source = {"toml": setting.as_toml(value)}
        texts = texts_meant(setting.option, TOML_VALUES[value])
    expected = None
    if texts is not None:
        _, expected = invoke(setting, arguments + setting.as_arguments(texts))

    result, received = invoke(setting, arguments, run=True, **source)
    assert received == expected
    refusal = result.stderr.partition("Error: ")[2]
    if expected is None:
        assert result.exit_code == 2
        assert (
            f"'--{setting.name}'" in refusal
            or f"setting {setting.name.replace('-', '_')} " in refusal
        )
    else:
        # The command may still refuse its work, as when there is no such alert, but it says why.
        assert (result.exit_code != 0) == bool(refusal.strip())


@pytest.mark.parametrize("value", ["'", ""])
def test_a_broken_settings_file_is_refused_by_its_name(tmp_path, monkeypatch, value):
    monkeypatch.chdir(tmp_path)
    setting = Setting(("status",), "json")
    result, received = invoke(setting, ["status"], toml=setting.as_toml(value))
    assert (result.exit_code, received) == (2, None)
    assert "Cannot read skewlight.toml" in result.stderr
