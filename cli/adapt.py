"""`liteemg adapt`, `personal train` and `personal study`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from .data import choices, needing_train_extra, reading_options
from .sharing import settings_from, with_options_of
from .tables import print_table
from .train import Corpus, DatasetName, Output, Overwrite

app = typer.Typer()
personal = typer.Typer(
    help="Train and study an encoder for any arm and band.", no_args_is_help=True
)
app.add_typer(personal, name="personal")

Steps = Annotated[int, Option(help="Gradient steps.")]
Seed = Annotated[int, Option(help="Decides the first weights and the batches.")]

STUDY_HEADINGS = [
    *("Method", ">Repetitions", ">Subjects", ">Macro-F1", ">Deviation", ">Accuracy"),
    *(">Wins", ">Losses", ">p", ">Steps", ">Changed"),
]


def _recipe_options(
    size: Annotated[str, Option(help="small, or paper (3.3 M parameters).")] = "small",
    window: Annotated[float, Option(help="The window's length in seconds.")] = 0.5,
    steps: Steps = 1000,
    turn: Annotated[
        float, Option(help="Mirror the band in training, and turn it so many degrees; or 0.")
    ] = 180,
    seed: Seed = 0,
) -> None: ...


@app.command()
@with_options_of(reading_options)
@needing_train_extra()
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
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Adapt a trained model to one person, from a few repetitions of each gesture."""
    from liteemg.trainer.personal import adaptation

    settings = settings_from(adaptation.Calibration, locals())
    metrics = adaptation.adapt(run, recordings, output, settings, choices(options), overwrite)
    print(f"{strategy}: {metrics['steps']} steps, {metrics['changed']:.1%} of the weights changed")
    _show_run(metrics, strategy, output)


@personal.command("train")
@with_options_of(_recipe_options)
@needing_train_extra()
def train_encoder(
    corpus: Corpus,
    output: Output,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Train one montage-agnostic encoder on every data set of a corpus, and export each montage."""
    from liteemg.trainer.personal.base import Recipe, train_base

    from .training_report import progress_bar

    recipe = settings_from(Recipe, options)
    with progress_bar() as progress:
        results = train_base(corpus, output, recipe, overwrite, progress)
    for folder, metrics in results.items():
        _show_run(metrics, "none", folder)


@personal.command()
@with_options_of(_recipe_options)
@needing_train_extra()
def study(
    corpus: Corpus,
    output: Output,
    dataset: DatasetName = None,
    subjects: Annotated[str, Option(help="Hold out only these, such as 1-3.")] = "",
    budget: Annotated[
        list[int] | None, Option(min=1, help="Repetitions; repeat it. By default 1, 2, 3 and 5.")
    ] = None,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Leave each subject out in turn, and score every strategy beside per-user LDA."""
    from liteemg.trainer.personal.base import Recipe
    from liteemg.trainer.personal.study import BUDGETS, CURVES, study

    from .training_report import progress_bar

    recipe = settings_from(Recipe, options)
    with progress_bar() as progress:
        metrics = study(
            corpus, output, recipe, dataset, subjects, budget or BUDGETS, overwrite, progress
        )
    print_table(STUDY_HEADINGS, map(_study_row, metrics["summary"]))
    print("Wins, losses and p (Wilcoxon) are against LDA with log amplitudes, subject by subject.")
    if pools := [pool for pool in metrics["confusions"] if pool["method"] == "prototype"]:
        pool = min(pools, key=lambda pool: pool["budget"])
        title = "Test trials of {subjects} subjects, prototypes from {budget} of their repetitions"
        _show_confusion(title.format_map(pool), pool)
    print(
        f"Each subject's scores and each method's confusion are in {output / 'metrics.json'}, "
        f"and curves in {output / CURVES}."
    )


def _study_row(row: dict[str, Any]) -> list[str]:
    formats = dict.fromkeys(("macro_f1", "deviation", "accuracy", "changed"), ".1%") | {
        "p": ".3f",
        "wins": "g",
        "losses": "g",
    }
    return ["" if v is None else format(v, formats.get(key, "")) for key, v in row.items()]


def _show_confusion(title: str, score: dict[str, Any]) -> None:
    from .training_report import show_confusion

    print(f"\n{title}:")
    show_confusion(score["classes"], score["confusion"])


def _show_run(metrics: dict[str, Any], method: str, folder: Path) -> None:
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
        _show_confusion(
            f"Test trials, {'unadapted' if method == 'none' else method}", scores[method]
        )
    channels, samples = metrics["window"]
    print(
        f"Wrote {folder}: {metrics['parameters']:,} parameters, windows of {channels} x {samples}."
    )
