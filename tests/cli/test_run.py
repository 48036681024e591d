import subprocess
import sys
from pathlib import Path

import pytest

from support.xtensa import build

ECHO = """
    __attribute__((noinline)) int last(const char *text, int size) { return text[size - 1]; }
    int main(void) {
        char text[8];
        int size = sim_read(text, sizeof text);
        sim_write(text, size);
        if (last(text, size) == '!') *(volatile int *)4 = 0;
        return last(text, size) == '?' ? 2 : 0;
    }
"""


@pytest.fixture(scope="module")
def elf(tmp_path_factory):
    return build(tmp_path_factory.mktemp("echo"), ECHO)


def hil_run(*arguments, text=""):
    command = [Path(sys.executable).with_name("hil"), "run", *arguments]
    return subprocess.run(command, input=text, capture_output=True, text=True)


def test_the_program_s_output_stays_apart_from_the_profile(elf):
    result = hil_run(elf, "--profile", text="hello")
    assert (result.returncode, result.stdout) == (0, "hello")
    header, *rows, summary = (line.split() for line in result.stderr.splitlines())
    assert header == ["function", "cycles", "issue", "interlock", "branch", "memory"]
    assert {"main", "last"} <= {row[0] for row in rows}
    assert f"{sum(int(row[1].replace(',', '')) for row in rows):,}" in summary
    assert summary[-1] == "simulated"


@pytest.mark.parametrize(
    ("text", "options", "status", "message"),
    [
        ("what?", [], 1, "exit code 2"),
        ("stop!", [], 1, "in main, on core 0: write of 4 bytes at 0x00000004"),
        ("hello", ["--cycle-limit", "5"], 1, "ran past the limit"),
        ("hello", ["--cycle-limit", "0"], 2, "the cycle limit is 0"),
        ("hello", ["--board", "n4"], 2, "no board 'n4'"),
    ],
)
def test_a_failure_is_one_line_and_a_status(elf, text, options, status, message):
    result = hil_run(elf, *options, text=text)
    assert result.returncode == status
    [line] = result.stderr.splitlines()
    assert message in line
