"""`hil enrol`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from liteemg.codegen.scenarios import LEAST_SIMILARITY

from .tables import print_table
from .verify import BuildFolder, Json

app = typer.Typer()


@app.command()
def enrol(
    build: BuildFolder,
    inputs: Annotated[
        Path | None, Option(help="An .npz of windows `x` and labels `y` to enrol.")
    ] = None,
    test: Annotated[Path | None, Option(help="An .npz of windows to classify afterwards.")] = None,
    target: Annotated[str, Option(help="sim, host, or a board's serial port or URL.")] = "sim",
    storage: Annotated[
        Path | None, Option(help="The file that keeps the flash of sim or host.")
    ] = None,
    keep: Annotated[
        bool, Option("--keep", help="Keep stored gestures that are not shown.")
    ] = False,
    min_similarity: Annotated[
        float, Option(help="Reject a window whose cosine to every prototype is less; -1 for never.")
    ] = LEAST_SIMILARITY,
    json: Json = None,
) -> None:
    """Teach a target a wearer's gestures, and check it against Python. Without --inputs, use
    what it has stored.

    Exit status: 0 passed, 1 a check failed, 2 bad input, 3 no toolchain, board or link.
    """
    from liteemg.hil.enrol import enrol
    from liteemg.hil.report import check_destinations, write_json

    from .training_report import progress_bar

    check_destinations([json, storage], build, inputs, test)
    with progress_bar(quiet=not sys.stderr.isatty()) as progress:
        result = enrol(build, inputs, test, target, storage, keep, min_similarity, progress)
    if json:
        write_json(json, result.as_dict())
    print_table(
        ["Gesture", ">Windows"], ([name, str(n)] for name, n in result.windows.items() if n)
    )
    for name, share in result.scores.items():
        print(f"{name.replace('_', ', ')}: {share:.1%}")
    for check in result.checks:
        print(check)
    for note in result.notes:
        print(f"{'note':<7}{note}")
    raise typer.Exit(0 if result.passed else 1)
