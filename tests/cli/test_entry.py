import os
import subprocess
import sys
from fnmatch import fnmatchcase
from importlib.metadata import version
from pathlib import Path

import pytest

from liteemg.cli.tables import print_table
from liteemg.common.wording import short_name


def printed(program, *arguments, **environment):
    command = [Path(sys.executable).with_name(program), *arguments]
    return subprocess.check_output(command, env={**os.environ, **environment}, text=True)


@pytest.mark.parametrize("program", ["liteemg", "hil"])
def test_the_version_and_whole_summaries_are_shown(program):
    assert printed(program, "--version") == f"liteemg {version('liteemg')}\n"
    assert "..." not in printed(program, "-h").partition("Commands:")[2]


def test_a_log_that_lacks_a_letter_gets_its_code(tmp_path):
    arguments = "data", "generate", "--subjects", "1", "--rate", "200", "-o", tmp_path / "Zoë"
    assert "Zo\\xeb" in printed("liteemg", *arguments, PYTHONIOENCODING="ascii")


def test_a_table_aligns_wide_letters_and_obeys_no_escape(capsys):
    print_table(("name", ">n"), [("握る", "1"), ("a\x1b[2J", "200")])
    lines = ["name      n", "-----   ---", "握る      1", "a\ufffd[2J   200"]
    assert capsys.readouterr().out.splitlines() == lines


@pytest.mark.parametrize("name", ["conv", "a/" * 40 + "conv", "relu;bias;conv", "a/" * 40 + "b;c"])
def test_a_shortened_name_is_a_pattern_for_the_whole(name):
    assert fnmatchcase(name, short_name(name)) and len(short_name(name)) <= 45
