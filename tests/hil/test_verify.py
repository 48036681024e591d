import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from liteemg.codegen.samples import Samples
from liteemg.codegen.storage import load_build
from liteemg.common.errors import InputError, TargetError
from liteemg.hil.device import Observed
from liteemg.hil.exactness import first_mismatch
from liteemg.hil.limits import Limits
from liteemg.hil.page import write_page
from liteemg.hil.verify import verify
from support.checking import build_model
from support.models import Net

TARGETS = ["host", "sim"]


def layer_number(build, name):
    return [layer.name for layer in build.manifest.program.layers].index(name)


def edit(path, pattern, replacement, after=""):
    text = path.read_text()
    start = text.index(after)
    changed, count = re.subn(pattern, replacement, text[start:])
    assert count, f"{path.name} no longer has {pattern}"
    path.write_text(text[:start] + changed)


def failed(report):
    return {check.name: check.detail for check in report.checks if not check.passed}


def test_the_command_reports_time_accuracy_and_outputs(classifier, command, tmp_path):
    before = {p: p.read_bytes() for p in classifier.build.folder.rglob("*") if p.is_file()}
    status, printed = command(
        *("hil", "verify", classifier.build.folder, "--inputs", classifier.inputs),
        *("--json", tmp_path / "r.json", "--junit", tmp_path / "r.xml"),
        *("--save-outputs", tmp_path / "outputs", "--max-ms", 5),
    )
    assert status == 0 and "PASSED on sim" in printed and "32 run on sim" in printed
    result = json.loads((tmp_path / "r.json").read_text())
    assert result["passed"] and result["bit_exact"] and result["timing"] == "simulated"
    assert (result["count"], result["timed_count"], result["evaluated_count"]) == (32, 32, 200)
    assert result["accuracy_float"] == 0.9
    assert result["top1_agreement"] > 0.95 and result["sqnr_db"] > 30
    assert result["latency_ms"] == pytest.approx(result["cycles"] / 240_000)
    assert result["macs"] == 48 * 16 * 36 + 28 * 16 * 96 + 448 * 5
    assert {"target", "sram_bytes", "psram_bytes", "flash_bytes", "accuracy_int8"} < set(result)
    for layer in result["layers"]:
        kinds = ("issue", "interlock", "branch", "memory")
        assert layer["cycles"] == sum(layer[kind] for kind in kinds) > layer["macs"] / 16
    assert sum(each["cycles"] for each in result["layers"]) == pytest.approx(result["cycles"], 0.1)

    np.testing.assert_allclose(np.load(tmp_path / "outputs"), classifier.logits[:32], atol=0.1)
    cases = ElementTree.parse(tmp_path / "r.xml").iter("testcase")
    assert [case.get("name") for case in cases] == ["bit-exact", "sqnr", "agreement", "latency"]
    assert before == {p: p.read_bytes() for p in classifier.build.folder.rglob("*") if p.is_file()}


def test_every_run_starts_from_cold_caches(tmp_path):
    """The weights would fit the cache, but each run takes as long as fetching them again."""
    net = Net()
    product = net.op("MatMul", net.input(1, 128), np.random.default_rng(0).normal(size=(128, 128)))
    build, path = build_model(net.model(product), tmp_path, sram_kb=8, preload=False, board="n8")
    board, weight_bytes = build.manifest.board, sum(x.constant_bytes for x in build.manifest.layers)
    fetching = weight_bytes // board.dcache_line_bytes * board.flash_line_cycles
    report = verify(build, path, count=5, limits=Limits(max_ms=100))
    assert weight_bytes < board.dcache_bytes and report.timed_count == 5
    assert report.cycles > fetching and report.slowest_ms < 1.01 * report.latency_ms
    assert sum(layer.memory for layer in report.layers) > 0.8 * fetching


@pytest.mark.parametrize("target", TARGETS)
def test_a_flipped_weight_byte_is_caught_and_located(classifier, own_build, target):
    number = layer_number(own_build, classifier.second)
    weights = own_build.manifest.program.layers[number].arithmetic.weights
    path = own_build.source_folder / "model_weights.bin"
    blob = bytearray(path.read_bytes())
    blob[blob.index(weights[:, 1, 1, 5].tobytes()) + 3] ^= 0x40
    path.write_bytes(blob)

    report = verify(own_build, classifier.inputs, target)
    assert not report.passed and not report.bit_exact
    assert (report.mismatch.name, report.mismatch.element[2]) == (classifier.second, 3)
    assert 0 < report.mismatch.wrong <= 28  # the pixels of that one channel
    assert f"{classifier.second!r}" in failed(report)["bit-exact"]


@pytest.mark.parametrize("target", TARGETS)
def test_a_wrong_shift_is_caught_and_located(classifier, own_build, command, target, tmp_path):
    number = layer_number(own_build, classifier.second)
    function = f"model_{own_build.manifest.layers[number].kernel}"
    if target == "host":
        edit(own_build.source_folder / "model_kernels.c", r"sum >> ", "sum >> 1 >> ", function)
    else:
        one_more = r"addi \2, \2, 1\n\1\naddi \2, \2, -1"
        shift = r"(ee\.srcmb\.s8\.qacc q\d, (a\d+), 0)"
        edit(own_build.source_folder / "model_pie.S", shift, one_more, function)

    status, printed = command(
        *("hil", "verify", own_build.folder, "--inputs", classifier.inputs, "--target", target),
        *("--junit", tmp_path / "r.xml", "--html", tmp_path / "r.html"),
    )
    assert status == 1
    assert re.search(rf"layer {number}, '{classifier.second}' .* input 0, row 0, column 0", printed)
    (failure,) = ElementTree.parse(tmp_path / "r.xml").iter("failure")
    assert classifier.second in failure.get("message")
    assert f"FAILED on {target}" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("target", "statement", "message"),
    [
        ("host", "if (!context->observe) output[2]++;", "output of the timed run.* channel 2"),
        ("host", "if (!context->observe) return LITEEMG_OK + 2;", "liteemg_status 2"),
        ("host", "*(volatile int *)16 = 0;", "Segmentation fault"),
        ("sim", "*(volatile int *)16 = 0;", "stopped at 0x.* in model_run"),
        ("sim", "((char *)context->arena)[MODEL_ARENA_BYTES] = 0;", "past the end of the arena"),
    ],
)
def test_a_misbehaving_model_fails(classifier, own_build, target, statement, message):
    end = r"return LITEEMG_OK;\s*}\s*\Z"
    edit(own_build.source_folder / "model.c", end, statement + r"\n\g<0>")
    report = verify(own_build, classifier.inputs, target, count=1)
    assert re.search(message, failed(report)["bit-exact"])
    assert json.loads(json.dumps(report.as_dict(), allow_nan=False))["passed"] is False


def test_a_layer_that_is_never_reported_fails(classifier, own_build):
    edit(
        own_build.source_folder / "model.c", r"if \(context->observe", r"\g<0> && step->layer != 1"
    )
    assert re.match(
        "layer 1,.* never reported",
        failed(verify(own_build, classifier.inputs, "host"))["bit-exact"],
    )


def test_stale_firmware_is_refused_by_its_digest(classifier, own_build):
    edit(own_build.source_folder / "model.h", own_build.manifest.digest, "0123456789abcdef")
    with pytest.raises(
        TargetError, match=f"stale.* 0123456789abcdef .*{own_build.manifest.digest}"
    ):
        verify(own_build, classifier.inputs, "host")


def test_a_float_stage_has_a_tolerance_and_later_layers_have_none(classifier):
    manifest = classifier.build.manifest
    program, number = manifest.program, layer_number(classifier.build, classifier.second) - 1
    stage = program.layers[number]

    class FloatStage(type(stage.arithmetic)):
        tolerance = 1

    arithmetic = FloatStage(**{k: v for k, v in vars(stage.arithmetic).items() if k[0] != "_"})
    layers = [replace(x, arithmetic=arithmetic) if x is stage else x for x in program.layers]
    manifest = replace(manifest, program=replace(program, layers=tuple(layers)))
    stored = program.encoding(program.inputs[0]).quantise(classifier.x[:1])
    exact = [values for _, values in program.trace([stored])]

    def mismatch(steps, carried_on):
        own = (exact[number] - steps * np.sign(exact[number])).astype(exact[number].dtype)
        seen = [v for _, v in program.trace([stored], {stage.output: own} if carried_on else None)]
        seen[number] = own
        layers = [Observed(values[0], np.ones(values[0].shape, bool)) for values in seen]
        return first_mismatch(manifest, 0, [stored[0]], layers, {})

    assert mismatch(1, carried_on=True) is None
    assert mismatch(2, carried_on=True).layer == number
    assert mismatch(1, carried_on=False).layer == number + 1


def test_calibration_far_too_small_fails_and_says_why(classifier, tmp_path):
    build, _ = build_model(onnx.load(classifier.build.float_model), tmp_path, [classifier.x / 255])
    report = verify(build, classifier.inputs, "host")
    assert report.bit_exact and report.latency_ms is None and report.timing == "none"
    assert "the inputs saturate" in failed(report)["sqnr"]


def test_each_limit_can_fail(classifier):
    limits = Limits(max_ms=0.001, min_sqnr_db=90, min_agreement=1)
    noisy = Samples([classifier.x[:8] * 1e-4])
    report = verify(classifier.build, noisy, limits=limits)
    assert report.bit_exact and set(failed(report)) == {"sqnr", "agreement", "latency"}
    assert "the inputs are too small" in report.notes[0]


def test_a_reference_is_compared_with_the_target(classifier):
    def run(reference):
        return verify(classifier.build, classifier.inputs, "host", 4, reference=reference)

    right = run(lambda batch: classifier.logits[: len(batch)])
    assert right.passed and right.reference_sqnr_db == pytest.approx(right.sqnr_db)
    assert set(failed(run(lambda batch: classifier.logits[4 : 4 + len(batch)]))) == {"reference"}
    with pytest.raises(InputError, match="gives 3 values"):
        run(lambda batch: np.zeros((len(batch), 3)))


def test_a_large_input_lies_in_psram_and_two_cores_agree(tmp_path):
    net = Net()
    wide, narrow = net.input(1, 400_000), net.input(1, 16, 24, 4)
    part = net.op("Slice", wide, [399_990], [400_000], [1])
    image = net.op("Conv", narrow, np.random.default_rng(0).standard_normal((16, 16, 3, 3)))
    random = np.random.default_rng(1)
    inputs = [random.standard_normal((2, *shape)) for shape in [(1, 400_000), (1, 16, 24, 4)]]
    build, path = build_model(net.model(part, image), tmp_path, inputs, cores=2)
    for target in TARGETS:
        report = verify(build, path, target)
        assert report.passed and report.io_psram_bytes >= 400_000 > report.io_sram_bytes > 1536
        assert report.sram_bytes == build.manifest.memory.sram_bytes


def test_a_model_with_integer_ports_takes_real_numbers(tmp_path):
    net = Net()
    real = net.op(
        "DequantizeLinear", net.input(1, 20, dtype=onnx.TensorProto.UINT8), 0.05, np.uint8(100)
    )
    output = net.op("QuantizeLinear", net.op("Relu", real), 0.025, np.uint8(7))
    build, path = build_model(net.model(output), tmp_path, calibrate=False)
    report = verify(build, path, "host")
    assert report.passed and report.sqnr_db > 60
    np.testing.assert_allclose(report.outputs, np.load(path)["x0"][:, 0].clip(0), atol=0.026)


def test_names_stay_text_in_junit_and_the_page(tmp_path):
    name = '</title><script>alert("&")</script>\x1b\x01'
    net = Net()
    net.op("Tanh", net.input(1, 3))
    net.nodes[0].name = net.nodes[0].output[0] = name
    build, path = build_model(net.model(name), tmp_path)
    report = verify(build, path, "host", limits=Limits(min_sqnr_db=199))
    report.write_junit(tmp_path / "r.xml")
    assert "<script>" in ElementTree.parse(tmp_path / "r.xml").find(".//failure").text
    write_page(report, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "\x1b" not in page


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--count 0", 2, "at least 1"),
        ("--max-ms nan", 2, "above 0"),
        ("--target host --max-ms 5", 2, "no timing"),
        ("--min-agreement 97", 2, "from 0 to 1"),
        ("--inputs {folder}/missing.npz", 2, "missing.npz"),
        ("--inputs {folder}/wrong.npy", 2, "the model needs"),
        ("--save-outputs {inputs}", 2, "is an input"),
        ("--json {build}/manifest.json", 2, "is an input"),
        ("--json {build}/src/model.c", 2, "is an input"),
        ("--json {folder}/r --junit {folder}/r", 2, "named twice"),
        ("--json {folder}", 2, "is a folder"),
        ("--target {folder}/no-port", 3, "cannot open target"),
    ],
)
def test_bad_usage_gets_a_message_and_its_status(
    classifier, command, tmp_path, options, status, message
):
    np.save(tmp_path / "wrong.npy", np.zeros((3, 7)))
    places = {"folder": tmp_path, "inputs": classifier.inputs, "build": classifier.build.folder}
    extra = [word.format(**places) for word in options.split()]
    found, printed = command("hil", "verify", places["build"], "--inputs", places["inputs"], *extra)
    assert found == status and message in printed and len(printed.splitlines()) <= 2
    assert load_build(classifier.build.folder).manifest.digest == classifier.build.manifest.digest


@pytest.mark.parametrize("target", TARGETS)
def test_a_missing_compiler_is_status_3(classifier, command, monkeypatch, tmp_path, target):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PLATFORMIO_CORE_DIR", str(tmp_path))
    arguments = classifier.build.folder, "--inputs", classifier.inputs, "--target", target
    status, printed = command("hil", "verify", *arguments)
    assert status == 3 and "install" in printed


@pytest.mark.parametrize(("target", "tool"), [("host", "cc"), ("sim", "xtensa-lx106-elf-ld")])
def test_a_broken_tool_is_told_from_a_broken_source(
    classifier, own_build, command, monkeypatch, tmp_path, target, tool
):
    (own_build.source_folder / "model.c").write_text("int unfinished(")
    options = "--inputs", classifier.inputs, "--target", target
    status, printed = command("hil", "verify", own_build.folder, *options)
    assert status == 2 and "model.c" in printed

    (tmp_path / tool).write_text("#!/bin/sh\necho no libz.so >&2; exit 127")
    (tmp_path / tool).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    status, printed = command("hil", "verify", classifier.build.folder, *options)
    assert status == 3 and "install it again" in printed and "no libz.so" in printed


@pytest.mark.parametrize("shape", [(1, 4, 8, 6), (1, 4, 8, 7), (1, 4, 8)])
def test_another_float_model_in_the_build_is_refused(classifier, own_build, shape):
    net = Net()
    other = net.model(net.op("Relu", net.input(*shape)))
    name = own_build.manifest.program.outputs[0].name
    other.graph.output[0].name = other.graph.node[0].output[0] = name
    own_build.float_model.write_bytes(other.SerializeToString())
    with pytest.raises(InputError, match="not this build's model"):
        verify(own_build, classifier.inputs, "host", count=1)


def test_a_float_model_that_gives_nan_cannot_pass(tmp_path):
    net, positive = Net(), np.random.default_rng(0).uniform(1, 2, (8, 1, 5))
    build, _ = build_model(net.model(net.op("Log", net.input(1, 5))), tmp_path, [positive])
    positive[3, 0, 1] = -1
    report = verify(build, Samples([positive]), "host")
    assert report.bit_exact and "NaN or an infinity in 'log0' on input 3" in failed(report)["sqnr"]
    assert report.as_dict()["sqnr_db"] is None
    write_page(report, tmp_path / "r.html")


@pytest.mark.parametrize(
    ("content", "cause"), [("junk", "Exec format"), ("#!/bin/sh\nexit 7", "ended with status 7")]
)
def test_a_compiler_that_is_damaged_or_silent_is_the_machines_fault(
    classifier, command, monkeypatch, tmp_path, content, cause
):
    (tmp_path / "cc").write_text(content)
    (tmp_path / "cc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    given = classifier.build.folder, "--inputs", classifier.inputs
    status, printed = command("hil", "verify", *given, "--target", "host")
    assert status == 3 and cause in printed and "install it again" in printed
