"""The manual's links lead somewhere, its commands parse, and it names every reason and alarm."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

import pytest
import typer

from pillgate.cli.app import app
from pillgate.core.alarms import Alarm
from pillgate.core.verdicts import Reason

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
PILLGATE = typer.main.get_command(app)
BLOCK = re.compile(r"^ *```\w*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
CALL = re.compile(r"^ *(?:sudo (?:-u \w+ )?)?(?:\S*/)?pillgate (.*)", re.MULTILINE)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def lines_to_type(page):
    return CALL.findall("".join(BLOCK.findall(page.read_text())).replace("\\\n", " "))


def mentions(page):
    """A sentence may leave out the word `pillgate`, and any argument or value."""
    for span in re.findall(r"`([^`\n]+)`", prose(page)):
        if call := CALL.match(span):
            yield call[1]
        elif " " in span and span.split()[0] in PILLGATE.commands:
            yield span


def examples(command):
    yield from re.findall(r"Example: pillgate (.*)", command.epilog or "")
    for subcommand in getattr(command, "commands", {}).values():
        yield from examples(subcommand)


def resolve(line):
    """The command, and the words that it is given. N stands for a number, and brackets mark an option."""
    typed = re.sub(r"[\[\]]|\.\.\.| > \S+", "", re.sub(r"\bN\b", "1", line))
    command, words = PILLGATE, shlex.split(typed, comments=True)
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        assert words[0] in command.commands, line
        command = command.commands[words.pop(0)]
    return command, words


def parse(line):
    """As far as the real command line goes before it runs the command."""
    command, words = resolve(line)
    with suppress(typer.Exit):  # --help and --version
        command.make_context(line, words)


@every_page
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^#):]*)(?:#([^)]*))?\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), anchor


@every_page
def test_every_command_parses(page):
    for line in lines_to_type(page):
        parse(line)


@every_page
def test_every_command_and_option_that_is_mentioned_exists(page):
    for line in mentions(page):
        command, words = resolve(line)
        options = {"--help", *(option for one in command.params for option in one.opts + one.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= options, line


def test_the_commands_are_found_in_scripts_and_in_sentences(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "1. Run `pillgate check` or `batch end`, with `gate.kind: jet`.\n\n"
        "   ```sh\n   make\n   sudo -u pillgate pillgate build \\\nRECIPE\n   ```\n"
    )
    assert [line.split() for line in lines_to_type(page)] == [["build", "RECIPE"]]
    assert list(mentions(page)) == ["check", "batch end"]


def test_the_example_in_each_help_parses():
    lines = list(examples(PILLGATE))
    assert len(lines) > len(PILLGATE.commands)
    for line in lines:
        parse(line)


def test_the_operator_can_look_up_every_reason_and_alarm():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/operating.md").read_text()))
    assert {*Reason, *Alarm} - named == {Reason.GOOD}
