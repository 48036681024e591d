"""The manual's examples run, its commands are all listed and understood, and its links lead on."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import onnx
import pytest
import typer.main

from liteemg.cli import entry, hil, liteemg
from liteemg.trainer.generate import CLASSES, generate_corpus, generate_emg
from support.models import Net

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
PROGRAMS = {"liteemg": liteemg, "hil": hil}

# Each page starts in a folder of a reader's own files, but these go on where another one ends.
CONTINUES = {
    "verify": "compiling",
    "compare": "compiling",
    "scenarios": "training",
    "enrolment": "personalisation",
}
NOT_RUN = {
    "needs a board": r"/dev/tty|--ble\b|ble://|^pio ",
    "needs the network": r"^pip install|data fetch",
    "needs a corpus that is not ours to ship": r" (3dc|myo|myo-sessions|all)\.toml",
    "runs this suite, or takes minutes": r"^make ",
}
# Added to each command that has such an option.
SMALL = {"--steps": "2", "--epochs": "1", "--budget": "1", "--cycles": "20", "--seconds": "4"}
SMALL_IN_PYTHON = r"\b(Settings|Recipe)\((steps=\d+)?", rf"\1(steps={SMALL['--steps']}"


def blocks(page, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S)


def lines(code):
    """Those of a shell, or of a CI job, whose folded lines start with an option."""
    return list(filter(None, re.sub(r"\\\n|\n +(?=--)", " ", code).splitlines()))


def commands(words=(), group=None):
    """Every command, by the words that name it."""
    if group is None:
        for name, module in PROGRAMS.items():
            app = entry.application("", module.COMMAND_MODULES)
            yield from commands((name,), typer.main.get_command(app))
    elif hasattr(group, "commands"):
        for name, command in group.commands.items():
            yield from commands((*words, name), command)
    else:
        yield " ".join(words), group


OPTIONS = {
    name: {option for each in command.params for option in (*each.opts, *each.secondary_opts)}
    for name, command in commands()
}


def our_command(line):
    """The options that a line's command has, and the words after it; or nothing, for another's."""
    if not (found := re.search(rf"(?:^|[ /])((?:{'|'.join(PROGRAMS)}) [a-z].*)", line)):
        return set(), []
    (name,) = (name for name in OPTIONS if f"{found[1]} ".startswith(f"{name} "))
    return OPTIONS[name], shlex.split(found[1].removeprefix(name), comments=True)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def readers_files(tmp_path, monkeypatch, cache):
    """Work among the files that the manual takes a reader to have."""
    (folder := tmp_path / "Zoë's work").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PET_STANDALONE", "1")  # torchrun takes a free port

    random, net = np.random.default_rng(0), Net()
    x = net.op("Conv", net.input(1, 4, 2400), random.normal(size=(8, 4, 80)), strides=[80])
    x = net.op("MatMul", net.op("Flatten", net.op("Relu", x)), random.normal(size=(240, 3)))
    onnx.save(net.model(x), "model.onnx")
    for name, count in (("calibration", 32), ("test", 4)):
        np.savez(name, x=random.normal(size=(count, 4, 2400)), y=np.arange(count) % 3)
    Path("hello.c").write_text(blocks("simulator", "c")[0][1])

    corpus = generate_corpus(Path(), subjects=2, rate=200)
    corpus.write_text(corpus.read_text().replace("datasets.generated", "datasets.db2"))
    emg, labels = generate_emg(seed=9, trial_seconds=1)
    np.savez("arm", emg=emg, label=labels, rate=1000)
    table = np.column_stack([emg, np.take(CLASSES, labels)])
    header = ",".join([*(f"emg {channel}" for channel in range(1, 11)), "label"])
    Path("me").mkdir()
    for name in ("arm.csv", "me.csv"):
        np.savetxt(name, table, "%s", ",", header=header, comments="")
    for label, name in enumerate(CLASSES):
        np.savetxt(f"me/{name}.csv", emg[labels == label], "%d", ",")


def run_line(line, monkeypatch):
    words, (options, _) = shlex.split(line, comments=True), our_command(line)
    words += [word for pair in SMALL.items() if pair[0] in options for word in pair]
    print("$", shlex.join(words))
    if words[0] not in PROGRAMS:
        subprocess.run(words, check=True)
        return
    monkeypatch.setattr(sys, "argv", words)  # in this process, which has imported PyTorch once
    with pytest.raises(SystemExit) as ended:
        PROGRAMS[words[0]].main()
    assert ended.value.code == 0, line


@pytest.mark.parametrize(
    "first", [page for page in PAGES if page not in CONTINUES and blocks(page, "sh|python")]
)
def test_the_examples_run(first, readers_files, monkeypatch):
    for page in [first, *(page for page in CONTINUES if CONTINUES[page] == first)]:
        names = {}
        for language, code in blocks(page, "sh|python"):
            if language == "python":
                exec(compile(re.sub(*SMALL_IN_PYTHON, code), f"a block of {page}", "exec"), names)
            for line in lines(code) if language == "sh" else ():
                if not any(re.search(pattern, line) for pattern in NOT_RUN.values()):
                    run_line(line, monkeypatch)
    if first == "compiling":
        Path("caller.c").write_text(blocks(first, "c")[0][1])
        run_line("cc -Wall -Wextra -Werror -Ibuild/fm/src -c caller.c", monkeypatch)


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_their_options_exist(page):
    for line in (line for _, code in blocks(page, "sh|yaml") for line in lines(code)):
        options, words = our_command(line)
        assert {word for word in words if re.match(r"--?[a-z]", word)} <= options, line


def test_one_page_lists_every_command_with_a_documented_function():
    text = PAGES["commands"].read_text("utf-8")
    rows = dict(re.findall(r"^\| \[`(.*?)`\]\(.*\) \|.*\| `([\w.]+)`", text, re.M))
    assert rows.keys() == OPTIONS.keys()
    for name in re.findall(r"`((?:codegen|common|hil|trainer)\.[\w.]+)`", text):
        assert resolve_name(f"liteemg.{name}").__doc__, name


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
