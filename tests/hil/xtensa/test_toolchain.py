import struct

import pytest

from liteemg.codegen.boards import load_board
from liteemg.common.errors import InputError, TargetError
from liteemg.hil.sim import run_program
from liteemg.hil.xtensa.toolchain import Gcc, build_elf, find_toolchain
from support.xtensa import BOARD, build, function, run


def test_sections_lie_where_esp_idf_puts_them(tmp_path):
    program = """
        #include "sdkconfig.h"
        const int constant = CONFIG_IDF_TARGET_ESP32S3;
        __attribute__((section(".dram1.0"))) const int fast_constant = 2;
        int variable = 3, zero;
        PSRAM int external;
        IRAM void fast(void) {}
        int main(void) {
            const void *places[] = {main, fast, &constant,
                                    &fast_constant, &variable, &zero, &external};
            sim_write(places, sizeof places);
            for (int i = 2; i < 7; i++) SEND(*(int *)places[i]);
        }
    """
    words = struct.unpack("<12I", run(tmp_path, program).stdout)
    assert [word >> 20 for word in words[:7]] == [0x420, 0x403, 0x3C0, 0x3FC, 0x3FC, 0x3FC, 0x3D0]
    assert words[7:] == (1, 2, 3, 0, 0)


def test_calls_and_literals_work_between_all_sections(tmp_path):
    program = """
        int in_flash(int), in_ram(int);
        __attribute__((noinline)) int last(int x) { return x + 1000000; }
        IRAM int middle(int x) { return last(x) + 200000; }
        int main(void) { return in_flash(1); }
    """
    body = "mov a10, a2; call8 {}; movi a3, {}; add a2, a10, a3"
    assembly = function("in_flash", body.format("in_ram", 4000), ".text.odd")
    assembly += ".byte 0\n" + function("in_ram", body.format("middle", 30000))
    assert run(tmp_path, program, assembly).exit_code == 1234001


def test_literals_stay_in_reach_past_256_kb_of_code(tmp_path):
    sources = []
    for index, name in enumerate(["main", "second", "third"]):
        call = f"call8 {['second', 'third'][index]}" if index < 2 else "movi a10, 0"
        body = f"{call}; movi a2, {100000 << index}; add a2, a2, a10"
        sources.append(tmp_path / f"{name}.S")
        sources[-1].write_text(function(name, body, ".text") + ".space 200001\n")
    build_elf(sources, tmp_path / "large.elf", BOARD)
    assert run_program(tmp_path / "large.elf", BOARD).exit_code == 700000


def test_blobs_are_found_beside_the_source_and_in_include_dirs(tmp_path, monkeypatch):
    own, included = tmp_path / "my sources", tmp_path / "more files"
    for folder, name, content in [
        (own, "a", b"ab"),
        (included, "b", b"cd"),
        (tmp_path, "a", b"no"),
    ]:
        folder.mkdir(exist_ok=True)
        (folder / f"{name}.bin").write_bytes(content)
    monkeypatch.chdir(tmp_path)
    assembly = '.section .rodata\n.global blob\nblob: .incbin "a.bin"\n.incbin "b.bin"\n'
    program = "extern const char blob[]; int main(void) { sim_write(blob, 4); }"
    elf = build(own.relative_to(tmp_path), program, assembly, include_dirs=[included])
    assert run_program(elf, BOARD).stdout == b"abcd"


def test_assembly_means_what_it_does_to_gnu_as(tmp_path):
    assembly = """
        .section .rodata
        .global table
        table: .byte 1
        .align 4
        .word 2
        #ifdef LLVM_MC
        .ifdef LLVM_MC
        .byte 3
        .endif
        #endif
    """ + function(
        "main",
        ".begin no-transform\nmovi a10, table; movi a11, 9; call8 sim_write\n.end no-transform",
    )
    assert run(tmp_path, assembly=assembly).stdout == bytes([1, 0, 0, 0, 2, 0, 0, 0, 3])


def test_text_that_looks_like_assembly_stays_text(tmp_path):
    text = "a; call8 b; .word c; ee.zero.qacc"
    assert (
        run(tmp_path, f'int main(void) {{ sim_write("{text}", {len(text)}); }}').stdout.decode()
        == text
    )


def test_stack_arguments_leave_locals_aligned(tmp_path):
    program = """
        volatile uintptr_t seen;
        __attribute__((noinline)) int take(int a, int b, int c, int d, int e, int f, int g) {
            _Alignas(16) char local[16];
            seen = (uintptr_t)local;
            return a + b + c + d + e + f + g + seen % 16 * 100;
        }
        int main(void) { return take(seen, 1, 2, 3, 4, 5, seen + 6); }
    """
    assert run(tmp_path, program).exit_code == 21


def test_products_are_rounded_before_they_are_added(tmp_path):
    program = """
        volatile float x = 1 + 0x1p-12f, y = -1 - 0x1p-11f;
        int main(void) { SEND(x * x + y); SEND(fmaf(x, x, y)); }
    """
    assert struct.unpack("<2f", run(tmp_path, program).stdout) == (0, 2**-24)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("int main(void) { int unused; }", "unused variable"),
        ("int main(void) { char v[sim_cycles() & 7]; sim_write(v, 1); }", "variable length"),
        ("int main(void) { sim_write(__builtin_alloca(8), 1); }", "alloca"),
        (
            "#include <stdarg.h>\n"
            "int f(int n, ...) { va_list v; va_start(v, n); return va_arg(v, int); }",
            "miscompiles va_arg",
        ),
        ("int absent(void); int main(void) { return absent(); }", "undefined reference"),
        ("char big[400000]; int main(void) { sim_write(big, 1); }", "fit in internal SRAM"),
        ("PSRAM char any[1]; int main(void) { sim_write(any, 1); }", "fit in the board's PSRAM"),
        ("const char big[8 << 20] = {1}; int main(void) { sim_write(big, 1); }", "board's flash"),
    ],
)
def test_a_refused_program_leaves_the_earlier_file(tmp_path, program, message):
    (tmp_path / "program.elf").write_text("earlier")
    with pytest.raises(InputError, match=message):
        build(tmp_path, program, board=load_board("n8"))
    assert (tmp_path / "program.elf").read_text() == "earlier"


def test_the_crash_of_clang_on_many_spills_is_explained(tmp_path):
    loads = "".join(f"int x{i} = port;" for i in range(400))
    stores = "".join(f"port = x{i};" for i in range(400))
    with pytest.raises(InputError, match="split the function"):
        build(tmp_path, f"volatile int port; int main(void) {{ {loads} {stores} }}")


def test_without_clang_platformio_s_gcc_is_found_or_the_cure_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PLATFORMIO_CORE_DIR", str(tmp_path))
    with pytest.raises(TargetError, match="install Debian's clang-22"):
        find_toolchain()
    folder = tmp_path / "packages/toolchain-xtensa-esp-elf/bin"
    folder.mkdir(parents=True)
    tools = [folder / f"xtensa-esp32s3-elf-{name}" for name in ("gcc", "ar", "ld")]
    for tool in tools:
        tool.touch(mode=0o755)
    assert find_toolchain() == Gcc(*map(str, tools))
