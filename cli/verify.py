"""`hil verify`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from liteemg.hil.limits import Limits

from .data import needing_train_extra

if TYPE_CHECKING:
    from liteemg.hil.report import Report

app = typer.Typer()

BuildFolder = Annotated[Path, Argument(help="The folder that `liteemg compile` wrote.")]
Inputs = Annotated[Path, Option(help="An .npz with samples `x` and maybe labels `y`, or an .npy.")]
Count = Annotated[int | None, Option(help="Use only the first N inputs.", metavar="N")]
Json = Annotated[Path | None, Option(help="Write the results to this JSON file.")]
Html = Annotated[Path | None, Option(help="Write the results as one self-contained page.")]
Wait = Annotated[float, Option(help="Wait so long for a board in use.", metavar="SECONDS")]


@app.command()
def verify(
    build: BuildFolder,
    inputs: Inputs,
    target: Annotated[str, Option(help="sim, host, or a board's serial port or URL.")] = "sim",
    count: Count = None,
    reference: Annotated[
        Path | None, Option(help="Also compare with PyTorch: a run's folder or a .pt2 file.")
    ] = None,
    max_ms: Annotated[float | None, Option(help="Fail if any run takes longer.")] = None,
    min_sqnr: Annotated[
        float, Option(help="Fail if an output is fewer dB from float.")
    ] = Limits.min_sqnr_db,
    min_agreement: Annotated[
        float | None, Option(help="Fail if top-1 agrees with float on a smaller share, 0 to 1.")
    ] = None,
    json: Json = None,
    junit: Annotated[Path | None, Option(help="Write the checks to this JUnit file.")] = None,
    html: Html = None,
    save_outputs: Annotated[
        Path | None, Option(help="Write the target's first output to this .npy file.")
    ] = None,
) -> None:
    """Run a build on a target, check each layer bit for bit, and time it.

    Exit status: 0 passed, 1 a check failed, 2 bad input, 3 no toolchain, board or link.
    """
    from liteemg.codegen.storage import is_deployment
    from liteemg.hil.report import Report, check_destinations
    from liteemg.hil.verify import verify

    from .training_report import progress_bar

    limits = Limits(max_ms, min_sqnr, min_agreement)
    check_destinations([json, junit, html, save_outputs], build, inputs, reference)
    pytorch = None
    if reference:
        with needing_train_extra():
            from liteemg.trainer.reference import load_reference
        pytorch = load_reference(reference)
    with progress_bar(quiet=not sys.stderr.isatty()) as progress:
        if is_deployment(build):
            from liteemg.hil.verify_scenario import verify_scenario

            report = verify_scenario(build, inputs, target, count, limits, pytorch, progress)
        else:
            report = verify(build, inputs, target, count, limits, pytorch, progress)
    if json:
        report.write_json(json)
    if junit:
        report.write_junit(junit)
    if save_outputs:
        report.write_outputs(save_outputs)
    if isinstance(report, Report):
        _print_layers(report)
        _print_summary(report)
    else:
        print(report)
    if html and isinstance(report, Report):
        from liteemg.hil.page import write_page

        write_page(report, html)
    raise typer.Exit(0 if report.passed else 1)


def _print_layers(report: "Report") -> None:
    from liteemg.hil.summary import short_name

    from .tables import print_table

    kinds = ("issue", "interlock", "branch", "memory") if report.timing == "simulated" else ()
    rows = [
        (
            str(index),
            short_name(layer.name),
            layer.kernel,
            f"{layer.cycles:,}",
            f"{layer.ms:.3f}",
            f"{layer.macs_per_cycle:.2f}" if layer.macs else "",
            *(f"{getattr(layer, kind) / layer.cycles:.0%}" for kind in kinds),
        )
        for index, layer in enumerate(report.layers)
        if layer.cycles
    ]
    if rows:
        print_table(
            (">#", "layer", "kernel", ">cycles", ">ms", ">MAC/cycle", *(f">{k}" for k in kinds)),
            rows,
        )
        print()


def _print_summary(report: "Report") -> None:
    from liteemg.hil.summary import facts, verdict

    for label, text in facts(report):
        print(f"{label:<10}{text}")
    print()
    for check in report.checks:
        print(f"{'ok' if check.passed else 'FAILED':<7}{check.name}: {check.detail}")
    for note in report.notes:
        if not any(note in check.detail for check in report.checks):
            print(f"{'note':<7}{note}")
    print(f"\n{verdict(report)}")
