"""The tables and progress bars of the trainer's commands."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn
from rich.table import Column, Table

if TYPE_CHECKING:
    from liteemg.trainer.inspection import Summary
    from liteemg.trainer.prediction import Prediction

WIDEST_CONFUSION = 16
console = Console(markup=False, emoji=False, highlight=False)


def say(text: str) -> None:
    console.print(text, soft_wrap=True)


def show_table(titles: list[str], rows: Iterable[Iterable[object]], left: int = 1) -> None:
    columns = (
        Column(title, justify="left" if n < left else "right", overflow="fold")
        for n, title in enumerate(titles)
    )
    table = Table(*columns, box=None, pad_edge=False, collapse_padding=len(titles) > 8)
    for row in rows:
        table.add_row(*map(str, row))
    console.print(table, "")


@contextmanager
def progress_bar(quiet: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    """A bar on a terminal. A log gets a line for each tenth."""
    errors = Console(stderr=True, quiet=quiet)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("", total=None)

        def update(activity: str, done: int, total: int) -> None:
            bar.update(task, description=activity, completed=done, total=total or None)
            if not errors.is_terminal and total and done % max(total // 10, 1) == 0:
                errors.print(f"{done}/{total} {activity}")

        yield update


def show_metrics(metrics: dict[str, Any], folder: Path) -> None:
    for note in metrics["notes"]:
        say(f"note: {note}")
    for name, split in metrics["splits"].items():
        train, test = (", ".join(split[side]) for side in ("train", "test"))
        say(f"{name}: split by {split['by']}; trained on {train}; tested on {test}")
    channels, samples = metrics["window"]
    say(
        f"{metrics['parameters']:,} parameters, {metrics['steps']:,} steps, windows of "
        f"{channels} x {samples} samples at {metrics['rate']:g} Hz\n"
    )
    if errors := metrics.get("pretraining"):
        show_table(
            ["Held out", "Windows", "Masked patches' MSE", "MSE of the mean spectrum"],
            (
                (name, e["windows"], f"{e['masked_mse']:.3f}", f"{e['mean_spectrum_mse']:.3f}")
                for name, e in errors.items()
            ),
        )
    else:
        _show_classifier(metrics)
    say(
        f"Wrote {folder} in {metrics['wall_seconds']:.0f} s "
        f"({metrics['cpu_seconds']:.0f} s of CPU, measured)."
    )


def _show_classifier(metrics: dict[str, Any]) -> None:
    gate = "wakes" in metrics
    show_table(
        [f"{metrics['test_windows']} test windows", "Accuracy", "Macro-F1"]
        + ["Rest rejected", "Gesture recall"] * gate,
        (
            [name, f"{score['accuracy']:.1%}", f"{score['macro_f1']:.1%}"]
            + [_share(row[n], sum(row)) for n, row in enumerate(score["confusion"]) if gate]
            for name, score in metrics["scores"].items()
        ),
    )
    show_confusion(metrics["classes"], metrics["scores"]["network"]["confusion"])
    disturbed = metrics["disturbed"].items()
    show_table(["Disturbed by", "Accuracy"], ((name, f"{a:.1%}") for name, a in disturbed))
    if gate:
        show_table(
            ["At rest", "Minutes", "False wakes", "Per hour", "Time open"],
            (
                (
                    name + ", motion artefacts" * (case == "motion"),
                    *(f"{60 * w['hours']:.1f}", w["wakes"]),
                    *(f"{w['per_hour']:.0f}", f"{w['awake']:.1%}"),
                )
                for name, cases in metrics["wakes"].items()
                for case, w in cases.items()
                if w
            ),
        )
    if delay := metrics.get("delay"):
        median = f", after a median of {delay['median_seconds']:.2f} s" if delay["reached"] else ""
        say(
            f"A steady right answer follows {delay['reached']} of {delay['onsets']} onsets{median}."
        )
    else:
        say("The delay from onset is not measured: no test gesture follows enough rest.")


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else "-"


def show_confusion(classes: list[str], confusion: list[list[int]]) -> None:
    if len(classes) > WIDEST_CONFUSION:  # metrics.json has the whole matrix
        rows = []
        for n, row in enumerate(confusion):
            count, mistake = max((c, classes[k]) for k, c in enumerate(row) if k != n)
            rows.append((classes[n], mistake if count else "", count, _share(row[n], sum(row))))
        show_table(["Class", "Most often taken for", "Times", "Recall"], rows, left=2)
        return
    show_table(
        ["True \\ decided", *map(str, range(len(classes)))],
        ([f"{n} {classes[n]}", *(c or "." for c in row)] for n, row in enumerate(confusion)),
    )


def show_summary(summary: Summary) -> None:
    say(
        f"{summary.name}: {len(summary.channels)} channels at {summary.rate:g} Hz, "
        f"{summary.samples:,} samples, {summary.samples / summary.rate:,.1f} s"
    )
    for kind, values in summary.groups.items():
        say(f"{kind}s: {', '.join(values)}")
    for note in summary.notes:
        say(f"note: {note}")
    show_table(
        ["Channel", "Amplitude over time", "Faults", "Mean", "Deviation"],
        (
            (c.name, c.sketch, c.faults, f"{c.mean:.4g}", f"{c.deviation:.4g}")
            for c in summary.channels
        ),
        left=3,
    )
    show_table(
        ["Label", "Trials", "Seconds", "Shortest"],
        (
            (label, len(seconds), f"{sum(seconds):.1f}", f"{min(seconds):.2f}")
            for label, seconds in summary.trial_seconds.items()
        ),
    )


def show_prediction(prediction: Prediction) -> None:
    for note in prediction.notes:
        say(f"note: {note}")
    show_table(
        ["Class", "From (s)", "To (s)", "Mean probability"],
        ((name, f"{a:.2f}", f"{b:.2f}", f"{p:.0%}") for name, a, b, p in prediction.segments()),
    )
