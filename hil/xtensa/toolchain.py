"""Build programs for the simulated ESP32-S3, with Debian's clang or with Espressif's GCC."""

import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

from liteemg.codegen.boards import Board
from liteemg.common.errors import InputError, TargetError
from liteemg.common.files import replacing
from liteemg.common.parallel import in_parallel

from .build_cache import built_once
from .llvm_dialect import for_llvm
from .memory_map import memory_map

RUNTIME = Path(str(files("liteemg.firmware"))) / "sim"

_C_FLAGS = (
    *("-O2", "-Wall", "-Wextra", "-Werror", "-fno-math-errno"),
    *("-ffp-contract=off", "-ffunction-sections", "-fdata-sections"),
)
# Without these, clang's experimental back end crashes or silently misaligns the stack.
_CLANG_SAFEGUARDS = (
    *("-fomit-frame-pointer", "-fno-unroll-loops", "-Wvla", "-Walloca"),
    '-D__builtin_va_arg(...)=_Pragma("GCC error \\"clang miscompiles va_arg for Xtensa\\"") 0',
)
_FEATURES = (
    *("density", "fp", "loop", "windowed", "bool", "sext", "nsa", "mul16", "mul32", "mul32high"),
    *("div32", "s32c1i", "clamps", "minmax", "threadptr"),
)
_ASSEMBLER_FEATURES = ("mac16", "timers1", "prid", "coprocessor", "exception", "debug")
_MOST_MESSAGE_LINES = 20
_EMPTY_PROGRAM = "#include <stdint.h>\n#include <string.h>\nint main(void) { return 0; }\n"


@dataclass(frozen=True)
class Clang:
    """clang writes assembly, llvm-mc assembles it, and GNU ld for the ESP8266 links it."""

    compiler: str
    assembler: str
    archiver: str
    linker: str
    features: tuple[str, ...] = _FEATURES

    def compile(self, source: Path, output: Path, includes: list[str], flags: list[str]) -> None:
        command = [self.compiler, "--target=xtensa", "-nostdlibinc", *includes, "-o", "-"]
        if source.suffix == ".c":
            command += ["-S", "-fno-integrated-as", *flags, *_CLANG_SAFEGUARDS]
            for feature in self.features:
                command += ["-Xclang", "-target-feature", "-Xclang", f"+{feature}"]
        else:
            # The name stands for itself, so that both #ifdef and .ifdef see it.
            command += ["-E", "-x", "assembler-with-cpp", "-DLLVM_MC=LLVM_MC"]
        assembly = run_tool([*command, source], f"compile {source.name}")
        attributes = ",".join(f"+{name}" for name in (*self.features, *_ASSEMBLER_FEATURES))
        command = [self.assembler, "-triple=xtensa", f"-mattr={attributes}", "-filetype=obj"]
        command += ["--defsym", "LLVM_MC=1", *includes]
        run_tool(
            [*command, "-o", output], f"assemble {source.name}", for_llvm(assembly), output.parent
        )


@dataclass(frozen=True)
class Gcc:
    """Espressif's GCC, whose assembler knows PIE."""

    compiler: str
    archiver: str
    linker: str

    def compile(self, source: Path, output: Path, includes: list[str], flags: list[str]) -> None:
        command = [self.compiler, "-mlongcalls", "-c", *flags, *includes]
        for include in includes:
            command += ["-Xassembler", include]
        run_tool([*command, source, "-o", output], f"compile {source.name}", folder=output.parent)


def find_toolchain() -> Clang | Gcc:
    """Debian's clang 22 if all its parts are here, or else Espressif's GCC."""
    names = ("clang-22", "llvm-mc-22", "xtensa-lx106-elf-ar", "xtensa-lx106-elf-ld")
    compiler, assembler, archiver, linker = map(shutil.which, names)
    if compiler and assembler and archiver and linker:
        return Clang(compiler, assembler, archiver, linker)
    platformio = Path(os.environ.get("PLATFORMIO_CORE_DIR", Path.home() / ".platformio"))
    folders = [*os.get_exec_path(), *sorted(platformio.glob("packages/toolchain-xtensa-esp*/bin"))]
    search_path = os.pathsep.join(map(str, folders))
    compiler, archiver, linker = (
        shutil.which(f"xtensa-esp32s3-elf-{tool}", path=search_path) for tool in ("gcc", "ar", "ld")
    )
    if compiler and archiver and linker:
        return Gcc(compiler, archiver, linker)
    raise TargetError(
        "no Xtensa toolchain; install Debian's clang-22, llvm-22 and binutils-xtensa-lx106, "
        "or put Espressif's xtensa-esp32s3-elf-gcc on PATH"
    )


def host_compiler() -> str:
    """It builds the simulator, and the portable C."""
    if compiler := shutil.which("cc") or shutil.which("gcc") or shutil.which("clang"):
        return compiler
    raise TargetError("no C compiler for the host; install gcc or clang")


def build_elf(
    sources: Sequence[Path],
    elf: Path,
    board: Board,
    include_dirs: Sequence[Path] = (),
    *,
    toolchain: Clang | Gcc | None = None,
) -> None:
    """Compile .c and .S files, and link them, any .o files and firmware/sim into `elf`."""
    toolchain = toolchain or find_toolchain()
    for source in sources:
        if source.suffix not in (".c", ".S", ".o") or not source.is_file():
            raise InputError(f"cannot build {source}: give existing .c, .S or .o files")

    def build(units: Sequence[Path], program: Path) -> None:
        objects = _compile_all(toolchain, units, program.parent, include_dirs, list(_C_FLAGS))
        symbols = [f"--defsym=_{name}={value}" for name, value in memory_map(board).items()]
        command = [toolchain.linker, "--no-relax", "--gc-sections", "-znoexecstack", *symbols]
        inputs = [RUNTIME / "link.ld", *objects, _runtime_library(toolchain)]
        run_tool(
            [*command, "-T", *inputs, "-o", program], f"link {elf.name} for board {board.name}"
        )

    with replacing(elf) as scratch:
        build_or_blame(build, sources, scratch, "the Xtensa toolchain")


def build_or_blame(
    build: Callable[[Sequence[Path], Path], None],
    sources: Sequence[Path],
    program: Path,
    tools: str,
) -> None:
    """A failure is the fault of the sources only if the same tools can build an empty program."""
    try:
        build(sources, program)
    except InputError:
        empty = program.with_name("empty.c")
        empty.write_text(_EMPTY_PROGRAM, encoding="utf-8")
        try:
            build([empty], program)
        except InputError as error:
            raise TargetError(
                f"{tools} cannot build even an empty program; install it again. It {error}"
            ) from None
        raise


@cache
def _runtime_library(toolchain: Clang | Gcc) -> Path:
    def build(library: Path) -> None:
        sources = sorted(RUNTIME.glob("*.[cS]"))
        # Built-ins are off, or the compiler would turn memmove's own loop into a call of it.
        objects = _compile_all(toolchain, sources, library.parent, (), [*_C_FLAGS, "-fno-builtin"])
        run_tool([toolchain.archiver, "rcs", library, *objects], "archive the run-time")

    inputs = [*sorted(RUNTIME.rglob("*.[chS]")), *sorted(Path(__file__).parent.glob("*.py"))]
    identity = f"{toolchain} {Path(toolchain.compiler).stat().st_mtime}".encode()
    return built_once("libsim.a", [identity, *(path.read_bytes() for path in inputs)], build)


def _compile_all(
    toolchain: Clang | Gcc,
    sources: Sequence[Path],
    folder: Path,
    include_dirs: Sequence[Path],
    flags: list[str],
) -> list[Path]:
    def compile_one(index: int) -> Path:
        source = sources[index].absolute()
        if source.suffix == ".o":
            return source
        output = folder.absolute() / f"{index}_{source.stem}.o"
        folders = [source.parent, *include_dirs, RUNTIME, RUNTIME / "include"]
        toolchain.compile(source, output, [f"-I{each.absolute()}" for each in folders], flags)
        return output

    return list(in_parallel(compile_one, range(len(sources))))


def run_tool(
    command: Sequence[str | Path], purpose: str, text: str = "", folder: Path | None = None
) -> str:
    """Assemblers look for an .incbin in the working folder first, so they run in an empty one."""
    try:
        result = subprocess.run(
            command, input=text, capture_output=True, encoding="utf-8", errors="replace", cwd=folder
        )
    except OSError as error:
        raise TargetError(f"cannot run {command[0]} ({error.strerror}); install it again") from None
    if "Cannot scavenge register" in result.stderr:
        raise InputError(
            f"could not {purpose}: clang cannot address a stack frame of over about 1 KB; "
            "split the function, or make its large arrays static"
        )
    if result.returncode != 0:
        message = "\n".join(result.stderr.splitlines()[:_MOST_MESSAGE_LINES])
        silence = f"{command[0]} ended with status {result.returncode}"
        raise InputError(f"could not {purpose}:\n{message or silence}")
    return result.stdout
