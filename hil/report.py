"""What `verify` found, and its forms for machines: JSON and JUnit."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from liteemg.codegen.build import Build
from liteemg.codegen.encoding import Array
from liteemg.codegen.samples import Samples
from liteemg.codegen.storage import DEPLOYED, LIBRARY
from liteemg.common.errors import InputError, TargetError
from liteemg.common.files import replacing
from liteemg.common.wording import printable

from .evaluation import Evaluation
from .exactness import Mismatch

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str

    def __str__(self) -> str:
        return f"{'ok' if self.passed else 'FAILED':<7}{self.name}: {self.detail}"


@dataclass(frozen=True)
class LayerTiming:
    """A layer's cost. What a target cannot count is None."""

    name: str
    kernel: str
    shape: tuple[int, ...]
    bits: int
    macs: int
    cycles: int | None = None
    ms: float | None = None
    macs_per_cycle: float | None = None
    issue: int | None = None
    interlock: int | None = None
    branch: int | None = None
    memory: int | None = None


@dataclass(frozen=True)
class Report:
    """docs/verify.md describes each field."""

    build: Build
    samples: Samples
    evaluation: Evaluation
    outputs: Array  # the target's first output in real numbers, a row for each sample that it ran

    target: str
    timing: str
    bit_exact: bool
    mismatch: Mismatch | None
    count: int
    timed_count: int
    evaluated_count: int
    latency_ms: float | None
    slowest_ms: float | None
    cycles: int | None
    streaming_latency_ms: float | None
    hop_work_ms: float | None
    macs: int
    macs_per_cycle: float | None
    float_ms: float
    top1_agreement: float
    sqnr_db: float | None
    accuracy_float: float | None
    accuracy_int8: float | None
    reference_ms: float | None
    reference_sqnr_db: float | None
    sram_bytes: int
    psram_bytes: int
    flash_bytes: int
    io_sram_bytes: int
    io_psram_bytes: int
    checks: list[Check]
    notes: list[str]
    layers: list[LayerTiming]
    predicted_ms: float | None = None
    gate_latency_ms: float | None = None

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def as_dict(self) -> dict[str, Any]:
        manifest = self.build.manifest
        left_out = {"build", "samples", "evaluation", "outputs"}
        if self.accuracy_float is None:
            left_out |= {"accuracy_float", "accuracy_int8"}
        if not manifest.streaming:
            left_out |= {"streaming_latency_ms", "hop_work_ms"}
        if self.timing != "measured":
            left_out |= {"predicted_ms"}
        if self.gate_latency_ms is None:
            left_out |= {"gate_latency_ms"}
        if self.reference_ms is None:
            left_out |= {"reference_ms", "reference_sqnr_db"}
        own = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in left_out}
        about = {"name": manifest.name, "digest": manifest.digest, "board": manifest.board.name}
        return document({"passed": self.passed, **about, "cores": manifest.cores, **own})

    def write_json(self, path: Path | str) -> None:
        write_json(path, self.as_dict())

    def write_junit(self, path: Path | str) -> None:
        write_junit(path, self.build.manifest.name, self.checks, self.as_dict())

    def write_outputs(self, path: Path | str) -> None:
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.save(file, self.outputs)


def check_destinations(results: Iterable[Path | None], build: Path, *given: Path | None) -> None:
    """Refuse, before any work, a result file that would replace another or what was given."""
    own = [build / name for name in (*LIBRARY, *DEPLOYED)]
    taken = [path.resolve() for path in (*own, *given) if path]
    for path in filter(None, results):
        if path.is_dir():
            raise InputError(f"{path} is a folder; name a file for the result")
        is_taken = path.resolve() in taken
        if is_taken or (path.exists() and any(map(path.resolve().is_relative_to, taken))):
            raise InputError(
                f"{path} is an input, or named twice; name another file for the result"
            )
        taken.append(path.resolve())


def document(values: dict[str, Any]) -> dict[str, Any]:
    """Results as JSON can hold them, under the version of their format."""
    return {"format": FORMAT_VERSION, **_plain(values)}


def write_json(path: Path | str, values: dict[str, Any]) -> None:
    write_text(path, json.dumps(values, indent=2) + "\n")


def write_junit(path: Path | str, model: str, checks: list[Check], values: dict[str, Any]) -> None:
    name = f"liteemg.{model}"
    failures = sum(not check.passed for check in checks)
    totals = {"tests": str(len(checks)), "failures": str(failures), "errors": "0"}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name=name)
    properties = ElementTree.SubElement(suite, "properties")
    for key, value in values.items():
        if isinstance(value, str | int | float):
            ElementTree.SubElement(properties, "property", name=key, value=printable(value))
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=check.name)
        detail = "\n".join(map(printable, check.detail.splitlines()))
        if check.passed:
            ElementTree.SubElement(case, "system-out").text = detail
        else:
            ElementTree.SubElement(case, "failure", message=detail).text = detail
    ElementTree.indent(root)
    write_text(path, ElementTree.tostring(root, "utf-8", xml_declaration=True).decode() + "\n")


def write_failure(json: Path | None, junit: Path | None, target: str, error: TargetError) -> None:
    """Of a target that could not be run, so that no earlier pass is left to speak for it."""
    checks = [Check("target", False, str(error))]
    values = document({"passed": False, "target": target, "checks": checks})
    if json:
        write_json(json, values)
    if junit:
        write_junit(junit, "hil", checks, values)


def write_text(path: Path | str, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def _plain(value: Any) -> Any:
    if hasattr(value, "__dataclass_fields__"):
        value = asdict(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
