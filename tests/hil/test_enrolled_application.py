"""The edge application of a model that gives an embedding, and so decides by prototypes."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from liteemg.cli import stream
from liteemg.codegen.scenarios import Mode
from liteemg.common.errors import InputError
from liteemg.hil.decisions import Settings, Verdict
from liteemg.hil.enrol import enrol
from liteemg.hil.harness import compile_for_host
from liteemg.hil.pipeline import Pipeline
from liteemg.hil.replay import Stream, replay
from liteemg.hil.verify_scenario import verify_scenario
from liteemg.hil.wearer import last_record, read_flash
from support import band

COUNTS, LABELS = band.gestures([0, 1, 2, 0, 3], seconds=1.2)
STREAM = Stream(COUNTS, LABELS)

# Each frame comes with its label, 0 for none. A file is the storage, and an argument means "enrol".
PRODUCT = r"""
#include <stdio.h>
#include "liteemg_port.h"

static int16_t frame[LITEEMG_APP_CHANNELS + 1];
static bool enrolling;

void liteemg_port_decided(const liteemg_decision *decision) {
    printf("%u %u %.9g\n", decision->verdict, decision->label, decision->confidence);
    if (enrolling && frame[LITEEMG_APP_CHANNELS] && decision->verdict != LITEEMG_RESTING)
        liteemg_enrol_add(&liteemg_app_wearer, frame[LITEEMG_APP_CHANNELS], liteemg_app_embedding);
}
void liteemg_port_idle(bool busy) {}
uint32_t liteemg_port_milliseconds(void) { return 0; }
size_t liteemg_port_link_read(uint8_t *data, size_t size) { return 0; }
bool liteemg_port_link_write(const uint8_t *data, size_t size) { return false; }
bool liteemg_port_load(void *data, size_t size) {
    FILE *file = fopen("record", "rb");
    return file && fread(data, size, 1, file);
}
bool liteemg_port_store(const void *data, size_t size) {
    return fwrite(data, size, 1, fopen("record", "wb"));
}
int main(int count, char **arguments) {
    enrolling = count > 1;
    liteemg_app_start();
    while (fread(frame, sizeof frame, 1, stdin))
        for (liteemg_app_acquire(frame, 1); liteemg_app_step();) {}
    return enrolling && !liteemg_enrol_save(&liteemg_app_wearer);
}
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The armband's classifier without its head, and windows of some of its gestures."""
    files = band.write_files(tmp_path_factory.mktemp("band"))
    model = band.classifier()
    model.graph.node.pop()
    model.graph.node[-1].output[0] = "embedding"
    output = onnx.helper.make_tensor_value_info("embedding", onnx.TensorProto.FLOAT, [1, 56])
    model.graph.output[0].CopyFrom(output)
    onnx.save(model, files / "model.onnx")
    x, y = np.load(files / "calibration.npz").values()
    for name, shown in ("first", [2, 3]), ("second", [1, 2]):
        np.savez(files / f"{name}.npz", x=x[np.isin(y, shown)], y=y[np.isin(y, shown)])
    return files


@pytest.fixture(scope="module")
def built(files):
    return band.deploy(files, files / "build", "edge")


@pytest.fixture(scope="module")
def flash(files, built):
    """Both slots are in use, and the later save leaves out gesture 3."""
    for name in "first", "second":
        assert enrol(built.folder, files / f"{name}.npz", None, "host", files / "flash").passed
    return files / "flash"


def outcomes(built, decisions):
    """For each label, the verdicts and classes of the windows that lie within it."""
    application, found = built.application, {}
    for window, outcome in enumerate(decisions):
        end = application.frames_until(window)
        if len(labels := set(LABELS[end - application.frames_until(0) : end])) == 1:
            found.setdefault(labels.pop(), set()).add(outcome)
    return found


def test_after_a_reset_the_simulator_decides_by_what_was_enrolled(built, flash):
    result = replay(built, STREAM, "sim", storage=flash)
    assert result.passed
    decisions = [each.decision for each in result.windows]
    assert outcomes(built, [(each.verdict, each.label) for each in decisions]) == {
        0: {(Verdict.RESTING, 0)},
        1: {(Verdict.DECIDED, 1)},
        2: {(Verdict.DECIDED, 2)},
        3: {(Verdict.REJECTED, 0)},
    }
    twin = Pipeline(built, COUNTS, Settings(), last_record(read_flash(flash), built))
    compared = [each for each in decisions if each.verdict is not Verdict.RESTING]
    expected = [twin.cosines(each.window).max() for each in compared]
    np.testing.assert_allclose([each.confidence for each in compared], expected, atol=1e-3)

    right = result.decided()[0].decision
    wrongs = [{"label": 3}, {"confidence": 0.0}, *({"verdict": Verdict(v)} for v in (4, 5))]
    for wrong in wrongs:
        assert list(twin.differences([replace(right, **wrong)]))
    assert list(Pipeline(built, COUNTS, Settings()).differences([right]))


def test_nothing_is_decided_before_enrolment(files, built):
    result = replay(built, STREAM, "host")
    assert result.passed
    verdicts = {each.decision.verdict for each in result.windows}
    assert verdicts == {Verdict.RESTING, Verdict.NOT_ENROLLED}
    report = verify_scenario(built.folder, files / "calibration.npz", "host", count=4)
    assert report.passed and report.accuracy_int8 is None


def test_serve_prints_the_enrolled_classes(built, flash, tmp_path):
    np.savez(tmp_path / "arm.npz", emg=COUNTS * 0.5, rate=band.RATE)
    arguments = "serve", built.folder, "--target", "host", "--recording", tmp_path / "arm.npz"
    result = CliRunner().invoke(stream.app, list(map(str, (*arguments, "--storage", flash))))
    rows = map(json.loads, result.stdout.splitlines())
    found = outcomes(built, [(row["verdict"], row["class"]) for row in rows])
    assert (found[2], found[3]) == ({("decided", "pinch")}, {("rejected", None)})


def test_a_product_enrols_by_itself_and_another_model_ignores_its_record(files, built, tmp_path):
    def product(deployment):
        (tmp_path / "product.c").write_text(PRODUCT)
        folders = deployment.source_folders
        sources = [tmp_path / "product.c", *(p for f in folders for p in f.glob("*.[cS]"))]
        return compile_for_host(sources, tmp_path, folders, False)

    def run(program, *arguments):
        frames = np.column_stack([COUNTS, LABELS]).astype(np.int16).tobytes()
        printed = subprocess.check_output([program, *arguments], input=frames, cwd=tmp_path)
        return np.loadtxt(printed.decode().splitlines())

    program = product(built)
    assert set(run(program)[:, 0]) == {Verdict.RESTING, Verdict.NOT_ENROLLED}
    run(program, "enrol")
    rows = run(program)
    found = outcomes(built, map(tuple, rows[:, :2]))
    assert [found[label] for label in (1, 2, 3)] == [{(Verdict.DECIDED, n)} for n in (1, 2, 3)]
    twin = Pipeline(built, COUNTS, Settings(), (tmp_path / "record").read_bytes())
    for window in np.flatnonzero(rows[:, 0] != Verdict.RESTING):
        assert rows[window, 2] == pytest.approx(twin.cosines(window).max(), abs=1e-3)

    plainer = band.deploy(files, tmp_path / "plainer", "edge", gated=False, hop=None)
    assert Verdict.DECIDED in run(product(plainer))[:, 0]

    retrained = shutil.copytree(files, tmp_path / "retrained")
    model = onnx.load(retrained / "model.onnx")
    weights = max(model.graph.initializer, key=lambda each: np.prod(each.dims))
    weights.raw_data = onnx.numpy_helper.to_array(weights)[::-1].tobytes()
    onnx.save(model, retrained / "model.onnx")
    other = band.deploy(retrained, tmp_path / "plainer", "edge", gated=False, hop=None)
    assert set(run(product(other))[:, 0]) == {Verdict.NOT_ENROLLED}
    enrol(built.folder, files / "first.npz", None, "host", tmp_path / "flash")
    with pytest.raises(InputError, match="holds no prototypes"):
        replay(other, STREAM, "host", storage=tmp_path / "flash")


def test_what_needs_a_classifier_is_refused(files, built, tmp_path):
    for scenario in "split", "offload":
        with pytest.raises(InputError, match="use --scenario edge"):
            band.deploy(files, tmp_path / "build", scenario)
    for settings, message in (
        (Settings(Mode.OFFLOAD), "not as"),
        (Settings(smoothing=0.5), "smooth"),
    ):
        with pytest.raises(InputError, match=message):
            replay(built, STREAM, "host", settings)
    nameless = band.SENSOR.replace("classes =", "#")
    for text, message in (
        (nameless, "give its `classes`"),
        ("smoothing=0.5" + band.SENSOR, "smooth"),
    ):
        (tmp_path / "bad.toml").write_text(text)
        with pytest.raises(InputError, match=message):
            band.deploy(files, tmp_path / "build", "edge", conditioning=tmp_path / "bad.toml")
