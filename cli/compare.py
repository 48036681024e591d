"""`liteemg compare`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from liteemg.common.wording import short_name

from .tables import print_table
from .verify import BuildFolder, Count, Html, Inputs, Json

if TYPE_CHECKING:
    from liteemg.hil.compare import Comparison

app = typer.Typer()

MOST_LISTED_FLIPS = 12


@app.command()
def compare(
    build: BuildFolder,
    inputs: Inputs,
    count: Count = None,
    layers: Annotated[bool, Option(help="Find what each layer costs.")] = True,
    json: Json = None,
    html: Html = None,
    export: Annotated[Path | None, Option(help="Write the build as this QDQ ONNX file.")] = None,
) -> None:
    """Compare float with INT8 on a test set, in the device's arithmetic, at the host's speed."""
    from liteemg.hil.compare import compare
    from liteemg.hil.evaluation import open_case
    from liteemg.hil.export import export_qdq
    from liteemg.hil.page import write_page
    from liteemg.hil.report import check_destinations
    from liteemg.hil.summary import decibels

    from .training_report import progress_bar

    check_destinations([json, html, export], build, inputs)
    case = open_case(build, inputs)
    with progress_bar(quiet=not sys.stderr.isatty()) as progress:
        comparison = compare(*case, count, layers, progress)
    _print_layers(comparison)
    _print_scores(comparison)
    _print_summary(comparison)
    if json:
        comparison.write_json(json)
    if html:
        write_page(comparison, html)
    if export:
        checked = export_qdq(*case, export)
        print(
            f"Wrote {export}. In onnxruntime, on {checked.count} inputs, its SQNR against the "
            f"device's arithmetic is {decibels(checked.sqnr_db)}"
        )


def _print_layers(comparison: Comparison) -> None:
    from liteemg.hil.summary import decibels, percent

    if not (study := comparison.by_layer):
        return
    rows = [
        (
            short_name(layer.name),
            layer.kernel,
            str(layer.bits),
            decibels(layer.sqnr_db),
            percent(layer.clipped, 3) if layer.clipped else "",
            decibels(layer.alone_sqnr_db) if layer.share else "",
            percent(layer.share) if layer.share else "",
        )
        for layer in study.layers
    ]
    print_table(("layer", "kernel", ">bits", ">SQNR", ">clipped", ">alone", ">share"), rows)
    print(
        f"SQNR and clipping are each tensor's, on {study.traced_count:,} inputs. Alone is the "
        f"output's SQNR with only that layer in integers, on {study.isolated_count}.\n"
    )


def _print_scores(comparison: Comparison) -> None:
    from liteemg.hil.summary import percent, score_rows

    if found := comparison.classification:
        recalls = zip(
            found.names, found.support, found.float.recall, found.int8.recall, strict=True
        )
        rows = [
            (short_name(name), f"{n:,}", percent(a), percent(b)) for name, n, a, b in recalls if n
        ]
        print_table(("class", ">inputs", ">recall in float", ">in INT8"), rows)
        print()
    if scores := score_rows(comparison):
        print_table(("measure", ">float", ">INT8"), scores)
        print()


def _print_summary(comparison: Comparison) -> None:
    from liteemg.hil.summary import conclusion, culprit, decibels

    error, flipped = comparison.error, sorted({flip.sample for flip in comparison.flipped})
    print(f"{'error':<10}SQNR {decibels(comparison.sqnr_db)}", end=", ")
    print(f"RMS {error.rmse:.3g}, largest {error.largest:.3g}, against float")
    if comparison.top1_agreement is not None:
        print(f"{'top-1':<10}agrees with float on {comparison.top1_agreement:.2%}")
    if flipped:
        more = len(flipped) - MOST_LISTED_FLIPS
        listed = ", ".join(map(str, flipped[:MOST_LISTED_FLIPS]))
        print(f"{'flipped':<10}inputs {listed}" + (f" and {more:,} more" if more > 0 else ""))
    for note in comparison.notes:
        print(f"{'note':<10}{note}")
    print("", *filter(None, [conclusion(comparison), culprit(comparison)]), sep="\n")
