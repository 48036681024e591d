"""The cycle model, against figures that others measured on silicon; docs/simulator.md has them."""

import struct
from dataclasses import replace

import pytest

from support.xtensa import BOARD, function, run

MAC = "ee.vsmulas.s8.qacc.ld.incp q{0}, a2, q{0}, q7, 0"
# Code, and its cycles. a2 points into SRAM, a3 holds 100 and a4 holds 1.
SEQUENCES = [
    ("add a5, a3, a3; add a5, a5, a5; min a5, a5, a3", 3),
    ("l32i a5, a2, 0; add a6, a5, a5", 3),
    ("l32i a5, a2, 0; nop; add a6, a5, a5", 3),
    ("mull a5, a3, a3; mull a6, a3, a3", 2),
    ("mull a5, a3, a3; add a6, a5, a5", 3),
    ("beqz a3, 1f; 1:", 1),
    ("bnez a3, 1f; .byte 0; 1:", 3),
    ("bnez a3, 1f; 1:", 4),  # lands across a fetch word
    ("movi a5, 1f; jx a5; .byte 0, 0; 1:", 6),
    ("loop a4, 1f; nop.n; 1: j 2f; 2:", 5),
    ("nop.n; nop; loop a3, 1f; nop; nop; 1:", 3 + 200 + 1),
    ("loop a3, 1f; nop; nop; 1:", 1 + 200 + 1 + 99),  # its body starts across a fetch word
    ("nop.n; call8 .Lleaf; nop", 2 + 7),
    ("s32c1i a5, a2, 0", 6),
    ("add.s f0, f1, f2; mul.s f3, f1, f2; madd.s f4, f1, f2", 3),
    ("madd.s f0, f1, f2; madd.s f0, f1, f2", 5),
    ("add.s f0, f1, f2; ssi f0, a2, 0", 5),
    ("add.s f0, f1, f2; ee.stf.64.ip f1, f0, a2, 0", 5),
    ("add.s f0, f1, f2; j 1f; .byte 0, 0; 1: add.s f0, f0, f0", 5),
    ("ee.ldf.128.ip f3, f2, f1, f0, a2, 0; madd.s f4, f0, f1", 2),
    ("trunc.s a5, f0, 0; add a5, a5, a5", 5),
    ("ee.vld.128.ip q0, a2, 16; ee.vld.128.ip q1, a2, 16; ee.notq q2, q0", 3),
    ("ee.vld.128.ip q0, a2, 16; ee.vst.128.ip q0, a2, 16", 3),
    ("ee.vld.128.ip q0, a2, 16; st.qr q0, a2, 0", 2),
    ("ee.vmul.s8 q0, q1, q2; ee.vadds.s8 q3, q0, q0; ee.vmax.s8 q4, q3, q3", 4),
    ("ee.vmul.s8 q0, q1, q2; ee.cmul.s16 q0, q1, q2, 0", 2),
    (f".rept 8; {MAC.format(0)}; {MAC.format(1)}; .endr", 16),
    (f".rept 8; {MAC.format(0)}; .endr", 15),
    (".rept 8; ee.vmulas.s8.accx q0, q1; .endr", 8),
    ("ee.vmulas.s8.qacc q0, q1; ee.st.qacc_l.l.128.ip a2, 0", 3),
    ("ee.vmulas.s8.qacc q0, q1; ee.srcmb.s8.qacc q2, a4, 0; ee.vst.128.ip q2, a2, 0", 4),
    ("ee.vadds.s8 q0, q1, q2; ee.srcmb.s8.qacc q3, a4, 0", 3),
    ("ee.vcmp.lt.s8 q0, q1, q2; ee.srs.accx a5, a4, 0", 3),
    ("ee.andq q0, q1, q2; ee.srcmb.s8.qacc q3, a4, 0", 2),
    ("ee.ld.qacc_l.l.128.ip a2, 16; ee.ld.qacc_l.h.32.ip a2, 16", 3),
    ("ee.ld.qacc_l.l.128.ip a2, 16; ee.ld.qacc_h.l.128.ip a2, 16; ee.vmulas.s8.qacc q0, q1", 3),
    ("ee.ldqa.s8.128.ip a2, 16; ee.srcmb.s8.qacc q3, a4, 0", 3),
    ("ee.mov.s8.qacc q0; ee.srcmb.s8.qacc q3, a4, 0", 2),
    ("ee.vmulas.s8.accx q0, q1; rur.accx_0 a5; add a5, a5, a5", 5),
]


def words(result):
    return list(struct.unpack(f"<{len(result.stdout) // 4}I", result.stdout))


def test_interlocks_and_branches(tmp_path):
    assembly = ".section .iram1\n.Lleaf: entry a1, 16; retw.n\n"
    program = "char area[1024] ALIGNED;\n"
    calls = ""
    for index, (code, _) in enumerate(SEQUENCES):
        timed = f"nop; nop.n; rsr.ccount a7\n{code}\nrsr.ccount a2; sub a2, a2, a7; addi a2, a2, -1"
        assembly += function(f"timed{index}", timed)
        program += f"int timed{index}(void *, int, int);\n"
        calls += f"SEND(timed{index}(area, 100, 1));\n"
    found = words(run(tmp_path, f"{program} int main(void) {{ {calls} }}", assembly))
    assert [(code, cycles) for (code, _), cycles in zip(SEQUENCES, found, strict=True)] == SEQUENCES


def repeated(name, body):
    return function(name, f"nop; nop.n; loop a4, 1f\n{body}\n1:")


LOAD, STORE = "ee.vld.128.ip q{}, a3, 16;", "ee.vst.128.ip q{}, a2, 16;"
LOOPS = (
    repeated("copy16", LOAD.format(0) + STORE.format(0))
    + repeated("copy32", LOAD.format(0) + LOAD.format(1) + STORE.format(0) + STORE.format(1))
    + repeated("copy2", "l16ui a5, a3, 0; addi a3, a3, 2; s16i a5, a2, 0; addi a2, a2, 2")
    + repeated("copy1", "l8ui a5, a3, 0; nop; addi a3, a3, 1; s8i a5, a2, 0; addi a2, a2, 1")
    + repeated("read16", LOAD.format(0))
    + repeated("idle", "nop")
)
MEMORIES = """
    typedef void Loop(void *to, const void *from, int count);
    Loop copy16, copy32, copy2, copy1, read16, idle;
    char sram[2][102400] ALIGNED, psram[2][1 << 20] PSRAM;
    const char flash[1 << 20] ALIGNED = {1};
    IRAM void send_time(Loop *loop, void *to, const void *from, int count) {
        uint32_t start = sim_cycles();
        loop(to, from, count);
        SEND((uint32_t)sim_cycles() - start);
    }
    IRAM void preload(const void *from, int size) {
        Cache_Start_DCache_Preload((uintptr_t)from, size, 0);
    }
"""
SHORT_LINES = replace(BOARD, dcache_bytes=32768, dcache_line_bytes=32, psram_line_cycles=126)


def times(folder, body, board=BOARD, before=""):
    return words(run(folder, f"{MEMORIES} {before} IRAM int main(void) {{ {body} }}", LOOPS, board))


@pytest.mark.parametrize(
    ("arguments", "board", "measured"),
    [
        ("copy16, sram[0], sram[1], 6400", BOARD, 19408),
        ("copy32, sram[0], sram[1], 3200", BOARD, 12809),
        ("read16, 0, psram[0], 6400", BOARD, 1600 * 170),
        ("read16, 0, flash, 6400", BOARD, 1600 * 473),
        ("copy32, sram[0], psram[0], 3200", SHORT_LINES, 403207),
        ("copy2, sram[0], psram[0], 51200", SHORT_LINES, 460818),
        ("copy1, sram[0], psram[0], 102400", SHORT_LINES, 796809),
    ],
)
def test_copying_and_reading_100_kb(tmp_path, arguments, board, measured):
    assert times(tmp_path, f"send_time({arguments});", board) == [pytest.approx(measured, rel=0.03)]


def test_a_lone_miss_ends_before_its_line_is_complete(tmp_path):
    reads = ["sram[0]", "psram[0]", "flash"]
    hit, psram, flash = times(
        tmp_path, "".join(f"idle(0, 0, 500); send_time(copy1, sram[1], {at}, 1);" for at in reads)
    )
    assert (psram - hit, flash - hit) == (82, 115)


def test_the_cache_keeps_its_size_in_four_ways(tmp_path):
    def passes(setup):
        return f"sim_flush_caches(); for (int i = 0; i < 2; i++) {{ {setup} }}"

    def strided(count):
        return f"for (int n = 0; n < {count}; n++) send_time(read16, 0, psram[0] + (n << 14), 1);"

    fits, spills = (f"send_time(read16, 0, psram[0], {kb * 64});" for kb in (64, 80))
    found = times(tmp_path, "".join(map(passes, [fits, spills, strided(4), strided(5)])))
    assert found[1] == pytest.approx(4096, rel=0.01)
    assert found[3] == pytest.approx(1280 * 170, rel=0.01)
    assert max(found[8:12]) < 50 and min(found[17:22]) > 82


def test_written_lines_go_back_over_the_bus(tmp_path):
    _, steady = times(
        tmp_path, "".join(f"send_time(copy32, psram[{i}], sram[0], 3200);" for i in "01")
    )
    assert steady == pytest.approx(1600 * (170 + 160), rel=0.01)


def test_code_in_flash_costs_a_fill_for_each_line_once(tmp_path):
    assembly = LOOPS + function("straight", ".rept 3200; nop.n; .endr", ".text")
    program = (
        MEMORIES + "Loop straight; int main(void) { " + "send_time(straight, 0, 0, 0);" * 2 + "}"
    )
    cold, warm = words(run(tmp_path, program, assembly))
    assert (cold, warm) == pytest.approx((200 * 266, 3200), rel=0.02)


@pytest.mark.parametrize(("source", "line"), [("psram[0]", 170), ("flash", 473)])
def test_a_preload_runs_in_the_background_at_the_bus_s_rate(tmp_path, source, line):
    body = f"""
        preload({source}, 32768);
        send_time(idle, 0, 0, {512 * line - 1000});
        SEND(Cache_DCache_Preload_Done());
        idle(0, 0, 1000);
        SEND(Cache_DCache_Preload_Done());
        Cache_End_DCache_Preload(0);
        send_time(read16, 0, {source}, 2048);
        preload({source} + 32768, 32768);
        send_time(read16, 0, {source} + 32768, 2048);
    """
    busy, done_early, done, cached, overtaking = times(tmp_path, body)
    assert (done_early, done) == (0, 1)
    assert (busy, cached, overtaking) == pytest.approx(
        (512 * line - 1000, 2048, 512 * line), rel=0.02
    )


def test_misses_and_a_preload_take_the_bus_in_turns(tmp_path):
    found = times(tmp_path, "preload(flash, 32768); send_time(read16, 0, psram[0], 1024);")
    assert found == [pytest.approx(256 * (170 + 473), rel=0.01)]


@pytest.mark.parametrize(
    ("source", "measured"), [("sram[0]", 704_000), ("psram[1]", 1_399_000), ("flash", 2_632_000)]
)
def test_the_cores_share_the_bus(tmp_path, source, measured):
    rival = "void rival(void *from) { for (;;) read16(0, from, 6400); }"
    body = f"sim_start_core1(rival, (void *){source}); send_time(read16, 0, psram[0], 16384);"
    assert times(tmp_path, body, before=rival) == [pytest.approx(measured, rel=0.03)]


def test_deep_calls_pay_for_their_windows(tmp_path):
    descend = "beqz a4, 1f; addi a12, a4, -1; call8 .Lagain; 1:"
    assembly = LOOPS + ".section .iram1\n.balign 4\n.Lagain:" + function("descend", descend)
    body = "".join(f"send_time(descend, 0, 0, {depth});" for depth in (1, 2, 20, 20, 21))
    one, two, _, deep, deeper = words(
        run(tmp_path, f"{MEMORIES} Loop descend; int main(void) {{ {body} }}", assembly)
    )
    assert (deeper - deep) - (two - one) == 35
