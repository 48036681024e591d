import subprocess
import sys
from pathlib import Path

from liteemg.codegen import limits
from liteemg.codegen.operators import markdown_table

PAGE = (Path(__file__).parents[2] / "docs" / "operators.md").read_text(encoding="utf-8")


def test_the_manual_lists_what_compiles():
    assert f"\n\n{markdown_table()}\n\n" in PAGE, "paste in `liteemg ops --markdown`"


def test_the_manual_states_every_limit():
    for name, limit in vars(limits).items():
        if name.startswith("MOST_"):
            assert f"| {limit:,} |" in PAGE, name


def test_the_command_lists_kernels_and_rewrites_but_no_fusion_parts():
    command = [sys.executable, "-c", "from liteemg.cli.liteemg import main; main()", "ops"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    listed = {line.split()[0] for line in lines if not line.startswith(" ")}
    assert {"Conv", "LSTM", "QLinearConv", "Tanh"} <= listed
    assert "Equal" not in listed
