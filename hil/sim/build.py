"""Build the simulator's core with the host's C compiler, on first use."""

import sys
from functools import cache
from pathlib import Path

from liteemg.common.errors import InputError, TargetError

from ..xtensa.build_cache import built_once
from ..xtensa.toolchain import RUNTIME, host_compiler, run_tool
from .generate import generated_sources

CORE = Path(__file__).with_name("core")
_FLAGS = ("-std=gnu11", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing")


@cache
def simulator_path() -> Path:
    """The simulator's executable, in the user's cache."""
    compiler = host_compiler()
    sources = generated_sources()
    for path in [*sorted(CORE.glob("*.[ch]")), RUNTIME / "requests.h"]:
        sources[path.name] = path.read_text(encoding="utf-8")
    # The flag gives the lanes the host's widest vectors. What it turns on is part of the cache's
    # key, since machines may share a home folder.
    try:
        native = run_tool([compiler, "-march=native", "-dM", "-E", "-x", "c", "-"], "probe")
    except InputError:
        native = ""
    flags = [*_FLAGS, "-march=native"] if native else list(_FLAGS)

    def build(executable: Path) -> None:
        for name, text in sources.items():
            executable.with_name(name).write_text(text, encoding="utf-8")
        units = [name for name in sources if name.endswith(".c")]
        command = [compiler, *flags, *units, "-lm", "-o", executable.name]
        try:
            run_tool(command, "build the simulator", folder=executable.parent)
        except InputError as error:
            raise TargetError(f"{compiler} {error}") from None

    ingredients = [text.encode() for text in (native, *flags, *sources.values())]
    return built_once(
        "simulator.exe" if sys.platform == "win32" else "simulator", ingredients, build
    )
