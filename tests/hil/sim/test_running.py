"""Input and output, the second core, profiles, and the ways in which a run is stopped."""

import struct
import subprocess
from dataclasses import astuple

import pytest

from liteemg.codegen.boards import load_board
from liteemg.common.errors import InputError
from liteemg.hil.sim import ProgramStopped, run_program, simulator_command, stop_error
from support.xtensa import BOARD, build, function, run

SERVER = """
    int main(void) {
        uint8_t byte;
        while (sim_read(&byte, 1)) {
            for (volatile int i = 0; i < byte * 100; i++) {}
            SEND((uint8_t)(byte + 1));
        }
        return -3;
    }
"""


def test_a_server_answers_each_request_and_its_limit_counts_from_the_last(tmp_path):
    elf = build(tmp_path, SERVER)
    command = simulator_command(elf, BOARD, cycle_limit=30000)
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0) as server:
        for _ in range(20):
            server.stdin.write(b"\n")
            assert server.stdout.read(1) == b"\x0b"
        stdout, stderr = server.communicate(b"\xff", timeout=20)
    assert stdout == b""
    assert "in main, on core 0: ran past the limit of 30000 cycles" in str(stop_error(elf, stderr))


def test_a_run_ends_with_its_output_and_exit_code(tmp_path):
    result = run(tmp_path, SERVER, stdin=bytes(range(20)))
    assert (result.stdout, result.exit_code) == (bytes(range(1, 21)), -3)


def test_input_and_output_leave_the_caches_alone(tmp_path):
    program = """
        char buffer[4096] PSRAM;
        IRAM int main(void) { sim_write(buffer, sim_read(buffer, sizeof buffer)); }
    """
    result = run(tmp_path, program, stdin=b"x" * 3000)
    assert (result.stdout, result.split.memory) == (b"x" * 3000, 0)


TWO_CORES = """
    int total;
    volatile int turn;
    void work(void *first) {
        for (int round = first != 0; round < 200; round += 2) {
            while (turn != round) {}
            turn = round + 1;
        }
        for (int i = 0; i < 1000; i++) __atomic_fetch_add(&total, 1, __ATOMIC_SEQ_CST);
    }
    void finish(void *code) { sim_exit(total + (int)code); }
    int main(void) {
        sim_start_core1(work, &total);
        work(0);
        sim_start_core1(finish, (void *)7);
        for (;;) {}
    }
"""


def test_two_cores_meet_through_sram_the_same_way_every_time(tmp_path):
    elf = build(tmp_path, TWO_CORES)
    first, second = (run_program(elf, BOARD, profile=True) for _ in range(2))
    assert first.exit_code == 2007
    assert first == second


def test_counters_and_profile_account_for_every_cycle(tmp_path):
    program = """
        void kernel(const void *from, int count);
        const char weights[6400] ALIGNED = {1};
        IRAM int main(void) {
            sim_counters_t counters[2];
            sim_counters(&counters[0]);
            kernel(weights, 100);
            sim_counters(&counters[1]);
            sim_write(counters, sizeof counters);
        }
    """
    loop = "1: l32i a4, a2, 0; add a4, a4, a4; addi a2, a2, 64; addi a3, a3, -1; bnez a3, 1b"
    result = run(tmp_path, program, function("kernel", loop), profile=True)
    kernel = result.profile["kernel"]
    assert next(iter(result.profile)) == "kernel"
    assert (kernel.issue, kernel.interlock) == (504, 100)
    assert kernel.branch == pytest.approx(200, abs=2)
    assert kernel.total == pytest.approx(100 * 473, rel=0.01)
    assert (
        sum(each.total for each in result.profile.values()) == result.cycles == result.split.total
    )
    totals = struct.unpack("<8Q", result.stdout)
    spent = [after - before for before, after in zip(totals[:4], totals[4:], strict=True)]
    assert spent == pytest.approx(astuple(kernel), abs=16)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ill", "unknown instruction, starting 00 00 00"),
        ("movi a2, 0; l32i a2, a2, 8", "read of 4 bytes at 0x00000008, outside memory"),
        (
            "movi a2, 0x3fcf0000; ee.vst.128.ip q0, a2, 0",
            "write of 16 bytes at 0x3fcf0000, outside",
        ),
        ("movi a2, 0x3fceffff; l32i a2, a2, 0", "read of 4 bytes at 0x3fceffff, outside"),
        ("movi a2, 0x3d800000; l8ui a2, a2, 0", "read of 1 bytes at 0x3d800000, outside"),
        ("movi a2, 0x3c000000; s8i a2, a2, 0", "which is read-only"),
        ("movi a2, culprit; l8ui a2, a2, 0", "whole words only"),
        ("movi a2, 0x3fc90000; jx a2", "jump to 0x3fc90000, where there is no code"),
        ("call8 culprit", "stack overflow"),
        ("movi a2, 20000; sub a2, a1, a2; movsp a1, a2", "stack overflow"),
        ("1: j 1b", "ran past the limit of 100000 cycles"),
        ("movi a2, 0; quou a2, a2, a2", "division by zero"),
        ("movi a0, 0", "damaged a0"),
        ("ee.bitrev q0, a2", "FFT instructions are not simulated"),
        (
            "ee.notq q0, q0; ssai 1; ee.vsl.32 q0, q0; ee.notq q0, q0; ssai 31; ee.vsl.32 q0, q0",
            "overflows",
        ),
    ],
)
def test_a_fault_names_its_address_and_function(tmp_path, body, message):
    program = "void culprit(void); int main(void) { culprit(); }"
    place = r"stopped at 0x4037.... in culprit, on core 0: .*"
    with pytest.raises(ProgramStopped, match=place + message):
        run(tmp_path, program, function("culprit", body), cycle_limit=100000)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("Cache_Start_DCache_Preload(0x3c000000, 65537, 0);", "more than the data cache holds"),
        ("Cache_Start_DCache_Preload(0x3fc90000, 64, 0);", "outside flash and PSRAM"),
        ("sim_write((void *)0x3fc90000, -1);", "outside memory"),
        ("sim_start_core1(0, 0); for (;;) {}", "on core 1: jump to 0x00000000"),
        ("char byte; while (!sim_read(&byte, 1)) {}", "ran past the limit"),
    ],
)
def test_a_bad_request_stops_the_run(tmp_path, statement, message):
    with pytest.raises(ProgramStopped, match=message):
        run(tmp_path, f"int main(void) {{ {statement} }}", cycle_limit=100000)


def test_trampling_a_spilled_window_is_noticed(tmp_path):
    descend = "beqz a2, 1f; addi a10, a2, -1; call8 descend; 1:"
    trample = "movi a10, 10; call8 descend; addi a3, a1, -16; movi a4, 0; s32i a4, a3, 0"
    assembly = function("descend", descend) + function("trample", trample)
    with pytest.raises(ProgramStopped, match=r"in main.*damaged a0"):
        run(tmp_path, assembly=assembly + function("main", "call8 trample"))


def test_files_that_are_no_program_for_the_board_are_refused(tmp_path):
    elf = build(tmp_path, "char byte PSRAM; int main(void) { sim_write(&byte, 1); }")
    with pytest.raises(InputError, match="outside this board's memory"):
        run_program(elf, load_board("n8"))
    for content, message in [
        (elf.read_bytes()[:200], "cut short"),
        (b"text " * 99, "no linked ELF"),
    ]:
        elf.write_bytes(content)
        with pytest.raises(InputError, match=message):
            run_program(elf, BOARD)
    with pytest.raises(InputError, match="cannot be opened"):
        run_program(tmp_path / "absent.elf", BOARD)
