"""Emit the application: firmware/app as it is, and the configuration that fits it to a build."""

import zlib
from dataclasses import astuple, dataclass
from hashlib import sha256
from importlib.resources import files
from math import ceil, prod

import numpy as np

from liteemg.common.conditioning import Filter
from liteemg.common.errors import InputError

from .application import Application
from .boards import Board
from .build import Memory
from .compiler import Compiled
from .encoding import FLOAT_BITS, Array
from .kernel import round_up
from .known_answer import known_answer
from .partition import Tokens
from .program import Program
from .render import render
from .scenarios import Mode

SECTIONS = 3  # of the high-pass filter
RECORD_HEADER_BYTES = 28
_HEADER = "liteemg_app_config.h"
# Bounds, which a test holds to the linker's figures.
_CODE_BYTES, _ENROL_CODE_BYTES = 12 << 10, 2 << 10
_LAYER_BYTES = 32
_SMALL_STATE_BYTES, _STATE_BYTES_PER_CHANNEL = 5 << 10, 800


@dataclass(frozen=True)
class Parts:
    scenario: Mode
    board: Board
    cores: int
    application: Application | None
    gate: Compiled | None = None
    model: Compiled | None = None
    tokens: Tokens | None = None


def emit_application(parts: Parts) -> tuple[str, dict[str, bytes]]:
    """The digest of all that goes into firmware, and the application's sources, which hold it."""
    sources = _sources(parts)
    models = [each.manifest.digest if each else None for each in (parts.model, parts.gate)]
    digest = sha256(b"".join([str(models).encode(), *sources.values()])).hexdigest()[:16]
    if parts.application:
        sources[_HEADER] = sources[_HEADER].replace(b'DIGEST ""', f'DIGEST "{digest}"'.encode(), 1)
    return digest, sources


def _sources(parts: Parts) -> dict[str, bytes]:
    """Without an application, an offloading build still has its coder."""
    firmware, application = files("liteemg.firmware"), parts.application
    fixed = [file for file in firmware.joinpath("app").iterdir() if file.name[-2:] in (".c", ".h")]
    if not application:
        coder = [file for file in fixed if "coding" in file.name]
        return {file.name: file.read_bytes() for file in coder if parts.scenario is Mode.OFFLOAD}
    shared = ["runtime/hil_frame.c", "runtime/hil_frame.h", "include/liteemg.h"]
    if application.model.embedding and parts.model:
        program = parts.model.manifest.program
        if program.encoding(program.outputs[0]).bits != 16:
            raise InputError("enrolment needs a 16-bit `embedding`; compile the float model")
        shared += ["runtime/liteemg_enrol.c", "runtime/liteemg_enrol.h"]
    sources = {file.name: file.read_bytes() for file in (*fixed, *map(firmware.joinpath, shared))}
    tokens = parts.tokens
    variables = {
        "parts": parts,
        "app": application,
        "ring_frames": _ring_frames(application),
        "watched": sum(1 << channel for channel in application.dead_spans),
        "spare_psram": parts.board.psram_bytes - total_memory(parts).psram_bytes,
        "sections": SECTIONS,
        "token_shift": tokens and token_shift(tokens, application) * tokens.bits // 8,
        "token_slide": _token_slide_bytes,
        "known_answer": known_answer,
        "phases": polyphase,
        "spans": _nonzero_spans,
        "group": _group(application),
        "reals": lambda numbers: list(map(_c_float, np.ravel(numbers))),
        "crc": zlib.crc32,
        "real": _c_float,
        "c_string": _c_string,
    }
    for name in (_HEADER, "liteemg_app_config.c"):
        sources[name] = render(f"app/{name}.j2", **variables).lstrip().encode()
    if parts.model and (name := parts.model.manifest.name).lower() + ".h" in sources:
        raise InputError(f"the name {name!r} belongs to the application; choose another")
    return dict(sorted(sources.items()))


def record_bytes(classes: int, width: int) -> int:
    """Of a wearer's prototypes, as LITEEMG_ENROL_WORDS counts them."""
    return RECORD_HEADER_BYTES + 4 * (classes + 1) * (width + 1)


def total_memory(parts: Parts, cut_size: int = 0) -> Memory:
    each = [compiled.manifest.memory for compiled in (parts.model, parts.gate) if compiled]
    each.append(_application_memory(parts, cut_size))
    return Memory(*map(sum, zip(*map(astuple, each), strict=True)))


def _application_memory(parts: Parts, cut_size: int) -> Memory:
    """Before the model is compiled, this takes its input and its tokens to be at their widest.

    In PSRAM it then leaves out the input, for which every plan keeps room.
    """
    application = parts.application
    if not application:
        return Memory(0, 0, 0, 0)
    rows = application.model.conditioning.window[0]
    large = 2 * _ring_frames(application) * len(application.channels)
    large += (application.window // application.hop + 1) * (4 + rows * 4 * (1 + 2 * SECTIONS))
    large += 2 * (parts.tokens.bytes if parts.tokens else 2 * cut_size)
    small = _SMALL_STATE_BYTES + _STATE_BYTES_PER_CHANNEL * max(len(application.channels), rows)
    small += 16 * len(application.model.classes)
    tables, code = 0, _CODE_BYTES
    if width := application.model.embedding:
        large += record_bytes(len(application.model.classes), width)
        small, code = small + 2 * width, code + _ENROL_CODE_BYTES
    for stage, compiled in zip(application.stages, (parts.model, parts.gate), strict=False):
        program = compiled and compiled.manifest.program
        bits = program.encoding(program.inputs[0]).bits if program else FLOAT_BITS
        if compiled or not (parts.scenario is Mode.OFFLOAD or parts.board.psram_bytes):
            large += prod(stage.conditioning.window) * bits // 8 + 128
        tables += _test_bytes(program) if program else 0
        table = polyphase(stage.conditioning.filter)
        small += (
            8 * table.shape[1] * round_up(len(stage.conditioning.channels), _group(application))
        )
        tables += table.nbytes + 12 * len(table)
    if not parts.board.psram_bytes:
        small, large = small + large, 0
    return Memory(0, small, large, code + tables)


def _test_bytes(program: Program) -> int:
    """Of the table of layers, and of a float stage's probes."""
    floats = (program.tensors[e.output].shape for e in program.layers if e.arithmetic.tolerance)
    probes = sum(max(shape.rows, shape.size // shape.rows) for shape in floats)
    return _LAYER_BYTES * len(program.layers) + 2 * probes


def polyphase(design: Filter) -> Array:
    """For each phase, the taps that meet the newest frames."""
    taps = np.pad(np.array(design.taps, np.float32), (0, -len(design.taps) % design.up))
    return taps.reshape(-1, design.up).T


def _nonzero_spans(table: Array) -> list[tuple[int, int]]:
    """A phase that falls on a frame has one tap, and rounding noise."""
    used = [np.flatnonzero(np.abs(taps) > 1e-12) for taps in table]
    return [(int(each[0]), int(each[-1]) + 1) for each in used]


def _group(application: Application) -> int:
    """Five rows fit the FPU's registers, and fewer may leave none idle."""
    rows = len(application.model.conditioning.channels)
    return ceil(rows / ceil(rows / 5))


def token_shift(tokens: Tokens, application: Application) -> int:
    """The elements by which tokens move in a hop. If they do not, they are all sent again."""
    steps = round(tokens.steps * application.hop / application.window)
    return steps * len(tokens.positions) // tokens.steps


def _token_slide_bytes(compiled: Compiled, tokens: Tokens) -> int:
    """How far a whole model's stream moves the tokens in a hop; 0 if it computes them all."""
    kept = compiled.carried.get(compiled.manifest.program.layers[tokens.layer].output)
    return kept.shift * tokens.bytes // tokens.steps if kept else 0


def _ring_frames(application: Application) -> int:
    """A window and the frames before it, for a host, and then the backlog."""
    history = polyphase(application.model.conditioning.filter).shape[1]
    backlog = application.frames(application.backlog_seconds)
    return application.frames_until(0) + int(history) + 4 + backlog


def _c_float(number: float) -> str:
    return f"{np.float32(number)!s}f"


def _c_string(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in text.encode())
    return f'"{"".join(plain)}"'
