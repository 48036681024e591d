"""The manual's commands are understood, its examples run, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import typer.main

from liteemg.cli import entry, hil, liteemg
from support.models import Net

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAMS = {"liteemg": liteemg.COMMAND_MODULES, "hil": hil.COMMAND_MODULES}
# The other pages' examples need recordings, minutes of training or a board.
RUNNABLE = ("compiling", "verify", "compare", "streaming")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.split(" ")[0] in PROGRAMS]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_and_their_options_exist(page):
    for program, *words in commands(page):
        command = typer.main.get_command(entry.application("", PROGRAMS[program]))
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert {word for word in words if re.match(r"--?[a-z]", word)} <= known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_examples_run(tmp_path):
    random, net = np.random.default_rng(0), Net()
    x = net.op("Conv", net.input(1, 4, 2400), random.normal(size=(8, 4, 80)), strides=[80])
    x = net.op("MatMul", net.op("Flatten", net.op("Relu", x)), random.normal(size=(240, 3)))
    onnx.save(net.model(x), tmp_path / "model.onnx")
    for name, count in (("calibration", 32), ("test", 4)):
        np.savez(tmp_path / name, x=random.normal(size=(count, 4, 2400)), y=np.arange(count) % 3)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(*command):
        subprocess.run(command, cwd=tmp_path, env={**os.environ, "PATH": path}, check=True)

    pages = [ROOT / "docs" / f"{name}.md" for name in RUNNABLE]
    for page in pages:
        for command in commands(page):
            run(*command)
    run(sys.executable, "-c", "\n".join(code for page in pages for code in blocks(page, "python")))
    (tmp_path / "caller.c").write_text(blocks(pages[0], "c")[0])
    run("cc", "-Wall", "-Wextra", "-Werror", "-Ibuild/fm/src", "-c", "caller.c")
