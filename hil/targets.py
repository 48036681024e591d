"""The three kinds of target, each as a way to open a pyserial port."""

import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import serial

from liteemg.codegen.boards import Board
from liteemg.codegen.build import Build, Manifest
from liteemg.common.errors import InputError, LiteEmgError
from liteemg.common.parallel import core_count

from .boards import Access, holding, open_port
from .flash import Firmware
from .harness import build_for_host, build_for_simulator
from .process_port import ProcessPort
from .sim import ProgramStopped, simulator_command, stop_error

_BOARD_ANSWER_SECONDS = 5.0
# A process is slow to answer only on a crowded machine, and says so at once if it dies.
_PROCESS_ANSWER_SECONDS = 60.0
_SLOWEST_HOST_HERTZ = 2e7
_SLOWEST_SIMULATOR_HERTZ = 2e6
_MOST_CRASH_LINES = 12


@dataclass(frozen=True)
class Target:
    open: Callable[[], serial.SerialBase]
    copies: int  # how many can be open at once
    answer_seconds: float  # how long a request may take
    run_seconds: float  # and how much longer, if it runs the model


def work(manifest: Manifest) -> int:
    """A rough count of the operations in one run."""
    elements = sum(plan.layout.shape.size for plan in manifest.layers)
    macs = sum(plan.macs for plan in manifest.layers)
    return macs + 100 * elements + 8 * manifest.memory.flash_bytes


@contextmanager
def prepare_target(
    build: Build, name: str, strict: bool = False, access: Access | None = None
) -> Iterator[Target]:
    """Build what `sim` or `host` needs. Any other name is a board, which is held meanwhile.

    `strict` runs the host under ASan and UBSan, and has the simulator trap unaligned vectors.
    """
    board, operations = build.manifest.board, work(build.manifest)
    if name not in ("sim", "host"):
        firmware = Firmware.of_model(build)
        with board_target(name, firmware, operations, access) as target:
            yield target
        return
    with tempfile.TemporaryDirectory(prefix="liteemg-") as folder:
        if name == "host":
            program = build_for_host(build, Path(folder), strict)
        else:
            program = build_for_simulator(build, Path(folder))
        yield process_target(name, program, board, operations, strict)


@contextmanager
def board_target(
    name: str, firmware: Firmware, operations: int, access: Access | None
) -> Iterator[Target]:
    if name.lower().startswith("ble://"):
        raise InputError("BLE carries no test commands; reach the board by its cable")
    access, run_seconds = (
        access or Access(),
        _most_cycles(operations) / (firmware.board.cpu_mhz * 1e6),
    )
    with holding(name, access.wait_seconds):
        if access.flash:
            firmware.flash(name)
        yield Target(lambda: open_port(name), 1, _BOARD_ANSWER_SECONDS, run_seconds)


def process_target(name: str, program: Path, board: Board, operations: int, strict: bool) -> Target:
    """`program` is an executable for `host`, and an ELF file for `sim`."""
    most_cycles = _most_cycles(operations)
    if name == "host":
        command, explain, hertz = [str(program)], _host_crash, _SLOWEST_HOST_HERTZ
    else:
        command = simulator_command(program, board, cycle_limit=most_cycles, trap_unaligned=strict)
        explain, hertz = (
            lambda status, errors: stop_error(program, errors),
            _SLOWEST_SIMULATOR_HERTZ,
        )
    return Target(
        lambda: ProcessPort(name, command, explain),
        core_count(),
        _PROCESS_ANSWER_SECONDS,
        most_cycles / hertz,
    )


def _most_cycles(operations: int) -> int:
    return 1_000_000_000 + 20 * operations  # only a hang takes this many


def _host_crash(status: int, errors: str) -> LiteEmgError:
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    lines = errors.strip().splitlines()[:_MOST_CRASH_LINES]
    return ProgramStopped("\n".join([f"the program on the host ended: {cause}", *lines]))
