"""The application on any target, fed from a recording on a clock that `hil` keeps.

Each step is given the frames that a sensor would have delivered by then, and moves the clock on by
the cycles that it took. firmware/replay/application.c is the other half.
"""

import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from liteemg.codegen.deployment import Deployment
from liteemg.codegen.encoding import Array
from liteemg.codegen.project import content_hash
from liteemg.common.errors import InputError

from .assumptions import LINK_BYTES_PER_SECOND
from .boards import Access
from .decisions import STORED_DECISION, Decision
from .device import Server
from .flash import Firmware, read_sources
from .harness import FIRMWARE, RUNTIME, compile_for_host
from .protocol import Link
from .targets import Target, board_target, process_target, work
from .wearer import last_record, read_flash, record_size
from .xtensa.build_cache import built_lately
from .xtensa.toolchain import build_elf, find_toolchain, host_compiler

CODER_DIGEST = "liteemg_coding.c"
RECORD_BUFFER = 1

_ARRIVAL, _OUTCOME = struct.Struct("<3IH2?"), struct.Struct("<Q4I")
_LINK_BUFFER_BYTES = 4096  # beyond this, a write waits


@contextmanager
def serving(
    deployment: Deployment,
    target: str,
    program: str = "application",
    access: Access | None = None,
    storage: Path | None = None,
) -> Iterator[Server]:
    """Run one of the programs in firmware/replay. A board is flashed only if `access` says so.

    `storage` is the file in which `hil enrol` kept the flash of `sim` or `host`.
    """
    require_own_storage(target, storage)
    record = last_record(read_flash(storage), deployment) if storage else b""
    if record is None:
        raise InputError(
            f"{storage} holds no prototypes for {deployment.folder}; "
            "store them with `hil enrol`, which takes the build of an embedding.onnx"
        )
    digest = deployment.record.digest if program == "application" else CODER_DIGEST
    with (
        prepare_replay(deployment, target, program, access=access) as prepared,
        closing(prepared.open()) as port,
    ):
        server = Server(Link(port), prepared, digest, deployment.record.board)
        server.write(RECORD_BUFFER, record)
        yield server


def require_own_storage(target: str, storage: Path | None) -> None:
    if storage and target not in ("sim", "host"):
        raise InputError("a board has its own flash; leave out --storage")


def stored_record(server: Server, deployment: Deployment) -> bytes | None:
    """The prototypes in the storage of an application that has started, if it has any."""
    if not deployment.application.model.embedding:
        return None
    return last_record(server.read(RECORD_BUFFER, record_size(deployment)), deployment)


@contextmanager
def prepare_replay(
    deployment: Deployment,
    target: str,
    program: str = "application",
    strict: bool = False,
    access: Access | None = None,
) -> Iterator[Target]:
    """As `prepare_target`."""
    board, folders = deployment.record.board, deployment.source_folders
    for path in (deployment.application_folder / name for name in deployment.record.sources):
        if not path.is_file():
            raise InputError(f"{path} is missing; compile {deployment.folder} again")
    operations = sum(work(build.manifest) for build in deployment.builds)
    sources = [deployment.application_folder / "liteemg_coding.c"]
    if program == "application":
        sources = [path for folder in folders for path in sorted(folder.glob("*.[cS]"))]
    names = {path.name for path in sources}
    sources += [path for path in sorted(RUNTIME.glob("*.c")) if path.name not in names]
    sources.append(FIRMWARE / "replay" / f"{program}.c")
    includes = [RUNTIME, FIRMWARE / "include", *folders]
    if target not in ("sim", "host"):
        included = [p for f in includes for p in f.iterdir() if p.suffix in (".h", ".bin")]
        firmware = Firmware(read_sources([*included, *sources]), board, deployment.folder)
        with board_target(target, firmware, operations, access) as prepared:
            yield prepared
        return
    with tempfile.TemporaryDirectory(prefix="liteemg-") as scratch:
        built = Path(scratch, "replay.exe")

        def build() -> Path:
            if target == "host":
                port = FIRMWARE / "ports" / "host.c"
                return compile_for_host([*sources, port], Path(scratch), includes, strict)
            build_elf([*sources, FIRMWARE / "ports" / "simulator.c"], built, board, includes)
            return built

        choices = repr((target, program, strict, board)).encode()
        try:
            built_lately(built, [choices, *_ingredients(target, folders)], build)
        except InputError as error:
            raise _stale(deployment) or error from None
        yield process_target(target, built, board, operations, strict)


def _ingredients(target: str, folders: Iterable[Path]) -> Iterator[bytes]:
    """The compiler, the code that drives it, and every file that it could read."""
    compiler = Path(host_compiler() if target == "host" else find_toolchain().compiler)
    yield f"{compiler} {compiler.stat().st_mtime}".encode()
    here = Path(__file__).parent
    paths = [here / "harness.py", here / "replayed.py", *here.glob("xtensa/*.py")]
    paths += [path for folder in (FIRMWARE, *folders) for path in folder.rglob("*")]
    for path in sorted(path for path in paths if path.is_file() and path.suffix != ".pyc"):
        yield from (path.name.encode(), path.read_bytes())


def _stale(deployment: Deployment) -> InputError | None:
    """Why an application does not build, if another version wrote it and the user did not."""
    recorded = deployment.record.sources
    is_edited = _hashes(deployment.application_folder, recorded) != recorded
    if is_edited or _hashes(FIRMWARE / "app", recorded).items() <= recorded.items():
        return None
    return InputError(
        f"the application in {deployment.folder} is that of another version of liteemg, and does "
        "not build with this one; compile it again"
    )


def _hashes(folder: Path, names: Iterable[str]) -> dict[str, str]:
    paths = (folder / name for name in names)
    return {path.name: content_hash(path.read_bytes()) for path in paths if path.is_file()}


@dataclass(frozen=True)
class Moment:
    """When the device had done its part of a window. All times are in seconds."""

    decision: Decision
    done: float
    delivered: float  # when the link had carried the last of it
    worked: float  # since the start


class ReplayedDevice:
    """A `Connection`. The host target's steps take no time."""

    def __init__(
        self,
        server: Server,
        deployment: Deployment,
        counts: Array,
        link_rate: float = LINK_BYTES_PER_SECOND,
    ) -> None:
        self._server, self._counts, self._link_rate = server, counts, link_rate
        self._rate = deployment.application.rate
        self._block = deployment.application.frames(deployment.application.block_seconds)
        self._fed, self._busy, self._worked, self._link_free = 0, False, 0.0, 0.0
        self.seconds, self.ended, self.health = 0.0, False, 0
        self.link_is_up = True
        self.streaming = True  # False makes a build with a hop compute every window whole
        self.moments: dict[int, Moment] = {}  # by window
        self.answers: list[Decision] = []  # the host's, as the device took them

    def exchange(self, outgoing: bytes) -> bytes:
        if not self._busy:
            self.seconds = max(self.seconds, (self._fed + self._block) / self._rate)
        blocks = int(self.seconds * self._rate + 1e-6) // self._block
        frames = self._counts[self._fed : blocks * self._block]
        self._fed += len(frames)
        outgoing = outgoing if self.link_is_up else b""

        room = self._server.chunk_bytes - _ARRIVAL.size - len(outgoing)
        most = room // self._counts[0].nbytes
        while len(frames) > most:
            self._call(frames[:most], b"", step=False)
            frames = frames[most:]
        link_bytes, decisions = self._call(frames, outgoing, step=True)

        self._link_free = max(self._link_free, self.seconds) + link_bytes / self._link_rate
        for decision in decisions:
            if decision.window in self.moments:
                self.answers.append(decision)
            else:
                moment = Moment(decision, self.seconds, self._link_free, self._worked)
                self.moments[decision.window] = moment
        self.seconds = max(self.seconds, self._link_free - _LINK_BUFFER_BYTES / self._link_rate)
        self.ended = self._fed == len(self._counts) and not self._busy
        return self._server.read(0, link_bytes)

    def _call(self, frames: Array, outgoing: bytes, step: bool) -> tuple[int, list[Decision]]:
        clock = int(1000 * self.seconds) % 2**32
        arrival = (clock, len(frames), len(outgoing), step, self.link_is_up, self.streaming)
        reply = self._server.exchange(_ARRIVAL.pack(*arrival) + frames.tobytes() + outgoing)
        cycles, self.health, busy, link_bytes, count = _OUTCOME.unpack_from(reply)
        self._busy = bool(busy)
        self.seconds += cycles / (1e6 * self._server.megahertz)
        self._worked += cycles / (1e6 * self._server.megahertz)
        offsets = (_OUTCOME.size + STORED_DECISION.size * number for number in range(count))
        return link_bytes, [Decision.unpack(reply, offset) for offset in offsets]
