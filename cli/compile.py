"""`liteemg compile`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from liteemg.codegen.options import Options
from liteemg.codegen.scenarios import Setup, scenario_named
from liteemg.common.wording import short_name

from .tables import kilobytes, print_table

if TYPE_CHECKING:
    from liteemg.codegen.build import Build
    from liteemg.codegen.deployment import Deployment

app = typer.Typer()

Cut = Annotated[str | None, typer.Option(help="The tensor at which to split. [default: found]")]
Gate = Annotated[Path | None, typer.Option(help="An ONNX file that wakes the model.")]
GateCalibration = Annotated[
    Path | None, typer.Option(help="Its inputs. [default: the calibration.npz beside it]")
]
ConditioningFile = Annotated[
    Path | None, typer.Option(help="A TOML file about the sensor; see docs/scenarios.md.")
]


@app.command("compile")
def compile_command(
    model: Annotated[Path, typer.Argument(help="An ONNX file, float or quantised.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the build.")],
    calibration: Annotated[
        Path | None, typer.Option(help="Typical inputs: an .npz with `x`, or an .npy.")
    ] = None,
    board: Annotated[str, typer.Option(help="A profile's name, or a TOML file.")] = Options.board,
    cores: Annotated[int, typer.Option(help="1, or 2 on a qualified board.")] = Options.cores,
    sram: Annotated[
        float | None,
        typer.Option(help="KB of SRAM. [default: what pays well, up to 250; 240 in a scenario]"),
    ] = None,
    name: Annotated[str, typer.Option(help="The prefix of the C symbols.")] = Options.name,
    preload: Annotated[bool, typer.Option(help="Fetch weights ahead of use.")] = Options.preload,
    wide: Annotated[
        list[str] | None,
        typer.Option(help="Give this layer's output 16 bits. May be repeated, or a pattern."),
    ] = None,
    ranges: Annotated[
        str, typer.Option(help="robust clips rare spikes; minmax covers all that it sees.")
    ] = Options.ranges,
    hop: Annotated[
        int | None, typer.Option(help="Also take a stream, and decide after so many samples.")
    ] = None,
    weight_bits: Annotated[
        int | None, typer.Option(help="8, or 7 packed. [default: 8 if the flash has room]")
    ] = None,
    flash_reserve: Annotated[
        int, typer.Option(help="KB of flash left for the application.")
    ] = Options.flash_reserve_kb,
    psram_reserve: Annotated[
        int, typer.Option(help="KB of PSRAM left for the application.")
    ] = Options.psram_reserve_kb,
    scenario: Annotated[
        str | None, typer.Option(help="offload (A), split (B) or edge (C); adds the application.")
    ] = None,
    cut: Cut = None,
    gate: Gate = None,
    gate_calibration: GateCalibration = None,
    conditioning: ConditioningFile = None,
) -> None:
    """Compile an ONNX model to C and PIE assembly for the ESP32-S3."""
    from liteemg.codegen.compiler import compile_model

    options = Options(
        name,
        board,
        cores,
        sram,
        preload,
        tuple(wide or ()),
        ranges,
        hop,
        weight_bits,
        flash_reserve,
        psram_reserve,
    )
    if not (scenario or cut or gate or gate_calibration or conditioning):
        _print_layers(compile_model(model, output, calibration, options))
        _print_project(output)
        return
    from liteemg.codegen.deploy import deploy_model, scenario_options

    chosen = scenario_named(scenario or ("split" if cut else "edge"))
    setup = Setup(chosen, cut, gate, gate_calibration, conditioning)
    deployment = deploy_model(model, output, calibration, options, setup)
    _print_deployment(deployment, scenario_options(options))
    _print_project(output)


def _print_project(folder: Path) -> None:
    from liteemg.codegen.project import PROJECT, has_project, unmerged_files

    if has_project(folder):
        project = shlex.quote((folder / PROJECT).as_posix())
        print(f"`pio run --project-dir {project} --target upload` makes firmware of it.")
    for path in unmerged_files(folder):
        print(f"note: your edits of {path.stem} are kept; merge {path} into it, and delete that")


def _print_deployment(deployment: Deployment, options: Options) -> None:
    for build in deployment.builds:
        _print_layers(build)
        print()
    record, board = deployment.record, deployment.record.board
    print(
        f"{record.scenario} takes {kilobytes(record.memory.flash_bytes)} of "
        f"{board.flash_bytes // 1024:,} KB of flash, {kilobytes(record.memory.sram_bytes)} of "
        f"{options.sram_bytes // 1024} KB of SRAM and {kilobytes(record.memory.psram_bytes)} of "
        f"{board.psram_bytes // 1024:,} KB of PSRAM."
    )
    if deployment.tokens:
        print(f"The cut is at {record.cut!r}: {kilobytes(deployment.tokens.bytes)} KB of tokens.")
    if record.application:
        print(
            f"The application in {deployment.application_folder} decides every "
            f"{record.application.hop_seconds:g} s; liteemg_app.h says how to run it."
        )
    for note in record.notes:
        print(f"note: {note}")


def _print_layers(build: Build) -> None:
    manifest = build.manifest
    rows = [
        (
            short_name(layer.name),
            "x".join(map(str, plan.layout.shape)) + f" {plan.layout.c_type.removesuffix('_t')}",
            plan.kernel,
            f"{plan.macs:,}" if plan.macs else "",
            kilobytes(plan.constant_bytes),
            plan.constants_in if plan.constant_bytes else "",
            kilobytes(plan.sram_bytes),
        )
        for layer, plan in zip(manifest.program.layers, manifest.layers, strict=True)
    ]
    print_table(("layer", "output", "kernel", ">MACs", ">flash KB", "read from", ">RAM KB"), rows)
    memory = manifest.memory
    print(
        f"{sum(plan.macs for plan in manifest.layers):,} MACs; "
        f"flash {kilobytes(memory.flash_bytes)} KB, SRAM {kilobytes(memory.sram_bytes)} KB, "
        f"PSRAM {kilobytes(memory.psram_bytes)} KB\n"
        f"The sources are in {build.source_folder}; {manifest.name}.h says how to call them."
    )
