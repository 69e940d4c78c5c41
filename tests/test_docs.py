"""The manual's links lead somewhere, and its commands and flags exist."""

import re

import pytest
import typer
from support.job import ROOT

from userfold.cli.main import app

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
        ]
    for line in re.findall(r"(?m)(?:^|`)userfold ([a-z][^`#\n]*)", text):
        command, words = typer.main.get_command(app), line.split()
        while hasattr(command, "commands") and words:
            command = command.commands[words.pop(0)]
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for word in words if word.startswith("-")} <= flags, line
