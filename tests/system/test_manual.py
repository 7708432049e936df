"""The manual's tutorial runs, its links lead somewhere, and its commands exist."""

import re
import shlex
import subprocess
import sys

import click
import pytest

from harness.running import ROOT, cli, cli_json
from skewlight.cli.main import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def test_the_first_alert_comes_as_its_page_says(tmp_path):
    printed = ""
    for kind, code in BLOCK.findall((ROOT / "docs" / "first-alert.md").read_text()):
        if kind == "python":
            subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
        elif kind == "sh":
            printed = "".join(
                cli(*shlex.split(line)[1:], cwd=tmp_path) for line in code.splitlines()
            )
        elif kind == "text":
            assert code.strip() in printed
    assert printed.startswith("Intact")
    assert [alert["state"] for alert in cli_json("alerts", cwd=tmp_path)] == ["open"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_have_their_options(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], anchor
    for line in re.findall(r"(?:^|`|\.\.\. )skewlight ([a-z][^`#\n]*)", text, re.MULTILINE):
        command = main
        for word in line.split():
            command = getattr(command, "commands", {}).get(word, command)
        known = {
            flag
            for param in command.params
            if isinstance(param, click.Option)
            for flag in param.opts
        }
        assert set(re.findall(r"--[a-z-]+", line)) <= known | {"--help"}, line
        assert command is not main or line.startswith("checkpoint"), line
