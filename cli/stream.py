"""`hil replay`, `hil serve` and `hil record`."""

import json as jsonlib
import statistics
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from liteemg.codegen.scenarios import scenario_named

from .data import Rate, choices, needing_train_extra, reading_options
from .sharing import with_options_of
from .verify import Flash, Wait

if TYPE_CHECKING:
    from liteemg.codegen.deployment import Deployment
    from liteemg.hil.decisions import Settings
    from liteemg.hil.replay import Replay, Stream

app = typer.Typer()

BuildFolder = Annotated[Path, Argument(help="A folder compiled with --scenario or --gate.")]
Target = Annotated[str, Option(help="A board's serial port or URL, or sim or host.")]
StandIn = Annotated[Path | None, Option(help="Stands for the sensor, on sim or host.")]
RunAs = Annotated[str | None, Option(help="Run as offload, split or edge. [default: as compiled]")]
Threshold = Annotated[float | None, Option(help="The gate's probability that wakes the model.")]
Smoothing = Annotated[float | None, Option(help="The past's share in each decision, 0 to 1.")]
Storage = Annotated[Path | None, Option(help="The flash that `hil enrol` kept, on sim or host.")]

_DELAYS = {
    "latency_ms": "last sample to decision, gate already open",
    "wake_latency_ms": "last sample to the first decision after a wake",
    "onset_delay_ms": "a gesture's onset to its first right decision",
}


@app.command()
@with_options_of(reading_options)
def replay(
    build: BuildFolder,
    recording: Annotated[Path, Argument(help="Any file that `liteemg data inspect` reads.")],
    target: Target = "sim",
    scenario: RunAs = None,
    threshold: Threshold = None,
    smoothing: Smoothing = None,
    start: Annotated[float, Option(help="Leave out so many seconds.")] = 0,
    seconds: Annotated[float | None, Option(help="Stop after so many.")] = None,
    whole_windows: Annotated[
        bool, Option("--whole-windows", help="Do not build on the window before.")
    ] = False,
    plot: Annotated[Path | None, Option(help="Draw it in this PNG, SVG or PDF.")] = None,
    json: Annotated[Path | None, Option(help="Write every decision to this JSON file.")] = None,
    storage: Storage = None,
    flash: Flash = True,
    wait: Wait = 0,
    **options: Any,
) -> None:
    """Stream a recording through the application, as a sensor would, and check its decisions."""
    from liteemg.codegen.deployment import load_deployment
    from liteemg.hil.boards import Access
    from liteemg.hil.replay import part_of, replay
    from liteemg.hil.report import check_destinations, write_json

    from .training_report import progress_bar

    deployment, settings = load_deployment(build), _settings(scenario, threshold, smoothing)
    check_destinations([json, plot], build, recording, storage)
    if plot:
        with needing_train_extra():
            from liteemg.hil.replay_plot import check_plot, plot_replay
        check_plot(plot)
    stream = _read(deployment, recording, **options)
    stream = part_of(stream, deployment.application.rate, start, seconds)
    with progress_bar(quiet=not sys.stderr.isatty()) as progress:
        access = Access(flash, wait)
        result = replay(
            deployment, stream, target, settings, whole_windows, progress, access, storage
        )
    _print_replay(result)
    if json:
        write_json(json, result.as_dict())
    if plot:
        plot_replay(result, plot)
    raise typer.Exit(0 if result.passed else 1)


@app.command()
def serve(
    build: BuildFolder,
    target: Target = "sim",
    scenario: RunAs = None,
    threshold: Threshold = None,
    smoothing: Smoothing = None,
    recording: StandIn = None,
    rate: Rate = None,
    storage: Storage = None,
) -> None:
    """Run the host's half of a scenario, and print each decision as a line of JSON."""
    from liteemg.codegen.deployment import load_deployment
    from liteemg.hil.serve import serve

    deployment, settings = load_deployment(build), _settings(scenario, threshold, smoothing)
    counts = _read(deployment, recording, rate=rate).counts if recording else None
    with suppress(KeyboardInterrupt):
        for decision in serve(deployment, target, settings, counts, storage):
            print(jsonlib.dumps(decision.as_dict(deployment.application)), flush=True)


@app.command()
def record(
    build: BuildFolder,
    output: Annotated[Path, Option("--output", "-o", help="A new .npz file.")],
    target: Target = "sim",
    gestures: Annotated[
        str | None, Option(help="Names, with commas between. [default: the model's classes]")
    ] = None,
    repetitions: Annotated[int, Option(help="Of each gesture.")] = 4,
    seconds: Annotated[float, Option(help="For which a gesture is held.")] = 5,
    rest_seconds: Annotated[float, Option(help="Before each gesture.")] = 4,
    recording: StandIn = None,
    rate: Rate = None,
) -> None:
    """Cue gestures, and save the sensor's samples with labels for `liteemg train`."""
    from liteemg.codegen.deployment import load_deployment
    from liteemg.common.wording import printable
    from liteemg.hil.serve import Cue, plan_cues, record

    def show(cue: Cue) -> None:
        print(f"{cue.repetition} of {repetitions}: {printable(cue.label)}", flush=True)

    deployment = load_deployment(build)
    names = gestures.split(",") if gestures else None
    cues = plan_cues(deployment.application.model, names, repetitions, seconds, rest_seconds)
    counts = _read(deployment, recording, rate=rate).counts if recording else None
    print(f"Saved {record(deployment, target, cues, output, show, counts):.1f} s in {output}")


def _settings(scenario: str | None, threshold: float | None, smoothing: float | None) -> Settings:
    from liteemg.hil.decisions import Settings

    return Settings(scenario_named(scenario) if scenario else None, threshold, smoothing)


def _read(deployment: Deployment, path: Path, **options: Any) -> Stream:
    from liteemg.hil.replay import as_stream

    application = deployment.application
    with needing_train_extra():
        from liteemg.trainer.readers import read_recordings

        found = next(read_recordings(path, choices(options)))
    trials = [(trial.start, trial.stop, trial.label) for trial in found.trials]
    stream = as_stream(application, path, found.signal, found.rate, found.channels, trials)
    return replace(stream, notes=(*found.notes, *stream.notes))


def _print_replay(result: Replay) -> None:
    from .tables import kilobytes, print_table

    verdicts = [each.decision.verdict.name for each in result.windows]
    late = result.windows[-1].decision.late_windows if result.windows else 0
    print(
        f"{len(verdicts)} windows: {verdicts.count('DECIDED')} decided, "
        f"{verdicts.count('RESTING')} resting, {verdicts.count('NO_DECISION')} with no decision; "
        f"{late} more were passed over to keep up"
    )
    if rejected := verdicts.count("REJECTED"):
        print(f"{rejected} were rejected, as near no prototype")
    if unanswered := verdicts.count("NOT_ENROLLED"):
        print(
            f"{unanswered} found nobody enrolled; run `hil enrol`, and give sim or host --storage"
        )
    for fault, names in result.flagged().items():
        print(f"{fault} at some time: {', '.join(names)}")
    if (accuracy := result.accuracy())[1]:
        print(f"right on {accuracy[0]} of the {accuracy[1]} windows that lie within one label")
    if onsets := result.onsets_ms():
        print(f"{len(onsets) - onsets.count(None)} of {len(onsets)} gestures were recognised")
    if sent := [each.decision.link_bytes for each in result.decided() if each.decision.host_ms]:
        usual, most = kilobytes(statistics.median_high(sent)), kilobytes(max(sent))
        print(f"the link, estimated as BLE, carried {usual} KB a decision, and {most} KB at most")
    rows = [
        (
            str(len(values)),
            f"{statistics.median(values):,.1f}",
            f"{max(values):,.1f}",
            _DELAYS[name],
        )
        for name, values in result.delays().items()
        if values
    ]
    timing = "with no computation" if result.timing == "none" else result.timing
    if rows:
        print()
        print_table((">count", ">median ms", ">slowest ms", f"delay, {timing}"), rows)
    print()
    for check in result.checks:
        print(check)
    for note in result.stream.notes:
        print(f"{'note':<7}{note}")
