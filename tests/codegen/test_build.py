import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import onnx
import pytest

from liteemg.codegen.compiler import compile_model
from liteemg.codegen.options import Options
from liteemg.codegen.storage import load_build
from liteemg.common.errors import InputError
from support.models import Net

WEIGHTS = np.random.default_rng(0).normal(size=(6, 3))
SAMPLES = np.random.default_rng(1).uniform(-1, 1, (40, 6)).astype(np.float32)


@pytest.fixture
def files(tmp_path):
    net = Net()
    model = net.model(net.op("MatMul", net.input(1, 6, name="in */ ??/\n put"), WEIGHTS))
    model.graph.node[0].name = "*/ #error no comment \\"
    onnx.save(model, tmp_path / "net.onnx")
    np.savez(tmp_path / "samples.npz", x=SAMPLES)
    return tmp_path / "net.onnx", tmp_path / "a bü ild", tmp_path / "samples.npz"


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_two_models_link_into_a_caller_written_from_their_headers(files, tmp_path):
    model, _, samples = files
    builds = [compile_model(model, tmp_path / n, samples, Options(name=n)) for n in ("one", "two")]
    (tmp_path / "main.c").write_text("""
        #include "one.h"
        #include "two.h"
        #include <stdio.h>
        LITEEMG_ALIGNED static uint8_t arena[ONE_ARENA_BYTES];
        LITEEMG_ALIGNED static one_input_t input[ONE_INPUT_CAPACITY];
        LITEEMG_ALIGNED static one_output_t output[ONE_OUTPUT_CAPACITY];
        int main(void) {
            liteemg_context context = {.arena = arena}, askew = {.arena = arena + 1};
            for (int i = 0; i < ONE_INPUT_SIZE; i++)
                input[i] = one_quantise_input(0.3f * i - 0.7f);
            if (one_init(&askew) != LITEEMG_BAD_POINTER || one_init(&context) != LITEEMG_OK ||
                two_run(&context, input, output) != LITEEMG_NOT_INITIALISED ||
                one_run(&context, input, output) != LITEEMG_OK)
                return 1;
            for (int i = 0; i < ONE_OUTPUT_SIZE; i++)
                printf("%f ", one_dequantise_output(output[i]));
        }""")
    command = ["cc", "-Wall", "-Wextra", "-Werror", "-o", tmp_path / "main", tmp_path / "main.c"]
    for build in builds:
        command += ["-I", build.source_folder, f"-Wa,-I{build.source_folder}", *build.sources]
    subprocess.run(command, check=True)
    printed = subprocess.check_output(tmp_path / "main").split()
    expected = (0.3 * np.arange(6) - 0.7) @ WEIGHTS
    assert np.allclose(list(map(float, printed)), expected, atol=0.03)


def test_the_same_input_gives_the_same_sources_and_reads_back(files, tmp_path):
    model, folder, samples = files
    first, second = compile_model(*files), compile_model(model, tmp_path / "again", samples)
    assert contents(first.source_folder) == contents(second.source_folder)
    stored = load_build(folder).manifest
    assert stored.layers == first.manifest.layers
    assert np.array_equal(stored.program.run(SAMPLES), first.manifest.program.run(SAMPLES))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": SAMPLES.T}, r"has shape \(6, 40\), but the model needs \(samples, 6\)"),
        ({"data": SAMPLES}, "no array 'x'.*it holds 'data'"),
        ({"x": SAMPLES[:0]}, "no samples"),
        ({"x": np.where(np.arange(40)[:, None] == 7, np.nan, SAMPLES)}, "NaN.*sample 7"),
        ({"x": SAMPLES, "y": np.zeros(3)}, "number of samples"),
        ({"x": SAMPLES.astype(str)}, "not real numbers"),
        ({"x": SAMPLES.astype(object)}, "other than arrays"),
    ],
)
def test_bad_calibration_leaves_an_earlier_build_whole(files, arrays, message):
    _, folder, samples = files
    compile_model(*files)
    before = contents(folder)
    np.savez(samples, **arrays)
    with pytest.raises(InputError, match=message):
        compile_model(*files)
    assert contents(folder) == before


def test_compiling_again_replaces_only_what_was_generated(files):
    compile_model(*files)
    (files[1] / "src" / "notes.txt").write_text("mine")
    names = {path.name for path in compile_model(*files, Options("other")).source_folder.iterdir()}
    assert {"notes.txt", "other.c"} <= names
    assert "model.c" not in names


def test_a_build_never_replaces_the_users_files(files, tmp_path):
    model, folder, samples = files
    model = model.rename(tmp_path / "model.onnx")
    with pytest.raises(InputError, match=r"is no build, and has its own model\.onnx"):
        compile_model(model, tmp_path, samples)
    build = compile_model(model, folder, samples)
    with pytest.raises(InputError, match="would replace"):
        compile_model(build.float_model, folder, samples)


def test_a_newer_or_damaged_build_is_refused(files):
    manifest = compile_model(*files).folder / "manifest.json"
    document = json.loads(manifest.read_text())
    manifest.write_text(json.dumps({**document, "format": 99}))
    with pytest.raises(InputError, match="build format 99"):
        load_build(files[1])
    manifest.write_text(json.dumps(document)[:200])
    with pytest.raises(InputError, match="damaged"):
        load_build(files[1])
    load_build(compile_model(*files).folder)


@pytest.mark.parametrize("name", ["string", "Signal", "sdkconfig", "hil", "liteemg_app", "main"])
def test_a_name_that_would_hide_a_header_is_refused(name):
    with pytest.raises(InputError, match=f"collide.*such as {name}_net"):
        Options(name)
    assert Options(f"{name}_net").name


def test_a_new_name_does_not_replace_the_users_source(files):
    mine = compile_model(*files).source_folder / "other.c"
    mine.write_text("mine")
    with pytest.raises(InputError, match=r"other\.c is your own"):
        compile_model(*files, Options("other"))
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("renames", [0, 1, 5, 12, 13])
def test_compiling_again_mends_an_interruption(files, monkeypatch, earlier, renames):
    model, folder, samples = files
    expected = contents(compile_model(model, folder.with_name("clean"), samples).source_folder)
    if earlier:
        compile_model(*files, Options(cores=2))
    calls, replace = count(), Path.replace

    def interrupted(path, target):
        if next(calls) == renames:
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupted)
        compile_model(*files)
    with pytest.raises(InputError, match="has not finished"):
        load_build(folder)
    assert contents(compile_model(*files).source_folder) == expected
    assert not list(folder.glob(".liteemg-writ*"))


def test_compiles_into_one_folder_take_turns(files):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: compile_model(*files, Options(f"net{number}")), range(6)))
    build = load_build(files[1])
    (header,) = build.source_folder.glob("net?.h")
    assert build.manifest.digest in header.read_text()
