"""One self-contained HTML page, for a comparison or for a verification."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from liteemg.common.wording import printable, short_name

from . import charts, summary
from .compare import Comparison, compare_evaluated
from .evaluation import Progress, no_progress
from .report import Report, write_text


def write_page(
    result: Comparison | Report, path: Path | str, progress: Progress = no_progress
) -> None:
    """For a report of `verify`, this also studies each layer's error, as `compare` does."""
    report = None
    if isinstance(result, Report):
        report = result
        result = compare_evaluated(report.build, report.samples, report.evaluation, True, progress)
    environment = Environment(
        loader=PackageLoader("liteemg.templates", "report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        decibels=summary.decibels,
        percent=summary.percent,
        printable=printable,
        short=short_name,
        size=summary.size,
        thousands="{:,.0f}".format,
    )
    page = environment.get_template("page.html.j2").render(
        comparison=result,
        report=report,
        manifest=result.build.manifest,
        charts=charts,
        summary=summary,
    )
    write_text(path, page)
