"""Enrol a wearer on a target, restart it, and check its decisions against Python's."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from liteemg.codegen.application import read_metadata
from liteemg.codegen.build import Build
from liteemg.codegen.deployment import load_deployment
from liteemg.codegen.encoding import Array
from liteemg.codegen.model_file import ModelFile
from liteemg.codegen.samples import Samples
from liteemg.codegen.scenarios import LEAST_SIMILARITY
from liteemg.codegen.storage import is_deployment, load_build
from liteemg.common.errors import InputError
from liteemg.common.files import replacing
from liteemg.common.wording import counted

from .device import connect
from .evaluation import Progress, evaluate, no_progress, open_case, quantise_inputs
from .harness import most_gestures
from .report import Check, document
from .targets import Target, prepare_target
from .wearer import FLASH_MARK, REJECTED, Found, Wearer, nearest, read_flash

ROUNDING = 1e-4  # of a cosine or a mean, between the target's float32 and Python's float64
MOST_POINTS_LOST = 1.0  # of accuracy, to INT8


@dataclass(frozen=True)
class Enrolment:
    target: str
    windows: dict[str, int]  # that each gesture was enrolled from
    decisions: list[int]  # for each test window, its class or REJECTED
    scores: dict[str, float]
    checks: list[Check]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def as_dict(self) -> dict[str, Any]:
        return document({"passed": self.passed, **vars(self)})


def enrol(
    folder: Path | str,
    inputs: Path | str | None,
    test: Path | str | None = None,
    target: str = "sim",
    storage: Path | str | None = None,
    keep: bool = False,
    least: float = LEAST_SIMILARITY,
    progress: Progress = no_progress,
) -> Enrolment:
    """Enrol from the labelled `inputs`, if given, and then classify `test` from what was stored.

    `keep` keeps the stored gestures that `inputs` do not show. `storage` is the file that stands
    for the flash of `sim` and `host`.
    """
    build, is_board = load_build(Path(folder)), target not in ("sim", "host")
    classes = _classes(build)
    shown, asked = (_labelled(build, path, len(classes)) for path in (inputs, test))
    labels = shown.labels.tolist() if shown and shown.labels is not None else []
    if shown and not labels:
        raise InputError(f"{inputs} has no labels `y`, which enrolment needs")
    if len(set(labels)) == 1 and not keep:
        raise InputError(f"{inputs} shows one gesture; enrol two, or --keep those that are stored")
    if storage and is_board:
        raise InputError("a board has its own flash; leave out --storage")
    if not -1 <= least <= 1:
        raise InputError(f"a similarity lies between -1 and 1, and {least} does not")
    flash = None if is_board else read_flash(Path(storage) if storage else None)

    program, notes, checks = build.manifest.program, list[str](), []
    with prepare_target(build, target) as prepared:
        if shown:
            with _powered(prepared, build, len(classes), flash, notes) as wearer:
                for label in set(labels) if keep else range(len(classes)):
                    wearer.forget(label)
                for done, window in enumerate(quantise_inputs(program, shown.inputs)[0]):
                    wearer.add(labels[done], window)
                    progress("windows enrolled", done + 1, len(shown))
                wearer.save()
                saved, flash = wearer.prototypes(), None if is_board else wearer.flash()
            if storage and flash:
                with replacing(storage) as scratch:
                    scratch.write_bytes(FLASH_MARK + flash)

        with _powered(prepared, build, len(classes), flash, notes) as wearer:
            counts, means = wearer.prototypes()
            if shown:
                kept = all(map(np.array_equal, saved, (counts, means), strict=True))
                checks.append(Check("stored", kept, "the prototypes were read back from storage"))
            if asked and np.count_nonzero(counts) < 2:
                raise InputError(
                    "; ".join([*notes, "two gestures must be enrolled; give --inputs"])
                )
            matches = []
            for window in quantise_inputs(program, asked.inputs)[0] if asked else ():
                matches.append(wearer.classify(window, least))
                progress("windows classified", len(matches), len(asked or ()))

    if absent := [name for name, count in zip(classes, counts, strict=True) if not count]:
        notes.append(f"not enrolled, and cannot be predicted: {', '.join(absent)}")
    comparison = _Comparison(build, counts, means, least, checks)
    if shown:
        comparison.prototypes(shown)
    scores = comparison.decisions(asked, np.array(matches)) if asked else {}
    windows = dict(zip(classes, counts.tolist(), strict=True))
    return Enrolment(target, windows, [label for label, _ in matches], scores, checks, notes)


class _Comparison:
    """The target's prototypes and decisions, against the integer reference and the float model."""

    def __init__(
        self, build: Build, counts: Array, means: Array, least: float, checks: list[Check]
    ) -> None:
        program = build.manifest.program
        self._build, self._enrolled, self._least, self._checks = build, counts > 0, least, checks
        self._means = program.encoding(program.outputs[0]).dequantise(means)
        self._float_means: Array | None = None

    def prototypes(self, shown: Samples) -> None:
        labels, (floats, integers) = np.unique(np.asarray(shown.labels)), self._embed(shown)
        exact, rounded = np.zeros((2, *self._means.shape))
        for label in labels:
            exact[label], rounded[label] = (
                e[shown.labels == label].mean(0) for e in (floats, integers)
            )
        error = np.abs(self._means - rounded)[labels].max() / np.abs(rounded).max()
        detail = f"they differ from Python's means by {error:.1g} of their range"
        self._checks.append(Check("prototypes", bool(error <= ROUNDING), detail))
        if len(labels) == self._enrolled.sum():  # or else some were never seen in float
            self._float_means = exact

    def decisions(self, asked: Samples, matches: Array) -> dict[str, float]:
        floats, integers = self._embed(asked)
        labels, similarities = matches[:, 0].astype(int), matches[:, 1]
        best = (cosines := nearest(integers, self._means, self._enrolled, self._least)[1]).max(1)
        # A close call may go either way.
        chosen = cosines[np.arange(len(labels)), labels]
        right = np.where(
            labels == REJECTED,
            best < self._least + ROUNDING,
            chosen > np.maximum(best, self._least) - ROUNDING,
        )
        right &= np.abs(similarities - best) <= ROUNDING
        detail = f"{right.sum():,} of {counted(len(right), 'decision')} equal Python's"
        self._checks.append(Check("twin", bool(right.all()), detail))

        scores = {"rejected": float(np.mean(labels == REJECTED))}
        if asked.labels is not None:
            scores["accuracy_int8"] = ours = float(np.mean(labels == asked.labels))
            if self._float_means is not None:
                decided, _ = nearest(floats, self._float_means, self._enrolled, self._least)
                scores["accuracy_float"] = exact = float(np.mean(decided == asked.labels))
                close = round(100 * (exact - ours), 6) <= MOST_POINTS_LOST
                self._checks.append(
                    Check("float", close, f"{ours:.1%} right, and {exact:.1%} in float")
                )
        return scores

    def _embed(self, samples: Samples) -> tuple[Array, Array]:
        (output,) = evaluate(self._build, samples).outputs
        return output.float.reshape(len(samples), -1), output.int8.reshape(len(samples), -1)


@contextmanager
def _powered(
    target: Target, build: Build, classes: int, flash: bytes | None, notes: list[str]
) -> Iterator[Wearer]:
    """On `sim` and `host` this is a new process, to which nothing but `flash` carries over."""
    with connect(target, build.manifest) as device:
        wearer = Wearer(device, classes, prod(build.manifest.program.outputs[0].shape), flash)
        if wearer.found == Found.OTHER_FORMAT:
            raise InputError("the stored prototypes are in a newer format; upgrade liteemg")
        if wearer.found == Found.OTHER_MODEL:
            notes.append("the stored prototypes belonged to another model, and were not used")
        yield wearer


def _classes(build: Build) -> tuple[str, ...]:
    if not (most := most_gestures(build.manifest)):
        raise InputError(
            f"{build.folder} does not give one 16-bit output named `embedding`; "
            "compile the embedding.onnx of `liteemg adapt` or `liteemg personal train`"
        )
    metadata = read_metadata(ModelFile.read(build.float_model))
    classes = metadata.classes if metadata else tuple(map(str, range(most)))
    if is_deployment(build.folder):  # its application reads only a record of its own size
        application = load_deployment(build.folder).record.application
        classes = application.model.classes if application else classes
    if len(classes) > most:
        raise InputError(f"this build's test firmware holds {most} gestures; adapt to fewer")
    return classes


def _labelled(build: Build, path: Path | str | None, classes: int) -> Samples | None:
    samples = open_case(build, path)[1] if path else None
    if not samples or samples.labels is None:
        return samples
    if samples.labels.size != len(samples) or not np.isin(samples.labels, range(classes)).all():
        raise InputError(f"each label in {path} must be a class's number, from 0 to {classes - 1}")
    return Samples(samples.inputs, samples.labels.ravel().astype(int))
