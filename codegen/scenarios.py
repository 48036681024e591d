"""What a user can choose about where a model runs."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from liteemg.common.errors import InputError

LEAST_SIMILARITY = 0.5  # to a wearer's nearest prototype, under which a window is rejected


class Mode(IntEnum):
    """liteemg_mode in firmware/app/liteemg_app.h. The first three are the paper's A, B and C."""

    OFFLOAD = 0
    SPLIT = 1
    EDGE = 2
    RECORD = 3

    def __str__(self) -> str:
        return self.name.lower()


SCENARIOS = (Mode.OFFLOAD, Mode.SPLIT, Mode.EDGE)


def scenario_named(name: str) -> Mode:
    for letter, scenario in zip("abc", SCENARIOS, strict=True):
        if name.lower() in (letter, str(scenario)):
            return scenario
    raise InputError(f"a scenario is offload (A), split (B) or edge (C), not {name!r}")


@dataclass(frozen=True)
class Setup:
    scenario: Mode = Mode.EDGE
    cut: str | None = None  # a tensor's name; by default, the end of the tokenizer
    gate: Path | None = None  # an ONNX file
    gate_calibration: Path | None = None
    conditioning: Path | None = None  # a TOML file

    def __post_init__(self) -> None:
        if self.cut and self.scenario is Mode.OFFLOAD:
            raise InputError("offload has no cut; leave out --cut, or use --scenario split")
        if self.gate_calibration and not self.gate:
            raise InputError("--gate-calibration needs a --gate")
