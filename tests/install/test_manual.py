"""The man pages agree with --help."""

import re

import pytest
from consumers import BUILD, run
from environments import ROOT


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", text))


def page_of(program):
    source = (ROOT / "man" / f"{program}.1").read_text()
    return re.sub(r"\\f[BIR]", "", source).replace("\\-", "-")


def help_of(program, *words):
    return run(BUILD / "bin" / program, *words, "--help")


def commands():
    return re.findall(r"^  ([a-z]+) +[A-Z]", help_of("dtf"), re.MULTILINE)


def test_each_command_has_a_section():
    assert {"serve", "pull", "status"} <= set(commands())
    assert not [command for command in commands() if f"\n.SS dtf {command}\n" not in page_of("dtf")]


@pytest.mark.parametrize("program", ["dtf", "dtf-perf"])
def test_the_page_names_every_flag(program):
    text = help_of(program)
    if program == "dtf":
        text += "".join(help_of(program, command) for command in commands())
    assert {"--help", "--version", "--timeout"} <= flags_in(text)
    assert not flags_in(text) - flags_in(page_of(program))
