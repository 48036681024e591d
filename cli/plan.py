"""`liteemg plan`."""

import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from liteemg.codegen.options import Options
from liteemg.codegen.scenarios import Setup
from liteemg.hil.assumptions import Assumptions

from .compile import ConditioningFile, Cut, Gate, GateCalibration

if TYPE_CHECKING:
    from liteemg.hil.plan import Plan

app = typer.Typer()

_LINES = {
    "device_ms": "device, ms",
    "link_ms": "link, ms",
    "host_ms": "host, ms",
    "latency_ms": "last sample to decision, ms",
    "wake_latency_ms": "the same, first after a wake, ms",
    "onset_delay_ms": "gesture's onset to decision, ms",
    "decision_period_ms": "between decisions, ms",
    "keeps_up": "keeps up with the hop",
    "payload_bytes": "payload, KB",
    "wake_payload_bytes": "payload, first after a wake, KB",
    "flash_bytes": "flash, KB",
    "sram_bytes": "SRAM, KB",
    "psram_bytes": "PSRAM, KB",
    "decision_mj": "energy for a decision, mJ",
    "mean_mw": "mean power, mW",
    "battery_hours": "battery life, hours",
}


@app.command()
def plan(
    model: Annotated[Path, Argument(help="An ONNX classifier of channels by samples.")],
    calibration: Annotated[
        Path | None, Option(help="Typical inputs. [default: the calibration.npz beside it]")
    ] = None,
    gate: Gate = None,
    gate_calibration: GateCalibration = None,
    conditioning: ConditioningFile = None,
    cut: Cut = None,
    board: Annotated[str, Option(help="A profile's name, or a TOML file.")] = Options.board,
    cores: Annotated[int, Option(help="1 or 2.")] = Options.cores,
    sram: Annotated[float | None, Option(help="KB of internal SRAM to spend.")] = None,
    hop: Annotated[int | None, Option(help="Stream, and decide after so many samples.")] = None,
    duty: Annotated[float, Option(help="The share of time awake, 0 to 1.")] = Assumptions.duty,
    battery: Annotated[float, Option(help="In mAh.")] = Assumptions.battery_mah,
    link: Annotated[float, Option(help="In kB/s.")] = Assumptions.link_bytes_per_second / 1000,
    window_seconds: Annotated[
        float, Option(help="For a model with no conditioning.")
    ] = Assumptions.window_seconds,
    json: Annotated[Path | None, Option(help="Write the plan to this JSON file.")] = None,
) -> None:
    """Compare offload, split and edge in time, memory and energy, and recommend one."""
    from liteemg.hil.plan import plan
    from liteemg.hil.report import check_destinations, write_json

    from .training_report import progress_bar

    options = Options(board=board, cores=cores, sram_kb=sram, hop=hop)
    setup = Setup(cut=cut, gate=gate, gate_calibration=gate_calibration, conditioning=conditioning)
    assumed = Assumptions(duty, battery, 1000 * link, window_seconds)
    check_destinations([json], model, model, calibration, gate, gate_calibration, conditioning)
    with progress_bar(quiet=not sys.stderr.isatty()) as progress:
        result = plan(model, calibration, options, setup, assumed, progress)
    _print_plan(result)
    if json:
        write_json(json, result.as_dict())


def _print_plan(result: Plan) -> None:
    from .tables import kilobytes, print_table

    def cell(key: str, value: float) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return kilobytes(int(value)) if key.endswith("bytes") else f"{value:,.1f}"

    print_table(
        ("", *(f">{'ABC'[mode]}: {mode}" for mode in result.rows)),
        (
            (label, *(cell(key, getattr(row, key)) for row in result.rows.values()))
            for key, label in _LINES.items()
        ),
    )
    print()
    refusals = [f"{mode} is refused: {why}" for mode, why in result.refusals.items()]
    for text in (*refusals, *result.assumptions):
        print(textwrap.fill(text, 100, initial_indent="- ", subsequent_indent="  "))
    print("\nRecommended: {}; {}.".format(*result.recommendation()))
