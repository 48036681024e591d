"""Float against INT8 over a whole test set, on the host, in the device's own arithmetic."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from liteemg.codegen.build import Build
from liteemg.codegen.samples import Samples
from liteemg.common.conditioning import METADATA_KEY

from . import metrics, scores
from .evaluation import Evaluation, Outputs, Progress, evaluate, first_of, no_progress, open_case
from .layer_errors import LayerErrors, layer_errors
from .report import document, write_json


@dataclass(frozen=True)
class Flip:
    """A decision on which float and INT8 differ."""

    sample: int
    float: int
    int8: int
    label: int | None


@dataclass(frozen=True)
class Comparison:
    """Scores and decisions are those of the first output. docs/compare.md describes each field."""

    build: Build
    outputs: list[Outputs]
    count: int
    sqnr_db: float | None  # of the worst output
    error: scores.Errors  # of INT8, taking float as the truth
    top1_agreement: float | None  # None for a regression
    flipped: list[Flip]
    class_names: list[str]
    classification: scores.Classification | None
    regression: scores.Regression | None
    by_layer: LayerErrors | None
    notes: list[str]

    def class_name(self, number: int) -> str:
        return self.class_names[number] if 0 <= number < len(self.class_names) else str(number)

    def as_dict(self) -> dict[str, Any]:
        values: dict[str, Any] = {
            "name": self.build.manifest.name,
            "digest": self.build.manifest.digest,
            "count": self.count,
            "sqnr_db": self.sqnr_db,
            "top1_agreement": self.top1_agreement,
            "error": self.error,
        }
        if found := self.classification:
            values |= {"accuracy_float": found.float.accuracy, "accuracy_int8": found.int8.accuracy}
            values["classification"] = found
        if self.regression:
            values["regression"] = self.regression
        if self.by_layer:
            values["traced_count"] = self.by_layer.traced_count
            values["isolated_count"] = self.by_layer.isolated_count
            values["layers"] = self.by_layer.layers
        return document({**values, "flipped": self.flipped, "notes": self.notes})

    def write_json(self, path: Path | str) -> None:
        write_json(path, self.as_dict())


def compare(
    build: Build | Path | str,
    inputs: Samples | Path | str,
    count: int | None = None,
    layers: bool = True,
    progress: Progress = no_progress,
) -> Comparison:
    """Run the inputs, or the first `count`, through the float model and the integer reference.

    It needs no C compiler. Without `layers`, it skips the study of each layer.
    """
    build, samples = open_case(build, inputs)
    samples = first_of(samples, count)
    return compare_evaluated(build, samples, evaluate(build, samples, progress), layers, progress)


def compare_evaluated(
    build: Build,
    samples: Samples,
    evaluation: Evaluation,
    layers: bool = True,
    progress: Progress = no_progress,
) -> Comparison:
    """As `compare`, for outputs that have been computed already."""
    first, names = evaluation.outputs[0], _class_names(build)
    truth = metrics.read_truth(first, samples.labels)
    notes = metrics.range_warnings(build.manifest.program, samples.inputs)
    float_problems = list(filter(None, map(metrics.float_problem, evaluation.outputs)))
    notes += filter(None, [truth.problem, *float_problems])
    layers = layers and not float_problems
    in_float, in_int8 = (metrics.decisions(first, values) for values in (first.float, first.int8))

    classification = regression = None
    if truth.classes is not None:
        classification = scores.classify(truth.classes, in_float, in_int8, names)
    if truth.targets is not None:
        regression = scores.regress(truth.targets, first.float, first.int8)
    flipped = [
        Flip(
            int(at[0]),
            int(in_float[at]),
            int(in_int8[at]),
            None if truth.classes is None else int(truth.classes[at]),
        )
        for at in zip(*np.nonzero(in_float != in_int8), strict=True)
        if not regression
    ]
    return Comparison(
        build=build,
        outputs=evaluation.outputs,
        count=len(samples),
        sqnr_db=metrics.worst_sqnr_db(evaluation.outputs),
        error=scores.errors(first.float, first.int8),
        top1_agreement=None if regression else metrics.agreement(first),
        flipped=flipped,
        class_names=names,
        classification=classification,
        regression=regression,
        by_layer=layer_errors(build, samples, first, progress) if layers else None,
        notes=notes,
    )


def _class_names(build: Build) -> list[str]:
    """Those that `liteemg train` leaves in a model's metadata. Other models have none."""
    metadata = {entry.key: entry.value for entry in onnx.load(build.float_model).metadata_props}
    try:
        return [str(name) for name in json.loads(metadata[METADATA_KEY])["classes"]]
    except KeyError, TypeError, ValueError:
        return []
