"""What turns a build's sources into firmware: a library's manifests, and a PlatformIO project."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from liteemg.common.documents import require_format
from liteemg.common.files import write_whole

from .boards import Board
from .build import Build, Manifest
from .render import render

PROJECT = "project"
_CONFIGURATION = ("platformio.ini", "CMakeLists.txt", "partitions.csv", "sdkconfig.defaults")
FORMAT_VERSION = 1

_RECORD = ".generated.json"
_OFFERED = ".new"
_PORT = files("liteemg.firmware") / "ports" / "esp_idf"
_APPLICATION = (
    *("application.c", "wire.c", "ble.c", "storage.c"),
    *("liteemg_sensor.h", "sensor.c", "product.c"),
)
_LEAST_OCTAL_PSRAM_BYTES = 8 << 20
_MOST_BUFFER_BYTES_IN_SRAM = 16 << 10


class Settings(NamedTuple):
    """What decides a board's speed, as hil_settings has it."""

    cpu_mhz: int
    dcache_bytes: int
    dcache_line_bytes: int
    icache_bytes: int
    flash_mhz: int
    flash_lines: int
    psram_mhz: int
    psram_lines: int


def planned_settings(board: Board) -> Settings:
    """Espressif's modules have quad PSRAM up to 2 MB, and octal from 8 MB."""
    lines = 8 if board.psram_bytes >= _LEAST_OCTAL_PSRAM_BYTES else 4
    caches = board.dcache_bytes, board.dcache_line_bytes, board.icache_bytes
    psram = (80, lines) if board.psram_bytes else (0, 0)
    return Settings(board.cpu_mhz, *caches, 80, 4, *psram)


def library_files(name: str) -> dict[str, bytes]:
    """With these, a model's sources are an ESP-IDF component, and a library for the others."""
    names = ("CMakeLists.txt", "library.json", "library.properties")
    return {file: _rendered(f"library/{file}", name=name) for file in names}


def main_files(names: Sequence[str], folders: Sequence[str], *port: str) -> dict[str, bytes]:
    """A project's `main`, which builds the models `names` from `folders`, and parts of the port."""
    copied = {f"main/{n}": (_PORT / n).read_bytes() for n in ("liteemg_esp.h", "tasks.c", *port)}
    listing = _rendered("main/CMakeLists.txt", names=names, folders=folders)
    return {"main/CMakeLists.txt": listing, **copied}


def write_example_project(folder: Path, build: Build) -> None:
    """A project in a build's `folder` that only runs a model."""
    manifest = build.manifest
    example = _rendered("main/example.c", manifest=manifest, buffers=_buffers(manifest))
    main = main_files([manifest.name], _from_main(folder, [build.source_folder]))
    main["main/example.c"] = example
    _write_unless_edited(folder / PROJECT, configuration(manifest.board, False) | main)


def write_application_project(
    folder: Path, board: Board, names: Sequence[str], source_folders: Sequence[Path]
) -> None:
    """A project for the application in a build's `folder`, whose models have these `names`."""
    main = main_files(names, _from_main(folder, source_folders), *_APPLICATION)
    main["main/Kconfig.projbuild"] = _rendered("main/Kconfig.projbuild")
    _write_unless_edited(folder / PROJECT, configuration(board, True) | main)


def remove_project(folder: Path) -> None:
    """Remove what was generated, and leave what the user has edited or added."""
    project = folder / PROJECT
    if has_project(folder):
        _write_unless_edited(project, {})
        (project / _RECORD).unlink()
        for each in (project / "main", project):
            with suppress(OSError):  # it holds files of the user's
                each.rmdir()


def has_project(folder: Path) -> bool:
    return bool(_recorded(folder / PROJECT))


def unmerged_files(folder: Path) -> list[Path]:
    """The new versions that wait beside files that the user has edited."""
    project = folder / PROJECT
    offered = (project / f"{name}{_OFFERED}" for name in _recorded(project))
    return [path for path in offered if path.exists()]


def _from_main(folder: Path, source_folders: Sequence[Path]) -> list[str]:
    return [f"../../{each.relative_to(folder).as_posix()}" for each in source_folders]


def _rendered(file: str, **variables: object) -> bytes:
    return render(f"project/{file}.j2", **variables).encode()


def configuration(board: Board, application: bool) -> dict[str, bytes]:
    variables = {"board": board, "settings": planned_settings(board), "application": application}
    return {file: _rendered(file, **variables) for file in _CONFIGURATION}


def _buffers(manifest: Manifest) -> dict[str, bool]:
    """The header's name for each of the caller's buffers, and whether it goes in PSRAM."""
    program, large = manifest.program, {}
    for kind, ports in (("input", program.inputs), ("output", program.outputs)):
        for number, port in enumerate(ports):
            size = program.tensors[port.tensor].shape.size * program.encoding(port).dtype.itemsize
            large[kind if len(ports) == 1 else f"{kind}{number}"] = (
                size > _MOST_BUFFER_BYTES_IN_SRAM
            )
    return large


def _write_unless_edited(project: Path, contents: Mapping[str, bytes]) -> None:
    """A file is ours to replace or remove only while it is just what was last generated."""
    recorded = _recorded(project)
    hashes = {name: content_hash(content) for name, content in contents.items()}
    for name in {*recorded, *contents}:
        path, offered = project / name, project / f"{name}{_OFFERED}"
        if not path.resolve().is_relative_to(project.resolve()):
            continue  # the user has linked it to a file of their own
        present = content_hash(path.read_bytes()) if path.exists() else None
        if present not in (None, recorded.get(name), hashes.get(name)):
            if name in contents and hashes[name] != recorded.get(name):
                write_whole(offered, contents[name])
            continue
        offered.unlink(missing_ok=True)
        if name not in contents:
            path.unlink(missing_ok=True)
        elif present != hashes[name]:  # or its new date would have all of ESP-IDF built again
            write_whole(path, contents[name])
    write_whole(project / _RECORD, json.dumps({"format": FORMAT_VERSION, "files": hashes}).encode())


def _recorded(project: Path) -> dict[str, str]:
    """With no sound record, every file that differs counts as edited."""
    try:
        record = json.loads((project / _RECORD).read_bytes())
        require_format(dict(record), FORMAT_VERSION, project / _RECORD)
        return dict(record["files"])
    except OSError, ValueError, KeyError, TypeError:
        return {}


def content_hash(content: bytes) -> str:
    """Git may have changed the line endings, which is no edit."""
    return sha256(content.replace(b"\r\n", b"\n")).hexdigest()
