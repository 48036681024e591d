"""A cycle-counting simulator of the ESP32-S3; docs/simulator.md describes and checks it."""

from .profile import CycleSplit, read_profile
from .run import (
    DEFAULT_CYCLE_LIMIT,
    ProgramResult,
    ProgramStopped,
    run_program,
    simulator_command,
    stop_error,
)

__all__ = [
    "DEFAULT_CYCLE_LIMIT",
    "CycleSplit",
    "ProgramResult",
    "ProgramStopped",
    "read_profile",
    "run_program",
    "simulator_command",
    "stop_error",
]
