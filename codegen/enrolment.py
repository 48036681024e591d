"""The tag under which a device stores a wearer's prototypes.

Prototypes are means of the model's output in its stored integers. So they hold for any build of
the same ONNX file whose output has the same scale, whichever options or version compiled it.
"""

from contextlib import suppress
from hashlib import sha256
from math import log
from pathlib import Path

import onnx

from liteemg.common.errors import InputError

from .program import Program
from .storage import load_build

SCALE_TOLERANCE = 0.02


def can_enrol(program: Program) -> bool:
    outputs = [(port.name, program.encoding(port).bits) for port in program.outputs]
    return len(program.inputs) == 1 and outputs == [("embedding", 16)]


def enrolment_tag(model: onnx.ModelProto, program: Program, replaced: Path | None) -> str:
    """Sixteen digits, or none if it cannot enrol. A build in `replaced` hands its own on."""
    if not can_enrol(program):
        return ""
    content, steps = model.SerializeToString(), _scale_in_tolerances(program)
    with suppress(InputError, FileNotFoundError):
        earlier = load_build(replaced) if replaced else None
        if (
            earlier
            and earlier.float_model.read_bytes() == content
            and abs(_scale_in_tolerances(earlier.manifest.program) - steps) <= 1
        ):
            return earlier.manifest.enrolment_tag
    return sha256(content + str(round(steps)).encode()).hexdigest()[:16]


def _scale_in_tolerances(program: Program) -> float:
    return log(float(program.encoding(program.outputs[0]).scale)) / SCALE_TOLERANCE
