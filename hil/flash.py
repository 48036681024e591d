"""Build the test firmware with PlatformIO, and put it on a board."""

import os
import shutil
import subprocess
import sysconfig
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from liteemg.codegen.boards import Board
from liteemg.codegen.build import Build
from liteemg.codegen.project import PROJECT, configuration, main_files
from liteemg.codegen.storage import is_deployment
from liteemg.common.errors import TargetError

from .boards import open_port, port_of
from .harness import RUNTIME, board_glue

# Either would disturb the timing, and a radio must never carry the test commands.
_TEST_SETTINGS = b"\nCONFIG_PM_ENABLE=n\nCONFIG_BT_ENABLED=n\n"
_BUILD_SECONDS = 3600  # the first build downloads ESP-IDF and its compiler
_UPLOAD_SECONDS = 900
_REAPPEAR_SECONDS = 10.0
_QUOTED_LINES = 12


@dataclass(frozen=True)
class Firmware:
    """A program for `hil` to speak to: `sources`, the run-time, and its port to ESP-IDF."""

    sources: Mapping[str, bytes]
    board: Board
    folder: Path  # the build whose project has the settings

    @classmethod
    def of_model(cls, build: Build) -> Firmware:
        sources = read_sources(build.source_folder.iterdir(), "model/")
        sources["glue.c"] = board_glue(build.manifest).encode()
        is_gate = build.folder.name == "gate" and is_deployment(build.folder.parent)
        return cls(sources, build.manifest.board, build.folder.parent if is_gate else build.folder)

    def flash(self, name: str) -> None:
        """It is built in the user's cache, where equal settings share ESP-IDF's objects."""
        open_port(name).close()  # rather than find out after the build
        settings = self._settings()
        key = sha256(b"\0".join(settings.values())).hexdigest()[:24]
        staged = user_cache_path("liteemg") / "firmware" / key
        staged.mkdir(parents=True, exist_ok=True)
        with FileLock(staged / "lock"):
            _mirror(staged, settings | self._main())
            _platformio(staged, "build the firmware", _BUILD_SECONDS)
            upload = ("--target", "upload", "--upload-port", port_of(name))
            _platformio(staged, f"flash {name}", _UPLOAD_SECONDS, *upload)
        _await_port(name)

    def _settings(self) -> dict[str, bytes]:
        """The project's own, with whatever the user has changed."""
        settings = configuration(self.board, application=False)
        for file in settings:
            if (path := self.folder / PROJECT / file).exists():
                settings[file] = path.read_bytes()
        settings["sdkconfig.defaults"] += _TEST_SETTINGS
        return settings

    def _main(self) -> dict[str, bytes]:
        """PlatformIO seeks sources again only if the listing changes, so that names them all."""
        folders = sorted({Path(file).parent.as_posix() for file in self.sources} - {"."})
        main = main_files(sorted(self.sources), folders, "wire.c", "storage.c", "test_firmware.c")
        sources = {**read_sources(RUNTIME.iterdir()), **self.sources}
        return main | {f"main/{file}": content for file, content in sources.items()}


def read_sources(paths: Iterable[Path], prefix: str = "") -> dict[str, bytes]:
    return {
        prefix + p.name: p.read_bytes() for p in paths if p.suffix in (".c", ".h", ".S", ".bin")
    }


def _mirror(staged: Path, contents: Mapping[str, bytes]) -> None:
    for path in (staged / "main").rglob("*"):
        if path.is_file() and path.relative_to(staged).as_posix() not in contents:
            path.unlink()
    for file, content in contents.items():
        path = staged / file
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def _platformio(project: Path, purpose: str, seconds: float, *arguments: str) -> None:
    folders = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    if not (pio := shutil.which("pio", path=folders)):
        raise TargetError("no PlatformIO; install liteemg's `boards` extra, or pass --no-flash")
    log = project / "platformio.log"
    with log.open("wb") as output:
        try:
            status = subprocess.run(
                [pio, "run", "--project-dir", project, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=seconds,
            ).returncode
        except subprocess.TimeoutExpired:
            raise TargetError(f"PlatformIO did not {purpose} in {seconds:g} s; see {log}") from None
    if status:
        lines = log.read_text(encoding="utf-8", errors="replace").splitlines()[-_QUOTED_LINES:]
        raise TargetError("\n".join([f"PlatformIO could not {purpose}; {log} ends:", *lines]))


def _await_port(name: str) -> None:
    """The chip's own USB port may vanish for a moment as it restarts."""
    deadline = time.monotonic() + _REAPPEAR_SECONDS
    while True:
        try:
            open_port(name).close()
            return
        except TargetError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
