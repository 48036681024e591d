import csv
import json
import os
import re
import subprocess
import sys

import pytest

from liteemg.codegen.compiler import compile_model
from liteemg.codegen.options import Options
from liteemg.codegen.project import unmerged_files
from liteemg.common.errors import InputError
from support import band


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return band.write_files(tmp_path_factory.mktemp("band"))


@pytest.fixture
def compile_plain(files, tmp_path):
    def run(model="model.onnx", **options):
        samples = files / "calibration.npz"
        return compile_model(files / model, tmp_path / "build", samples, Options(**options))

    return run


def add(path, text):
    path.write_text(path.read_text() + text)
    return path.read_text()


def test_platformio_reads_the_project_and_the_library(compile_plain, tmp_path):
    from platformio.package.manifest.parser import ManifestParserFactory
    from platformio.package.manifest.schema import ManifestSchema
    from platformio.project.config import ProjectConfig

    build = compile_plain(board="n8r8")
    offline = {
        "PLATFORMIO_CORE_DIR": str(tmp_path / "pio"),
        "PLATFORMIO_SETTING_ENABLE_TELEMETRY": "no",
        "PLATFORMIO_DISABLE_UPGRADE_CHECK": "true",
        "PLATFORMIO_SETTING_CHECK_PLATFORMIO_INTERVAL": "100000",
    }
    command = [sys.executable, "-m", "platformio", "project", "config", "--lint", "--json-output"]
    found = subprocess.check_output(command, cwd=build.folder / "project", env=os.environ | offline)
    assert re.sub(rb"[\s'\"]", b"", found) == b"{errors:[],warnings:[]}"
    config = ProjectConfig(str(build.folder / "project/platformio.ini"))
    assert (
        build.folder / "project" / config.getraw("platformio", "src_dir") / "example.c"
    ).exists()
    for name in ("library.json", "library.properties"):
        manifest = ManifestParserFactory.new_from_file(str(build.source_folder / name)).as_dict()
        assert ManifestSchema().load_manifest(manifest)["name"] == "model"


@pytest.mark.parametrize(("board", "megabytes"), [("n8", 8), ("n16r8", 16)])
def test_the_partitions_fill_the_flash(compile_plain, board, megabytes):
    project = compile_plain(board=board).folder / "project"
    lines = (project / "partitions.csv").read_text().splitlines()
    end = 0x9000
    for *_, offset, size in csv.reader(line for line in lines if line[0] != "#"):
        assert int(offset, 16) == end
        end += int(size, 16)
    settings = (project / "sdkconfig.defaults").read_text()
    assert end == megabytes << 20 and f"FLASHSIZE_{megabytes}MB=y" in settings
    assert ("CONFIG_SPIRAM_MODE_OCT=y" in settings) == (board == "n16r8")


def test_new_weights_change_the_file_that_includes_them(compile_plain):
    def contents(**options):
        folder = compile_plain(**options).source_folder
        return [(folder / f"model_weights.{kind}").read_bytes() for kind in ("bin", "S")]

    first, second = contents(), contents(wide=("conv*",))
    assert first[0] != second[0] and first[1] != second[1]


def test_edited_files_are_kept_and_the_others_follow_the_build(compile_plain):
    folder = compile_plain().folder
    project = folder / "project"
    settings = add(project / "sdkconfig.defaults", "CONFIG_MINE=y\n")
    ini = project / "platformio.ini"
    ini.write_bytes(ini.read_bytes().replace(b"\n", b"\r\n"))
    untouched = (project / "main/tasks.c").stat().st_mtime_ns

    compile_plain()
    assert not unmerged_files(folder)
    for _ in range(2):
        compile_plain(board="n8")
        assert (project / "sdkconfig.defaults").read_text() == settings
        [offered] = unmerged_files(folder)
        assert "FLASHSIZE_8MB" in offered.read_text() and "= 8MB" in ini.read_text()
    assert (project / "main/tasks.c").stat().st_mtime_ns == untouched

    offered.unlink()
    compile_plain(board="n8")
    assert not unmerged_files(folder)
    (project / ".generated.json").write_text("damaged")
    compile_plain(board="n8")
    assert (project / "sdkconfig.defaults").read_text() == settings


def test_a_driver_outlasts_any_change_of_scenario(files, compile_plain):
    folder = compile_plain().folder
    main = folder / "project/main"
    deployment = band.deploy(files, folder, "edge")
    listed = re.search(r"set\(folders \. (.*)\)", (main / "CMakeLists.txt").read_text())[1]
    assert [(main / name).resolve() for name in listed.split()] == deployment.source_folders
    assert not (main / "example.c").exists()

    driver = add(main / "sensor.c", "/* mine */\n")
    compile_plain()
    assert not (main / "ble.c").exists()
    band.deploy(files, folder, "offload")
    assert (main / "sensor.c").read_text() == driver and (main / "ble.c").exists()


def test_an_edited_generated_source_stops_the_compiler(files, tmp_path):
    band.deploy(files, tmp_path, "edge")
    for name in ("src/model.c", "gate/src/model_gate.c", "app/liteemg_app.c"):
        edited = add(tmp_path / name, "/* mine */\n")
        with pytest.raises(InputError, match=f"{name} has been edited"):
            band.deploy(files, tmp_path, "edge")
        assert (tmp_path / name).read_text() == edited
        (tmp_path / name).unlink()
    band.deploy(files, tmp_path, "edge")


def test_a_newer_project_is_refused(compile_plain):
    record = compile_plain().folder / "project/.generated.json"
    record.write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="format 2"):
        compile_plain()
