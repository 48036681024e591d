"""Start the simulator on a program, and make sense of how it ended."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from liteemg.codegen.boards import Board
from liteemg.common.errors import InputError, LiteEmgError, TargetError

from ..xtensa.memory_map import memory_map
from .build import simulator_path
from .profile import CycleSplit, FunctionNames, read_profile
from .timing import cache_timing

DEFAULT_CYCLE_LIMIT = 10_000_000_000


class ProgramStopped(LiteEmgError):
    """The simulated program did what no correct program does."""


@dataclass(frozen=True)
class ProgramResult:
    stdout: bytes
    exit_code: int
    cycles: int
    split: CycleSplit  # of core 0
    profile: dict[str, CycleSplit] | None


def simulator_command(
    elf: Path,
    board: Board,
    *,
    cycle_limit: int = DEFAULT_CYCLE_LIMIT,
    trap_unaligned: bool = False,
    profile: Path | None = None,
) -> list[str]:
    """The command that runs `elf`, whose standard input and output are the program's.

    `cycle_limit` counts from the last input that the program read. `trap_unaligned` stops it at a
    vector access that silicon would round down. If the program ends, the file `profile` is written
    for `read_profile`; if it is stopped, `stop_error` explains the standard error.
    """
    if not 0 < cycle_limit < 2**62:
        raise InputError(f"the cycle limit is {cycle_limit}; use a number from 1 to 2^62")
    settings: dict[str, int | Path] = {**memory_map(board), **cache_timing(board)}
    settings |= {"cycle_limit": cycle_limit, "trap_unaligned": int(trap_unaligned)}
    if profile is not None:
        settings["profile"] = profile.absolute()
    options = [f"{name}={value}" for name, value in settings.items()]
    return [str(simulator_path()), str(elf.absolute()), *options]


def stop_error(elf: Path, stderr: bytes | str) -> LiteEmgError:
    """The error, naming the address and the function, for a simulator that should still run."""
    text = stderr.decode(errors="replace") if isinstance(stderr, bytes) else stderr
    if stopped := re.search(r"^stopped core=(\d) pc=(\w+): (.*)", text, re.M):
        core, address, reason = stopped.groups()
        function = FunctionNames(elf).at(int(address, 16))
        return ProgramStopped(
            f"the simulator stopped at {address} in {function}, on core {core}: {reason.strip()}"
        )
    if refused := re.search(r"^refused: (.*)", text, re.M):
        return InputError(f"cannot run {elf}: {refused[1].strip()}")
    if finished := re.search(r"^finished (-?\d+)", text, re.M):
        return ProgramStopped(f"the simulated program ended early, with exit code {finished[1]}")
    return TargetError(f"the simulator ended without a report. {text}".strip())


def run_program(
    elf: Path,
    board: Board,
    stdin: bytes | None = b"",
    *,
    cycle_limit: int = DEFAULT_CYCLE_LIMIT,
    trap_unaligned: bool = False,
    profile: bool = False,
) -> ProgramResult:
    """Run `elf` to its end, or raise `ProgramStopped`.

    With `stdin=None` the program uses this process's own input and output, and nothing is captured.
    """
    with tempfile.TemporaryDirectory() as folder:
        profile_path = Path(folder, "profile") if profile else None
        command = simulator_command(
            elf, board, cycle_limit=cycle_limit, trap_unaligned=trap_unaligned, profile=profile_path
        )
        stdout = None if stdin is None else subprocess.PIPE
        process = subprocess.run(command, input=stdin, stdout=stdout, stderr=subprocess.PIPE)
        if not process.stderr.startswith(b"finished "):
            raise stop_error(elf, process.stderr)
        exit_code, cycles, *split = map(int, process.stderr.split()[1:])
        functions = read_profile(elf, profile_path) if profile_path else None
    return ProgramResult(process.stdout or b"", exit_code, cycles, CycleSplit(*split), functions)
