"""`liteemg data inspect`, `fetch` and `generate`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from liteemg.common.errors import InputError

from .sharing import settings_from, with_options_of

if TYPE_CHECKING:
    from liteemg.trainer.readers import Choices

app = typer.Typer()
data = typer.Typer(help="Look at, download or generate recordings.", no_args_is_help=True)
app.add_typer(data, name="data")

Folder = Annotated[Path, Option("--output", "-o", help="The folder to write into.")]
Rate = Annotated[float | None, Option(help="The sampling rate in Hz, if the file has none.")]
Decimal = Annotated[str | None, Option(help="point or comma, if 1,234 could be read two ways.")]


def reading_options(
    layout: Annotated[
        str | None, Option(help="The kind of file, such as ninapro-db2 or table.")
    ] = None,
    rate: Rate = None,
    channels: Annotated[str | None, Option(help="The EMG columns, such as 1-8 or 'emg*'.")] = None,
    label: Annotated[str | None, Option(help="The column of labels.")] = None,
    repetition: Annotated[str | None, Option(help="The column of repetitions.")] = None,
    decimal: Decimal = None,
) -> None: ...


@contextmanager
def needing_train_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"This needs {error.name}. Run: pip install 'liteemg[train]'") from None


def choices(options: dict[str, Any]) -> Choices:
    """Check the `reading_options` that were given."""
    from liteemg.trainer.readers import Choices

    return settings_from(Choices, {k: v for k, v in options.items() if v not in (None, "")})


@data.command()
@with_options_of(reading_options)
@needing_train_extra()
def inspect(
    path: Annotated[
        Path, Argument(help="A file, a quoted pattern, or a corpus.", show_default=False)
    ],
    plot: Annotated[Path | None, Option(help="Also draw it in this PNG, SVG or PDF.")] = None,
    **options: Any,
) -> None:
    """Show channels, rate, duration, labels, dead or clipped channels, and the signal's shape."""
    from liteemg.trainer.inspection import inspect

    from .training_report import show_summary

    for summary in inspect(path, choices(options), plot):
        show_summary(summary)


@data.command()
@needing_train_extra()
def fetch(
    name: Annotated[str, Argument(help="myo-readings", show_default=False)],
    output: Annotated[Path | None, Option("--output", "-o", help="By default ./NAME.")] = None,
) -> None:
    """Download a public data set at a pinned commit, check it, and describe it as a corpus."""
    from liteemg.trainer.fetch import fetch

    from .training_report import progress_bar

    with progress_bar() as progress:
        corpus, notes = fetch(name, output or Path(name), progress)
    print(*notes, f"Train on it with: liteemg train {corpus} -o RUN", sep="\n")


@data.command()
def generate(
    output: Folder,
    subjects: Annotated[int, Option(min=1, help="Arms, each with its own gains and fit.")] = 4,
    repetitions: Annotated[int, Option(min=2, help="Of each of five gestures.")] = 4,
    channels: Annotated[int, Option(min=1, help="Electrodes around the arm.")] = 10,
    rate: Annotated[float, Option(min=100, help="In Hz.")] = 1000.0,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Generate plausible EMG, with its corpus file, to try the tools on."""
    from liteemg.trainer.generate import generate_corpus

    corpus = generate_corpus(output, subjects, repetitions, channels, rate, seed)
    print(f"Wrote {corpus}. This EMG is generated, not recorded: accuracy on it proves nothing.")
