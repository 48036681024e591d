"""`liteemg train`, `pretrain` and `predict`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from .data import Channels, Label, Layout, Rate, choices, needing_train_extra

app = typer.Typer()

Corpus = Annotated[Path, Argument(help="A corpus file in TOML.", show_default=False)]
Output = Annotated[Path, Option("--output", "-o", help="The run's folder. A killed run resumes.")]
Model = Annotated[str | None, Option(help="small (the default), paper or gate.")]
Preset = Annotated[
    str, Option(help="standard (3 s), control (0.5 s, with transitions) or paper (its recipe).")
]
Start = Annotated[Path | None, Option("--from", help="Start from the encoder of this run.")]
DatasetName = Annotated[str | None, Option(help="Use only this data set of the corpus.")]
SplitBy = Annotated[str | None, Option("--split", help="repetition, session or subject.")]
Train = Annotated[str | None, Option("--train", help="Those to train on, such as 1-4.")]
Test = Annotated[str | None, Option("--test", help="Those to test on, such as 5,7.")]
Window = Annotated[float | None, Option(help="The window's length in seconds.")]
ModelRate = Annotated[
    float | None, Option("--model-rate", help="Resample to this; by default the data's, to 2 kHz.")
]
Depth = Annotated[int | None, Option(help="Transformer layers; 2 by default.")]
Steps = Annotated[int | None, Option(help="Gradient steps; the default depends on the model.")]
Batch = Annotated[int, Option(help="Windows in a step, over all processes.")]
LearningRate = Annotated[float | None, Option(help="The peak of the schedule.")]
Augment = Annotated[bool, Option(help="Train against noise, gains, dead channels, a turned band.")]
Seed = Annotated[int, Option(help="Decides the first weights, the batches and the labels kept.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run in the folder.")]


@app.command()
def train(
    corpus: Corpus,
    output: Output,
    model: Model = None,
    preset: Preset = "standard",
    start: Start = None,
    adapt: Annotated[str, Option(help="With --from: full, probe or prototype.")] = "full",
    label_fraction: Annotated[float, Option(help="The share of training trials to use.")] = 1.0,
    dataset: DatasetName = None,
    by: SplitBy = None,
    train: Train = None,
    test: Test = None,
    window: Window = None,
    rate: ModelRate = None,
    depth: Depth = None,
    steps: Steps = None,
    batch: Batch = 64,
    learning_rate: LearningRate = None,
    augment: Augment = True,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train a classifier or the gate, evaluate it beside LDA, and export it to ONNX."""
    _run(**locals())


@app.command()
def pretrain(
    corpus: Corpus,
    output: Output,
    model: Model = None,
    preset: Preset = "standard",
    start: Start = None,
    mask_ratio: Annotated[float, Option(help="The share of tokens to hide.")] = 0.5,
    dataset: DatasetName = None,
    by: SplitBy = None,
    train: Train = None,
    test: Test = None,
    window: Window = None,
    rate: ModelRate = None,
    depth: Depth = None,
    steps: Steps = None,
    batch: Batch = 64,
    learning_rate: LearningRate = None,
    augment: Augment = True,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Pretrain an encoder as a masked autoencoder on every data set of a corpus."""
    _run(**locals(), pretrain=True)


def _run(corpus: Path, output: Path, overwrite: bool, **options: Any) -> None:
    with needing_train_extra():
        from liteemg.common.documents import validated
        from liteemg.trainer.settings import Settings

        settings = validated(Settings, options, "Options")
        from liteemg.trainer.training import train

    from .training_report import progress_bar, show_metrics

    with progress_bar(quiet=os.environ.get("RANK", "0") != "0") as progress:
        metrics = train(corpus, output, settings, overwrite, progress)
    if metrics:
        show_metrics(metrics, output)


@app.command()
def predict(
    run: Annotated[Path, Argument(help="The folder of a training run.", show_default=False)],
    recording: Annotated[Path, Argument(help="The file to label.", show_default=False)],
    hop: Annotated[float, Option(min=0.001, help="Seconds between decisions.")] = 0.25,
    json: Annotated[Path | None, Option(help="Write every decision to this file.")] = None,
    layout: Layout = None,
    rate: Rate = None,
    channels: Channels = None,
    label: Label = None,
) -> None:
    """Label a recording as a device would: each decision sees only the samples before it."""
    with needing_train_extra():
        from liteemg.trainer.prediction import predict

    from .training_report import show_prediction

    for prediction in predict(run, recording, choices(layout, rate, channels, label), hop, json):
        show_prediction(prediction)
