"""Integer and FPU instructions, against Debian's qemu-xtensa and its de233_fpu core."""

import random
import re
import struct
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from liteemg.hil.xtensa import toolchain
from liteemg.hil.xtensa.memory_map import memory_map
from support.xtensa import build, function, run

LINUX_START = """
    .text
    .global _start
    .balign 4
_start:
    call8 main
    movi a2, 118
    movi a6, 0
    .byte 0x00, 0x50, 0x00 // syscall
""" + function(
    "sim_write", "mov a6, a2; mov a4, a3; mov a3, a6; movi a6, 1; movi a2, 13; .byte 0, 0x50, 0"
)


@pytest.fixture
def on_qemu(tmp_path, monkeypatch):
    def low_memory_map(board):
        """Linux on Xtensa gives a process the first gigabyte only."""
        places = memory_map(board).items()
        return {name: value if "bytes" in name else value - 0x3800_0000 for name, value in places}

    def run_on_qemu(c=None, assembly=""):
        clang = toolchain.find_toolchain()
        features = tuple(name for name in clang.features if name != "mul32high")
        with monkeypatch.context() as patch:
            patch.setattr(toolchain, "memory_map", low_memory_map)
            elf = build(
                tmp_path, c, assembly + LINUX_START, toolchain=replace(clang, features=features)
            )
        return subprocess.check_output(["qemu-xtensa", "-cpu", "de233_fpu", elf], timeout=60)

    return run_on_qemu


def each(mnemonics, operands):
    return [operands.replace("@", mnemonic) for mnemonic in mnemonics.split()]


# A step leaves its outcome in {r}. {0}, {1} ... are numbers below 2, 4 ...; a2 points at the log
# and a3 at 2 KB of data.
SKIP = "1f; addi {r}, {r}, 1; 1:"
STEPS = [
    *each("add add.n sub and or xor addx2 addx4 addx8 subx2 subx4 subx8 min max minu maxu "
          "mull mul16u mul16s moveqz movnez movltz movgez", "@ {r}, {s}, {t}"),
    *each("quos quou rems remu", "movi {r}, 1; or {r}, {r}, {t}; @ {r}, {s}, {r}"),
    *each("neg abs nsa nsau mov.n", "@ {r}, {s}"),
    # These shifts are undefined for a SAR above 32. At 32, QEMU errs unless a jump comes between.
    *each("sll srl sra", "ssl {t}; j 1f; 1: @ {r}, {s}"),
    *each("sll srl sra", "ssr {t}; @ {r}, {s}"),
    *each("ssl ssr", "@ {r}; src {r}, {s}, {t}"),
    *each("sext clamps", "@ {r}, {s}, {3} + 7"),
    *each("addi", "@ {r}, {s}, {7} - 128"),
    "addi.n {r}, {s}, {2} + 1", "addi.n {r}, {s}, -1", "addmi {r}, {s}, ({7} - 128) * 256",
    "movi {r}, {11} - 2048", "movi.n {r}, {6} - 32", "movi {r}, {31}",
    "slli {r}, {s}, {4} | 1", "slli {r}, {s}, 16", "srli {r}, {s}, {3}", "srai {r}, {s}, {4}",
    "extui {r}, {s}, {3}, {3} + 1", "extui {r}, {s}, {2} + 16, {2} + 1",
    *each("ssr ssl ssa8l wsr.sar", "@ {s}; rsr.sar {r}"),
    "ssai {4}; rsr.sar {r}", "xsr.sar {r}",
    "mov a4, {s}; .byte 0x00, 0x34, 0x40; rsr.sar {r}",  # ssa8b a4
    ".byte 0x60, 0x45, 0x62; mov {r}, a4", ".byte 0x60, 0x45, 0x72; mov {r}, a4",  # saltu, salt
    "l8ui {r}, a3, {7}", "l32i {r}, a3, {7} * 4", "l32i.n {r}, a3, {3} * 4",
    *each("l16ui l16si", "@ {r}, a3, {7} * 2"),
    *each("s8i s16i s32i s32i.n", "@ {s}, a3, {3} * 4; l32i {r}, a3, {3} * 4"),
    "l32i {t}, a3, {0} * 4; wsr.scompare1 {t}; s32c1i {s}, a3, 0;"
    "l32i {r}, a3, 0; add {r}, {r}, {s}",
    *each("beq bne blt bge bltu bgeu bany bnone ball bnall bbc bbs", "@ {s}, {t}, " + SKIP),
    *each("beqz bnez bltz bgez beqz.n bnez.n", "@ {s}, " + SKIP),
    *each("bbci bbsi", "@ {s}, {4}, " + SKIP),
    *each("beqi bnei blti bgei", "@ {s}, {signed_constant}, " + SKIP),
    *each("bltui bgeui", "@ {s}, {unsigned_constant}, " + SKIP),
    *each("bt bf", "@ b{3}, " + SKIP),
    "j " + SKIP, "movi {t}, 1f; jx {t}; addi {r}, {r}, 1; 1: movi {t}, 0",
    *each("loop loopnez loopgtz", "movi {t}, {2} + 1; @ {t}, 1f; addx2 {r}, {r}, {s}; 1:"),
    *each("loopnez loopgtz", "movi {t}, 0; @ {t}, " + SKIP), "movi {t}, -1; loopgtz {t}, " + SKIP,
    "wsr.br {s}; rsr.br {r}",
    *each("andb andbc orb orbc xorb", "@ b{3}, b{2}, b{1}; rsr.br {r}"),
    *each("movf movt", "@ {r}, {s}, b{3}"),
    *each("mul.aa.ll mula.aa.hl muls.aa.lh umul.aa.hh", "@ {s}, {t}; rsr.acclo {r}"),
    *each("mul.ad.hh mula.ad.ll", "@ {s}, m3; rsr.acchi {r}; sext {r}, {r}, 7"),
    *each("muls.da.hl", "@ m1, {t}; rsr.acclo {r}"), *each("mula.dd.lh", "@ m0, m2; rsr.acclo {r}"),
    "wsr.acclo {s}; wsr.acchi {t}; wsr.m3 {s}; rsr.m3 {r}",
    "addi {t}, a3, 8; mula.dd.hh.ldinc m{1}, {t}, m1, m3; sub {t}, {t}, a3; rsr.acclo {r}",
    "addi {t}, a3, 8; mula.da.ll.lddec m{1}, {t}, m0, a2; movi {t}, 0;"
    "rsr.m{1} {r}; wsr.acclo {r}; wsr.acchi {r}",
    *each("ldinc lddec", "addi {t}, a3, 8; @ m{1}, {t}; sub {t}, {t}, a3; rsr.m{1} {r}"),
    *each("add.s sub.s mul.s madd.s msub.s", "@ {f}, {g}, {h}; rfr {r}, {f}"),
    *each("mov.s abs.s neg.s", "@ {f}, {g}; rfr {r}, {f}"),
    *each("round.s trunc.s floor.s ceil.s utrunc.s", "@ {r}, {g}, {3}"),
    *each("float.s ufloat.s", "@ {f}, {s}, {3}; rfr {r}, {f}"),
    *each("un.s oeq.s ueq.s olt.s ult.s ole.s ule.s", "@ b{3}, {g}, {h}; rsr.br {r}"),
    *each("moveqz.s movnez.s movltz.s movgez.s", "@ {f}, {g}, {s}; rfr {r}, {f}"),
    *each("movf.s movt.s", "@ {f}, {g}, b{3}; rfr {r}, {f}"),
    "const.s {f}, {1}; rfr {r}, {f}", "wfr {f}, {s}; ssi {f}, a3, {7} * 4; l32i {r}, a3, {7} * 4",
    "movi {t}, {7} * 4; ssx {g}, a3, {t}; lsx {f}, a3, {t}; rfr {r}, {f}",
    "mov {t}, a3; ssip {g}, {t}, {3} * 4; lsip {f}, {t}, {2} * 4; sub {t}, {t}, a3;"
    "rfr {r}, {f}; add {r}, {r}, {t}",
    "mov a4, a3; movi a5, {3} * 4; ssxp {g}, a4, a5; lsxp {f}, a4, a5; sub a4, a4, a3;"
    "rfr {r}, {f}; add {r}, {r}, a4",
]  # fmt: skip
CONSTANTS = [2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 32, 64, 128, 256]
EDGE_FLOATS = [
    0.0,
    -0.0,
    0.5,
    1.5,
    2.5,
    -2.5,
    2**31,
    -(2**31),
    2**32,
    1e-40,
    3e38,
    np.inf,
    -np.inf,
    np.nan,
]


def random_word(choose):
    number = choose.choice([choose.gauss(0, 1000), choose.choice(EDGE_FLOATS)])
    as_float = struct.unpack("<I", struct.pack("<f", number))[0]
    edge = choose.choice([0, -1, 1, 2**31, 2**31 - 1, 32768, 65536, *CONSTANTS])
    return choose.choice([choose.getrandbits(32), as_float, as_float, edge % 2**32])


def random_program(seed):
    choose = random.Random(seed)
    steps = []
    for template in choose.sample(STEPS * 8, len(STEPS) * 8):
        names = {name: f"a{choose.randrange(4, 16)}" for name in "rst"}
        names |= {name: f"f{choose.randrange(16)}" for name in "fgh"}
        if "a3, {t}" in template or "{t}, a3" in template or "1f; jx" in template:
            names["t"] = "a15" if names["r"] != "a15" else "a14"
        names["signed_constant"] = choose.choice([-1, 1, *CONSTANTS])
        names["unsigned_constant"] = choose.choice([32768, 65536, *CONSTANTS])
        numbers = [choose.getrandbits(bits + 1) for bits in range(32)]
        fresh = f"l32i {names['s']}, a3, {choose.randrange(256) * 4}; "
        fresh += f"lsi {names['g']}, a3, {choose.randrange(256) * 4}; "
        steps.append(fresh + template.format(*numbers, **names) + f"\ns32i {names['r']}, a2, 0")
    start = "movi a2, log; movi a3, data\n" + "".join(
        f"lsi f{n}, a3, {4 * n}; l32i a{max(n, 4)}, a3, {4 * n}; wsr.m{n % 4} a4\n"
        for n in range(16)
    )
    start += "wsr.br a4; wsr.sar a4; wsr.acclo a4; wsr.acchi a4\n"
    body = start + "".join(f"{step}; addi a2, a2, 4\n" for step in steps)
    body += f"movi a10, log; movi a11, {4 * len(steps)}; call8 sim_write"
    # Within one translated block, QEMU keeps stale copies of the boolean and MAC16 registers.
    body = re.sub(r"([rw]sr\.\w+ a\d+)", r"j 9f; 9: \1; j 9f; 9:", body)
    data = "".join(f".long {random_word(choose)}\n" for _ in range(512))
    memory = f".data\n.balign 4\ndata:\n{data}log: .space {4 * len(steps)}\n"
    return steps, memory + function("main", body, ".text")


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(tmp_path, on_qemu, seed):
    steps, assembly = random_program(seed)
    ours = np.frombuffer(run(tmp_path, assembly=assembly).stdout, np.uint32)
    theirs = np.frombuffer(on_qemu(assembly=assembly), np.uint32)
    for step, found, expected in zip(steps, ours, theirs, strict=True):
        assert hex(found) == hex(expected), step


COMPILED = """
    // The build without muluh calls this.
    uint64_t __muldi3(uint64_t a, uint64_t b) {
        uint64_t product = 0;
        for (; b; b >>= 1, a <<= 1) product += b & 1 ? a : 0;
        return product;
    }

    uint32_t state = 1;
    static uint32_t next(void) { return state = state * 1664525 + 1013904223; }

    // Deep enough to spill and fill the register windows many times.
    __attribute__((noinline)) int ackermann(int m, int n, int a, int b, int c, int d, int e) {
        if (m == 0) return n + 1 + (a + b + c + d + e - 15);
        return ackermann(m - 1, n ? ackermann(m, n - 1, b, c, d, e, a) : 1, e, d, c, b, a);
    }

    __attribute__((noinline)) int choose(uint32_t x) {
        switch (x >> 29) {
        case 0: return (int16_t)x / 7;
        case 1: return (int8_t)x * (int)(x >> 20);
        case 2: return __builtin_clz(x) + __builtin_popcount(x);
        case 3: return ((uint64_t)x << (x & 31)) / 12345;
        case 4: return (int64_t)(int)x * (int)next() >> 31;
        case 5: return __builtin_bswap32(x);
        default: return x % 1000;
        }
    }

    int8_t image[18 * 18], filter[9];
    float signal[64];

    int main(void) {
        SEND(ackermann(2, 40, 1, 2, 3, 4, 5));
        for (int i = 0; i < 200; i++) SEND(choose(next()));
        for (int i = 0; i < 18 * 18; i++) image[i] = filter[i % 9] = next() >> 24;
        for (int i = 0; i < 16 * 16; i++) {
            int sum = 0;
            for (int k = 0; k < 9; k++)
                sum += image[(i / 16 + k / 3) * 18 + i % 16 + k % 3] * filter[k];
            SEND(sum < -9000 ? -9000 : sum > 9000 ? 9000 : sum);
        }
        for (int i = 0; i < 64; i++) signal[i] = (int)next() / 3e7f;
        for (int span = 32; span; span /= 2)
            for (int i = 0; i < 64; i++)
                if (!(i & span)) {
                    float a = signal[i], b = signal[i + span] * 0.7071f;
                    signal[i] = a + b;
                    signal[i + span] = a > b ? sqrtf(a - b) : (a - b) / (1 + b * b);
                }
        sim_write(signal, sizeof signal);
    }
"""


def test_compiled_c(tmp_path, on_qemu):
    """QEMU's core lacks muluh and mulsh, so its build checks those two by doing without them."""
    ours = run(tmp_path, COMPILED).stdout
    assert struct.unpack_from("<i", ours) == (83,)
    assert ours == on_qemu(COMPILED)
