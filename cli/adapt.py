"""`liteemg adapt`, `personal train` and `personal study`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from .data import Channels, Label, Layout, Rate, choices, needing_train_extra
from .tables import print_table
from .train import Corpus, DatasetName, Output, Overwrite

if TYPE_CHECKING:
    from liteemg.common.documents import Model

app = typer.Typer()
personal = typer.Typer(
    help="Train and study an encoder for any arm and band.", no_args_is_help=True
)
app.add_typer(personal, name="personal")

Size = Annotated[str, Option(help="small, or paper (3.3 M parameters).")]
Window = Annotated[float, Option(help="The window's length in seconds.")]
Steps = Annotated[int, Option(help="Gradient steps.")]
Turn = Annotated[
    float, Option(help="Mirror the band in training, and turn it so many degrees; or 0.")
]
Seed = Annotated[int, Option(help="Decides the first weights and the batches.")]

STUDY_HEADINGS = [
    *("Method", ">Repetitions", ">Subjects", ">Macro-F1", ">Deviation", ">Accuracy"),
    *(">Wins", ">Losses", ">p", ">Steps", ">Changed"),
]


@app.command()
def adapt(
    run: Annotated[Path, Argument(help="The run to start from.", show_default=False)],
    recordings: Annotated[
        Path, Argument(help="A corpus, a file, or a pattern: 'me/{label}.csv'.", show_default=False)
    ],
    output: Annotated[Path, Option("--output", "-o", help="The folder of the adapted run.")],
    strategy: Annotated[str, Option(help="prototype, probe, scaled or full.")] = "prototype",
    dataset: DatasetName = None,
    subject: Annotated[str | None, Option(help="Whom to adapt to, if there are several.")] = None,
    train: Annotated[
        str | None, Option(help="Repetitions to calibrate on; all by default.")
    ] = None,
    test: Annotated[str | None, Option(help="Repetitions to hold out and score.")] = None,
    steps: Steps = 60,
    seed: Seed = 0,
    layout: Layout = None,
    rate: Rate = None,
    channels: Channels = None,
    label: Label = None,
    overwrite: Overwrite = False,
) -> None:
    """Adapt a trained model to one person, from a few repetitions of each gesture."""
    with needing_train_extra():
        from liteemg.trainer.personal import adaptation

    settings = settings_from(adaptation.Calibration, locals())
    reading = choices(layout, rate, channels, label)
    metrics = adaptation.adapt(run, recordings, output, settings, reading, overwrite)
    print(f"{strategy}: {metrics['steps']} steps, {metrics['changed']:.1%} of the weights changed")
    _show_run(metrics, output)


@personal.command("train")
def train_encoder(
    corpus: Corpus,
    output: Output,
    size: Size = "small",
    window: Window = 0.5,
    steps: Steps = 1000,
    turn: Turn = 180,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train one montage-agnostic encoder on every data set of a corpus, and export each montage."""
    with needing_train_extra():
        from liteemg.trainer.personal.base import Recipe, train_base

    from .training_report import progress_bar

    recipe = settings_from(Recipe, locals())
    with progress_bar() as progress:
        results = train_base(corpus, output, recipe, overwrite, progress)
    for folder, metrics in results.items():
        _show_run(metrics, folder)


@personal.command()
def study(
    corpus: Corpus,
    output: Output,
    dataset: DatasetName = None,
    subjects: Annotated[str, Option(help="Hold out only these, such as 1-3.")] = "",
    budget: Annotated[
        list[int] | None, Option(min=1, help="Repetitions; repeat it. By default 1, 2, 3 and 5.")
    ] = None,
    size: Size = "small",
    window: Window = 0.5,
    steps: Steps = 1000,
    turn: Turn = 180,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Leave each subject out in turn, and score every strategy beside per-user LDA."""
    with needing_train_extra():
        from liteemg.trainer.personal.base import Recipe
        from liteemg.trainer.personal.study import BUDGETS, CURVES, study

    from .training_report import progress_bar

    recipe = settings_from(Recipe, locals())
    with progress_bar() as progress:
        metrics = study(
            corpus, output, recipe, dataset, subjects, budget or BUDGETS, overwrite, progress
        )
    print_table(STUDY_HEADINGS, map(_study_row, metrics["summary"]))
    print("Wins, losses and p (Wilcoxon) are against LDA with log amplitudes, subject by subject.")
    print(
        f"Each subject's scores are in {output / 'metrics.json'}, and curves in {output / CURVES}."
    )


def _study_row(row: dict[str, Any]) -> list[str]:
    formats = dict.fromkeys(("macro_f1", "deviation", "accuracy", "changed"), ".1%") | {
        "p": ".3f",
        "wins": "g",
        "losses": "g",
    }
    return ["" if v is None else format(v, formats.get(key, "")) for key, v in row.items()]


def settings_from(kind: "type[Model]", arguments: dict[str, Any]) -> "Model":
    """Check a command's arguments as the settings of the same names."""
    from liteemg.common.documents import validated

    return validated(kind, {name: arguments[name] for name in kind.model_fields}, "Options")


def _show_run(metrics: dict[str, Any], folder: Path) -> None:
    for note in metrics["notes"]:
        print(f"note: {note}")
    if scores := metrics["scores"]:
        print_table(
            ["Adaptation", ">Test trials", ">Accuracy", ">Macro-F1"],
            (
                [name, str(score["trials"]), f"{score['accuracy']:.1%}", f"{score['macro_f1']:.1%}"]
                for name, score in scores.items()
            ),
        )
    channels, samples = metrics["window"]
    print(
        f"Wrote {folder}: {metrics['parameters']:,} parameters, windows of {channels} x {samples}."
    )
