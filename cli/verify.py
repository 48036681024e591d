"""`hil verify`."""

import sys
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from liteemg.common.errors import TargetError
from liteemg.common.wording import short_name
from liteemg.hil.limits import Limits

from .data import needing_train_extra
from .tables import print_table

if TYPE_CHECKING:
    from liteemg.hil.report import Report
    from liteemg.hil.verify_scenario import BareReport

app = typer.Typer()

BuildFolder = Annotated[Path, Argument(help="The folder that `liteemg compile` wrote.")]
Inputs = Annotated[Path, Option(help="An .npz with samples `x` and maybe labels `y`, or an .npy.")]
Count = Annotated[int | None, Option(help="Use only the first N inputs.", metavar="N")]
Json = Annotated[Path | None, Option(help="Write the results to this JSON file.")]
Html = Annotated[Path | None, Option(help="Write the results as one self-contained page.")]
Kilobytes = Annotated[float | None, Option(help="Fail if the model takes more.", metavar="KB")]
Flash = Annotated[bool, Option(help="Put the test firmware on a board first.")]
Wait = Annotated[float, Option(help="Wait so long for a board in use.", metavar="SECONDS")]


@app.command()
def verify(
    build: BuildFolder,
    inputs: Inputs,
    target: Annotated[
        list[str] | None,
        Option(help="sim, host, or a board's port, serial number or URL. May be repeated."),
    ] = None,
    flash: Flash = True,
    wait: Wait = 0,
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
    min_accuracy: Annotated[float | None, Option(help="Fail below this share, 0 to 1.")] = None,
    min_class_accuracy: Annotated[float | None, Option(help="Likewise, for each class.")] = None,
    max_flash: Kilobytes = None,
    max_sram: Kilobytes = None,
    max_psram: Kilobytes = None,
    baseline: Annotated[
        Path | None, Option(help="Fail if worse than this file, from an earlier --json.")
    ] = None,
    max_growth: Annotated[
        float, Option(help="The share by which time and memory may exceed the baseline.")
    ] = Limits.max_growth,
    require_measured: Annotated[
        bool, Option("--require-measured", help="Fail unless the timing is a board's.")
    ] = False,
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
    from liteemg.hil.boards import Access
    from liteemg.hil.fleet import on_each, result_file
    from liteemg.hil.report import check_destinations
    from liteemg.hil.verify import verify

    from .training_report import progress_bar

    memory, accuracy = (max_flash, max_sram, max_psram), (min_accuracy, min_class_accuracy)
    limits = Limits(
        max_ms, min_sqnr, min_agreement, *memory, *accuracy, baseline, max_growth, require_measured
    )
    access, targets = Access(flash, wait), target or ["sim"]
    results = {
        name: [result_file(path, name, targets) for path in (json, junit, save_outputs, html)]
        for name in targets
    }
    check_destinations(chain(*results.values()), build, inputs, reference, baseline)
    pytorch = None
    if reference:
        with needing_train_extra():
            from liteemg.trainer.reference import load_reference
        pytorch = load_reference(reference)

    def verify_on(name: str) -> Report | BareReport:
        if not is_deployment(build):
            return verify(build, inputs, name, count, limits, pytorch, progress, access)
        from liteemg.hil.verify_scenario import Choices, verify_scenario

        choices = Choices(count=count, reference=pytorch, progress=progress, access=access)
        return verify_scenario(build, inputs, name, limits=limits, **choices)

    if flash and set(targets) - {"sim", "host"} and sys.stderr.isatty():
        print("Building and flashing; the first time takes some minutes.", file=sys.stderr)
    with progress_bar(quiet=len(targets) > 1 or not sys.stderr.isatty()) as progress:
        outcomes = on_each(targets, verify_on)
    raise typer.Exit(max(_present(name, outcomes[name], *results[name]) for name in targets))


def _present(target: str, outcome: Report | BareReport | TargetError, *files: Path | None) -> int:
    """Write and print what one target gave, and return its exit status."""
    from liteemg.hil.report import Report, write_failure

    json, junit, outputs, html = files
    if isinstance(outcome, TargetError):
        write_failure(json, junit, target, outcome)
        print(f"error: {outcome}", file=sys.stderr)
        return outcome.exit_status
    if json:
        outcome.write_json(json)
    if junit:
        outcome.write_junit(junit)
    if outputs:
        outcome.write_outputs(outputs)
    if isinstance(outcome, Report):
        _print_layers(outcome)
        _print_summary(outcome)
    else:
        print(outcome)
        if html:
            print(f"note: with no layers to show, {html} is not written", file=sys.stderr)
    if html and isinstance(outcome, Report):
        from liteemg.hil.page import write_page

        write_page(outcome, html)
    return 0 if outcome.passed else 1


def _print_layers(report: Report) -> None:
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


def _print_summary(report: Report) -> None:
    from liteemg.hil.summary import facts, verdict

    for label, text in facts(report):
        print(f"{label:<10}{text}")
    print()
    for check in report.checks:
        print(check)
    for note in report.notes:
        if not any(note in check.detail for check in report.checks):
            print(f"{'note':<7}{note}")
    print(f"\n{verdict(report)}")
