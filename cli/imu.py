"""`liteemg imu`: estimate EMG envelopes from IMUs."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from .adapt import Seed
from .data import Decimal, Folder, Rate, needing_train_extra
from .sharing import settings_from, with_options_of
from .tables import print_table
from .train import Overwrite

if TYPE_CHECKING:
    from liteemg.trainer.gait.cycles import Cycles

app = typer.Typer()
commands = typer.Typer(
    help="Estimate EMG envelopes from IMUs, a gait cycle at a time.", no_args_is_help=True
)
app.add_typer(commands, name="imu")

Source = Annotated[
    Path, Argument(metavar="CYCLES", help="The .npz of `imu cycles`.", show_default=False)
]
Run = Annotated[Path, Argument(help="The folder of `imu train`.", show_default=False)]
File = Annotated[Path, Option("--output", "-o", help="The .npz file to write.")]

HEADINGS = ">nRMSE", ">r", ">R²", ">Peak timing", ">Peak amplitude"


def _recipe_options(
    model: Annotated[
        str, Option(help="geglu, transformer (not gated), lstm or cnn-lstm.")
    ] = "geglu",
    width: Annotated[int, Option(help="Of every layer; a multiple of 32.")] = 128,
    epochs: Annotated[int, Option(help="The most to train for.")] = 1000,
    patience: Annotated[
        int, Option(help="Stop after so many epochs with no better validation loss.")
    ] = 50,
    batch: Annotated[int, Option(help="Cycles in a step.")] = 128,
    seed: Seed = 0,
) -> None: ...


@commands.command()
@needing_train_extra()
def cycles(
    source: Annotated[
        Path,
        Argument(help="The Camargo folder, a table, or 'walks/{subject}.csv'.", show_default=False),
    ],
    output: File,
    imu: Annotated[str, Option(help="The IMU columns.")] = "*acc*,*gyr*",
    emg: Annotated[str, Option(help="The EMG columns.")] = "*emg*",
    strike: Annotated[str, Option(help="Heel contact, gait phase or cycle number.")] = "*strike*",
    rate: Rate = None,
    decimal: Decimal = None,
    envelope: Annotated[bool, Option("--envelope", help="The EMG is an envelope already.")] = False,
) -> None:
    """Cut recordings into time-normalised gait cycles, with the envelopes of their EMG."""
    from liteemg.trainer.gait.sources import read_cycles
    from liteemg.trainer.gait.tables import Columns

    _save(*read_cycles(source, settings_from(Columns, locals())), output)


@commands.command()
@needing_train_extra()
def generate(
    output: File,
    subjects: Annotated[int, Option(min=1, help="Walkers, each with habits of their own.")] = 4,
    cycles: Annotated[int, Option(min=2, help="Of each walker.")] = 200,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Generate gait cycles to try the tools on."""
    from liteemg.trainer.gait.sources import generate_cycles

    note = "these cycles are generated, not recorded: accuracy on them proves nothing"
    _save(generate_cycles(subjects, cycles, seed), [note], output)


@commands.command()
@with_options_of(_recipe_options)
@needing_train_extra()
def train(
    source: Source,
    output: Folder,
    test: Annotated[str, Option(help="Subjects to test on; by default the last quarter.")] = "",
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Train with early stopping, score beside ridge regression, and export to ONNX."""
    from liteemg.trainer.gait import estimator, runs

    from .training_report import progress_bar

    recipe = settings_from(estimator.Recipe, options)
    with progress_bar() as progress:
        metrics = runs.train(source, output, recipe, test, overwrite, progress)
    _show(metrics, recipe.model)
    print(f"Wrote {output}.")


@commands.command()
@needing_train_extra()
def adapt(
    run: Run,
    source: Source,
    output: Folder,
    count: Annotated[int, Option(min=1, help="Cycles to adapt on. The others test.")] = 10,
    subject: Annotated[str, Option(help="Whom to adapt to, if there are several.")] = "",
    overwrite: Overwrite = False,
) -> None:
    """Adapt a trained model to one person, from a few of their cycles."""
    from liteemg.trainer.gait import runs

    _show(runs.adapt(run, source, output, count, subject, overwrite), "adapted")
    print(f"Wrote {output}.")


@commands.command()
@with_options_of(_recipe_options)
@needing_train_extra()
def study(
    source: Source,
    output: Folder,
    subjects: Annotated[str, Option(help="Hold out only these.")] = "",
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Leave each subject out, then adapt on 0.5% to 10% of their cycles. It resumes by fold."""
    from liteemg.trainer.gait import estimator, runs

    from .training_report import progress_bar

    recipe = settings_from(estimator.Recipe, options)
    with progress_bar() as progress:
        metrics = runs.study(
            source, output, recipe, subjects, overwrite=overwrite, progress=progress
        )
    _show(metrics, "unadapted")
    print(f"Every fold's scores and plots are in {output}.")


@commands.command()
@needing_train_extra()
def score(
    run: Run,
    outputs: Annotated[Path, Argument(help="From hil verify --save-outputs.", show_default=False)],
) -> None:
    """Score a target's outputs for the run's test.npz, beside the float model."""
    from liteemg.trainer.gait import runs

    _show(runs.score_outputs(run, outputs), "target")


def _save(cycles: Cycles, notes: list[str], output: Path) -> None:
    cycles.save(output)
    for note in notes:
        print(f"note: {note}")
    counts = Counter(zip(cycles.subjects.tolist(), cycles.modes.tolist(), strict=True))
    print_table(
        ["Subject", "Mode", ">Cycles"], ([*key, str(n)] for key, n in sorted(counts.items()))
    )
    print(f"Wrote {output}: {len(cycles.inputs)} IMU channels and {len(cycles.muscles)} muscles.")


def _show(metrics: dict[str, Any], detailed: str) -> None:
    """Every method, and then one of them by muscle and by mode."""
    for note in metrics["notes"]:
        print(f"note: {note}")
    scores = metrics["scores"]
    cells = {name: [f"{v:.3f}" for v in each["all"].values()] for name, each in scores.items()}
    for name, each in metrics.get("deviations", {}).items():
        cells[name] = [
            f"{m} ± {d:.3f}" for m, d in zip(cells[name], each["all"].values(), strict=True)
        ]
    print_table(["Method", *HEADINGS], ([name, *row] for name, row in cells.items()))
    for group in "muscles", "modes":
        print()
        rows = scores[detailed][group].items()
        print_table(
            [f"{group.title()}, {detailed}", *HEADINGS],
            ([name, *(f"{v:.3f}" for v in row.values())] for name, row in rows),
        )
