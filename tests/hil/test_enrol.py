"""Enrolment: the C library under power cuts, and `hil enrol` on the host and in the simulator."""

import ctypes
import struct
import subprocess
import zlib

import numpy as np
import onnx
import onnx.parser
import pytest
from typer.testing import CliRunner

from liteemg.cli import enrol as commands
from liteemg.codegen.compiler import compile_model
from liteemg.common.errors import InputError
from liteemg.hil.enrol import enrol
from liteemg.hil.harness import RUNTIME
from liteemg.hil.wearer import REJECTED, Found, Wearer

CLASSES, WIDTH = 3, 5
RECORD_BYTES = 4 * (7 + (CLASSES + 1) * (WIDTH + 1))
Slot = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_uint32, ctypes.c_void_p, ctypes.c_size_t)


class Enrolment(ctypes.Structure):
    _fields_ = (
        *(("classes", ctypes.c_uint32), ("width", ctypes.c_uint32), ("digest", ctypes.c_char_p)),
        *(("memory", ctypes.c_void_p), ("load", Slot), ("store", Slot)),
    )


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "enrol.so"
    sources = RUNTIME / "liteemg_enrol.c", RUNTIME / "hil_frame.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-O2", *sources, "-lm", "-o", path], check=True)
    library = ctypes.CDLL(path)
    library.hil_frame_setup()
    return library


class Chip:
    """Starts with junk in memory. A write erases its slot, and stops after `power` bytes."""

    def __init__(self, library, slots, digest=b"0123456789abcdef"):
        self.library, self.slots, self.power = library, list(slots), RECORD_BYTES
        self.memory = np.full(RECORD_BYTES // 4, np.nan, np.float32)
        fields = CLASSES, WIDTH, digest, self.memory.ctypes.data, Slot(self.load), Slot(self.store)
        self.wearer = ctypes.pointer(Enrolment(*fields))
        self.found = library.liteemg_enrol_open(self.wearer)

    def load(self, slot, data, size):
        return bool(ctypes.memmove(data, self.slots[slot], size))

    def store(self, slot, data, size):
        self.slots[slot] = ctypes.string_at(data, self.power).ljust(size, b"\xff")
        return self.power == size

    def learn(self, value):
        self.library.liteemg_enrol_forget(self.wearer, 0)
        self.library.liteemg_enrol_add(self.wearer, 0, np.full(WIDTH, value, np.int16).ctypes)
        self.library.liteemg_enrol_save(self.wearer)

    def after_reset(self, **changes):
        chip = Chip(self.library, self.slots, **changes)
        return chip.found, chip.memory[8]


BLANK = [b"\xff" * RECORD_BYTES] * 2


@pytest.mark.parametrize("saves", [0, 1, 2, 3])
def test_a_power_cut_at_any_byte_leaves_the_save_before(library, saves):
    chip = Chip(library, BLANK)
    for value in range(1, saves + 1):
        chip.learn(value)
    for power in range(RECORD_BYTES + 1):
        cut = Chip(library, chip.slots)
        cut.power = power
        cut.learn(77)
        cut.learn(77)  # nor may a second try spoil the sound slot
        value = 77 if power == RECORD_BYTES else saves
        assert cut.after_reset() == (Found.RESTORED if value else Found.NOTHING_STORED, value)


def test_prototypes_belong_to_one_model_and_one_format(library):
    chip, other = Chip(library, BLANK), b"0123456789abcdeX"
    for value in 1, 2, 3:
        chip.learn(value)
    assert chip.after_reset(digest=other) == (Found.OTHER_MODEL, 0)
    successor = Chip(library, chip.slots, other)
    successor.learn(9)
    assert successor.after_reset(digest=other) == (Found.RESTORED, 9)

    newer = struct.pack("<2I", 4, 2) + chip.slots[0][12:]
    chip.slots[0] = struct.pack("<I", zlib.crc32(newer)) + newer
    assert chip.after_reset() == (Found.OTHER_FORMAT, 0)


def compiled(folder, output="embedding", seed=0):
    """Gesture n is a spike on input n, and the model is a rotation."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> turn (float[1, 24] x) => (float[1, 24] {output})'
        f"{{ {output} = MatMul(x, w) }}"
    )
    rotation, _ = np.linalg.qr(np.random.default_rng(seed).normal(size=(24, 24)))
    model.graph.initializer.append(onnx.numpy_helper.from_array(rotation.astype(np.float32), "w"))
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    compile_model(folder / "model.onnx", folder / "build", windows(folder / "all.npz", range(24)))
    return folder / "build"


def windows(path, gestures, labels=None):
    y = np.repeat(gestures, 3)
    x = 1 + np.eye(24)[y] + np.random.default_rng(len(path.name)).normal(0, 0.03, (len(y), 24))
    np.savez(path, x=x, y=y if labels is None else np.repeat(labels, 3))
    return path


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("enrol"))


def test_the_simulator_learns_gestures_and_rejects_a_stranger(build, tmp_path):
    shown, asked = (
        windows(tmp_path / "a.npz", [0, 1, 2, 3]),
        windows(tmp_path / "bb.npz", [3, 0, 9]),
    )
    result = enrol(build, shown, asked)
    assert result.decisions == [3] * 3 + [0] * 3 + [REJECTED] * 3
    assert [c.name for c in result.checks if c.passed] == ["stored", "prototypes", "twin", "float"]
    assert "cannot be predicted: 4, 5" in result.notes[0]


def test_storage_carries_gestures_over_until_the_model_changes(build, tmp_path):
    def run(build, *arguments):
        arguments = build, "--target", "host", "--storage", tmp_path / "flash", *arguments
        result = CliRunner().invoke(commands.app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    asked = windows(tmp_path / "asked.npz", [0, 1, 2, 5])
    run(build, "--inputs", windows(tmp_path / "a.npz", [0, 1, 2]))
    assert "int8: 100.0%" in run(
        build, "--inputs", windows(tmp_path / "b.npz", [5]), "--keep", "--test", asked
    )
    run(build, "--inputs", windows(tmp_path / "c.npz", [0, 1]))
    assert "int8: 50.0%" in run(build, "--test", asked)
    with pytest.raises(InputError, match="belonged to another model"):
        run(compiled(tmp_path / "other", seed=1), "--test", asked)


def test_a_target_that_errs_fails_each_check(build, tmp_path, monkeypatch):
    add = Wearer.add
    monkeypatch.setattr(Wearer, "add", lambda self, label, window: add(self, 1 - label, window))
    monkeypatch.setattr(Wearer, "classify", lambda *_: (0, 1.0))
    shown = windows(tmp_path / "a.npz", [0, 1])
    failed = [c.name for c in enrol(build, shown, shown, "host").checks if not c.passed]
    assert failed == ["prototypes", "twin", "float"]
    monkeypatch.setattr(Wearer, "save", lambda _: None)
    assert not enrol(build, shown, None, "host").checks[0].passed


def test_bad_input_is_refused_before_anything_is_stored(build, tmp_path):
    good, diary = windows(tmp_path / "good.npz", [0, 1]), tmp_path / "diary"
    diary.write_text("mine")
    for arguments, message in [
        ((compiled(tmp_path / "logits", "logits"), good), "named `embedding`"),
        ((build, windows(tmp_path / "one.npz", [4])), "one gesture"),
        ((build, windows(tmp_path / "odd.npz", [0, 1], [0, 1.5])), "from 0 to 63"),
        ((build, good, None, "host", diary), "not a flash image"),
    ]:
        with pytest.raises(InputError, match=message):
            enrol(*arguments)
    assert diary.read_text() == "mine"
