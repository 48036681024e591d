"""Stands for `pio run`: builds a project's `main` for this computer, and notes each upload.

STAND_IN_BOARD names the file that the program is "flashed" to.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

NEEDS_ESP_IDF = {"tasks.c", "wire.c", "storage.c", "test_firmware.c"}


def main(arguments):
    project, board = Path(arguments[2]), Path(os.environ["STAND_IN_BOARD"])
    if "upload" in arguments:
        shutil.copy(project / "program", board.with_suffix(".part"))
        board.with_suffix(".part").replace(board)
        with board.with_suffix(".log").open("a") as log:
            print(project, arguments[-1], file=log)
        return 0
    listed = re.search(r"set\(folders (.*)\)", (project / "main/CMakeLists.txt").read_text())
    folders = [project / "main" / name for name in listed[1].split()]
    sources = [p for f in folders for p in f.glob("*.[cS]") if p.name not in NEEDS_ESP_IDF]
    sources.append(Path(__file__).parents[2] / "firmware/ports/host.c")
    flags = [*(f"-I{folder}" for folder in folders), "-ffp-contract=off", "-pthread"]
    return subprocess.call(["gcc", *flags, *sources, "-lm", "-o", project / "program"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
