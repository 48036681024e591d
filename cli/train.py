"""`liteemg train`, `pretrain` and `predict`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from .data import choices, needing_train_extra, reading_options
from .sharing import settings_from, with_options_of

app = typer.Typer()

Corpus = Annotated[Path, Argument(help="A corpus file in TOML.", show_default=False)]
Output = Annotated[Path, Option("--output", "-o", help="The run's folder. A killed run resumes.")]
DatasetName = Annotated[str | None, Option(help="Use only this data set of the corpus.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run in the folder.")]


def _run_options(
    model: Annotated[str | None, Option(help="small (the default), paper or gate.")] = None,
    preset: Annotated[
        str, Option(help="standard (3 s), control (0.5 s, with transitions) or paper (its recipe).")
    ] = "standard",
    start: Annotated[Path | None, Option("--from", help="Start from this run's encoder.")] = None,
    dataset: DatasetName = None,
    by: Annotated[str | None, Option("--split", help="repetition, session or subject.")] = None,
    train: Annotated[str | None, Option("--train", help="Those to train on, such as 1-4.")] = None,
    test: Annotated[str | None, Option("--test", help="Those to test on, such as 5,7.")] = None,
    window: Annotated[float | None, Option(help="The window's length in seconds.")] = None,
    rate: Annotated[
        float | None,
        Option("--model-rate", help="Resample to this; by default the data's, to 2 kHz."),
    ] = None,
    depth: Annotated[int | None, Option(help="Transformer layers; 2 by default.")] = None,
    steps: Annotated[int | None, Option(help="Gradient steps; by default the model's.")] = None,
    batch: Annotated[int, Option(help="Windows in a step, over all processes.")] = 64,
    learning_rate: Annotated[float | None, Option(help="The peak of the schedule.")] = None,
    augment: Annotated[
        bool, Option(help="Train against noise, gains, dead channels, a turned band.")
    ] = True,
    seed: Annotated[
        int, Option(help="Decides the first weights, the batches and the labels kept.")
    ] = 0,
    overwrite: Overwrite = False,
) -> None: ...


@app.command()
@with_options_of(_run_options)
def train(
    corpus: Corpus,
    output: Output,
    adapt: Annotated[str, Option(help="With --from: full, probe or prototype.")] = "full",
    label_fraction: Annotated[float, Option(help="The share of training trials to use.")] = 1.0,
    **options: Any,
) -> None:
    """Train a classifier or the gate, evaluate it beside LDA, and export it to ONNX."""
    _run(corpus, output, adapt=adapt, label_fraction=label_fraction, **options)


@app.command()
@with_options_of(_run_options)
def pretrain(
    corpus: Corpus,
    output: Output,
    mask_ratio: Annotated[float, Option(help="The share of tokens to hide.")] = 0.5,
    **options: Any,
) -> None:
    """Pretrain an encoder as a masked autoencoder on every data set of a corpus."""
    _run(corpus, output, pretrain=True, mask_ratio=mask_ratio, **options)


@needing_train_extra()
def _run(corpus: Path, output: Path, overwrite: bool, **options: Any) -> None:
    from liteemg.trainer.settings import Settings

    settings = settings_from(Settings, options)  # before PyTorch takes seconds to load
    from liteemg.trainer.training import train

    from .training_report import progress_bar, show_metrics

    with progress_bar(quiet=os.environ.get("RANK", "0") != "0") as progress:
        metrics = train(corpus, output, settings, overwrite, progress)
    if metrics:
        show_metrics(metrics, output)


@app.command()
@with_options_of(reading_options)
@needing_train_extra()
def predict(
    run: Annotated[Path, Argument(help="The folder of a training run.", show_default=False)],
    recording: Annotated[Path, Argument(help="The file to label.", show_default=False)],
    hop: Annotated[float, Option(min=0.001, help="Seconds between decisions.")] = 0.25,
    json: Annotated[Path | None, Option(help="Write every decision to this file.")] = None,
    **options: Any,
) -> None:
    """Label a recording as a device would: each decision sees only the samples before it."""
    from liteemg.trainer.prediction import predict

    from .training_report import show_prediction

    for prediction in predict(run, recording, choices(options), hop, json):
        show_prediction(prediction)
