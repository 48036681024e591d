"""Partitioning, and what a build with a scenario holds."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

from liteemg.codegen.application import describe_application
from liteemg.codegen.compiler import compile_model
from liteemg.codegen.deployment import load_deployment
from liteemg.codegen.load import simplify
from liteemg.codegen.model_file import ModelFile
from liteemg.codegen.partition import find_cut
from liteemg.codegen.scenarios import Mode, scenario_named
from liteemg.common.conditioning import Metadata
from liteemg.common.errors import InputError
from liteemg.hil.verify_scenario import verify_scenario
from support import band
from support.models import Net
from support.shared import shared_file


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return band.write_files(tmp_path_factory.mktemp("band"))


def run(path, x):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def listing(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


def test_scenarios_go_by_name_or_by_the_papers_letter():
    assert [scenario_named(name) for name in ("A", "b", "Edge")] == list(Mode)[:3]
    with pytest.raises(InputError, match="offload"):
        scenario_named("record")


def test_the_halves_make_the_whole(files, tmp_path):
    split = band.deploy(files, tmp_path, "split")
    x = np.random.default_rng(0).normal(size=(1, 4, band.WINDOW)).astype(np.float32)
    tokens = run(split.model.float_model, x)
    assert tokens.size == split.tokens.bytes == 56 * 40
    onnx.checker.check_model(split.host_half, full_check=True)
    np.testing.assert_allclose(run(split.host_half, tokens), run(files / "model.onnx", x), 1e-5)


def test_the_papers_model_is_cut_after_its_tokenizer():
    source = ModelFile.read(shared_file("models/liteemg_fm/model.onnx")).source
    assert source.shapes[find_cut(source)] == (1, 512, 8, 6)


def test_no_cut_crosses_a_residual():
    net = Net()
    first = net.op("Conv", net.input(1, 2, 16), np.ones((8, 2, 1)))
    narrow = net.op("Conv", first, np.ones((1, 8, 1)))
    joined = net.op("Add", first, net.op("Conv", narrow, np.ones((8, 1, 1))))
    source = simplify(net.model(net.op("Conv", joined, np.ones((2, 8, 1)))))
    assert find_cut(source) == first
    assert find_cut(source, joined) == joined
    with pytest.raises(InputError, match=f"'{first}', '{joined}'"):
        find_cut(source, narrow)


@pytest.mark.parametrize("scenario", ["split", "edge"])
@pytest.mark.parametrize(("axis", "second"), [(1, (5, 2, 1, 1)), (2, (8, 2, 3, 1))])
def test_a_concatenation_can_be_the_cut(tmp_path, scenario, axis, second):
    net, random = Net(), np.random.default_rng(0)
    x = net.input(1, 2, 3, 40)
    branches = [net.op("Conv", x, random.normal(size=shape)) for shape in ((8, 2, 1, 1), second)]
    joined = net.op("Concat", *branches, axis=axis)
    model = net.model(net.op("MatMul", joined, random.normal(size=(40, 2))))
    onnx.save(model, tmp_path / "model.onnx")
    x = random.normal(size=(16, 2, 3, 40)).astype(np.float32)
    np.savez(tmp_path / "calibration.npz", x=x)
    built = band.deploy(tmp_path, tmp_path / "build", scenario, False, None, joined, hop=None)
    assert built.tokens.steps > 1
    assert verify_scenario(built.folder, tmp_path / "calibration.npz", "host", count=2).passed


def test_the_host_may_run_what_has_no_kernel(files, tmp_path):
    model = band.classifier()
    model.graph.node.append(onnx.helper.make_node("Softmax", [model.graph.output[0].name], ["p"]))
    model.graph.node.append(onnx.helper.make_node("Hardmax", ["p"], ["choice"]))
    model.graph.output[0].name = "choice"
    onnx.save(model, band.write_files(tmp_path) / "model.onnx")
    assert band.deploy(tmp_path, tmp_path / "build", "split", gated=False).tokens
    with pytest.raises(InputError, match="Hardmax"):
        band.deploy(tmp_path, tmp_path / "build", "edge", gated=False)


def test_compiling_again_leaves_only_what_the_scenario_needs_and_the_users_files(files, tmp_path):
    build = tmp_path / "build"
    band.deploy(files, build, "split")
    (build / "app" / "mine.txt").write_text("kept")
    offload = band.deploy(files, build, "offload", gated=False)
    assert offload.builds == []
    assert not [name for name in listing(build) if "weights" in name or "tokens" in name]
    compile_model(files / "model.onnx", build, files / "calibration.npz")
    compile_model(files / "model.onnx", tmp_path / "plain", files / "calibration.npz")
    assert listing(build) >= listing(tmp_path / "plain") | {"app/mine.txt"}
    assert not [name for name in listing(build) if "liteemg_app" in name or "host.onnx" in name]
    with pytest.raises(InputError, match="has no scenario"):
        load_deployment(build)


def test_a_build_never_replaces_a_strangers_folder_or_its_own_input(files, tmp_path):
    (tmp_path / "app").mkdir()
    with pytest.raises(InputError, match="its own app"):
        band.deploy(files, tmp_path, "edge")
    offload = band.deploy(files, tmp_path / "build", "offload", gated=False)
    with pytest.raises(InputError, match="would replace"):
        compile_model(offload.host_half, offload.folder)


def test_the_gate_and_the_application_share_the_budget(files, tmp_path):
    edge = band.deploy(files, tmp_path, "edge", sram_kb=20, name="arm")
    assert [build.manifest.name for build in edge.builds] == ["arm", "arm_gate"]
    models = sum(build.manifest.memory.sram_bytes for build in edge.builds)
    assert models < edge.record.memory.sram_bytes <= 20 * 1024
    with pytest.raises(InputError, match=r"take \d+ KB of SRAM .* there are 20"):
        band.deploy(files, tmp_path, "edge", sram_kb=20, board="n8")
    assert load_deployment(tmp_path).record == edge.record


def test_too_little_sram_is_refused_with_the_scenarios_own_default(tmp_path):
    net = Net()
    wide = net.op("Conv", net.input(1, 4, 2600), np.ones((128, 4, 1)))
    onnx.save(net.model(net.op("MatMul", wide, np.ones((2600, 1)))), tmp_path / "model.onnx")
    np.savez(tmp_path / "calibration.npz", x=np.ones((2, 4, 2600)))
    with pytest.raises(InputError, match="the budget is 240 KB"):
        band.deploy(tmp_path, tmp_path / "build", "edge", False, None, board="n8", hop=None)


def test_a_newer_or_damaged_build_is_refused(files, tmp_path):
    band.deploy(files, tmp_path, "offload", gated=False)
    record = json.loads((tmp_path / "deployment.json").read_text())
    for change, message in (({"format": 2}, "format 2"), ({"scenario": 9}, "damaged")):
        (tmp_path / "deployment.json").write_text(json.dumps(record | change))
        with pytest.raises(InputError, match=message):
            load_deployment(tmp_path)


def describe(files, path, text, model="model.onnx", gate=None):
    path.write_text(text, encoding="utf-8")
    return describe_application(ModelFile.read(files / model), gate, path, None)


def test_metadata_needs_no_file_and_a_file_overrides_it(files, tmp_path):
    stated = describe(
        files, tmp_path / "a.toml", "\ufeff" + band.SENSOR.replace("\n", "\r\n")
    ).model
    metadata = Metadata(
        task="gesture", classes=stated.classes, rest=0, conditioning=stated.conditioning
    )
    model = band.classifier()
    onnx.helper.set_model_props(model, {"liteemg": metadata.model_dump_json()})
    onnx.save(model, tmp_path / "known.onnx")
    assert (
        describe_application(ModelFile.read(tmp_path / "known.onnx"), None, None, None).model
        == stated
    )
    faster = describe(tmp_path, tmp_path / "b.toml", "rate = 1000", "known.onnx").model.conditioning
    assert (faster.filter.up, faster.filter.down, faster.channels) == (1, 2, (3, 0, 1))
    with pytest.raises(InputError, match="trained on 4 channels, and the sensor has 8"):
        describe(tmp_path, tmp_path / "c.toml", "channels = 8", "known.onnx")
    with pytest.raises(InputError, match=r"give its `high_pass` under \[gate\]"):
        describe(
            tmp_path, tmp_path / "d.toml", "", "known.onnx", ModelFile.read(files / "gate.onnx")
        )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rate = 400", "", "sensor's `rate`"),
        ("rate = 400", "rate = nan", "`rate`"),
        ("rate = 400", "rate = 400\nformat = 2", "format 2"),
        ("rate = 400", "rate == 400", "not TOML"),
        ("gain = 0.5", "gian = 0.5", "no such setting"),
        ("gain = 0.5", "smoothing = 1", "`smoothing`"),
        ("gain = 0.5", "hop_seconds = 5", "longer than the window"),
        ("[-2048, 2047]", "[2047, 0]", "`limits`"),
        ("channels = 4", "channels = 40", "up to 32"),
        ("[4, 1, 2]", "[5, 1, 2]", "numbered from 1 to 4"),
        ("[50, 50, 50]", "[50, 50]", "each of 3 rows"),
        ("high_pass = 20", "high_pass = 300", "leaves nothing"),
        ("'wave'", "'wave', 'more'", "list 4 `classes`"),
    ],
)
def test_a_wrong_conditioning_file_is_refused_by_its_cause(files, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        describe(files, tmp_path / "sensor.toml", band.SENSOR.replace(old, new))
