"""PIE's answers: every instruction against a model, and the edges against measured silicon."""

import random
from dataclasses import replace

import pytest

from liteemg.hil.sim import ProgramStopped
from liteemg.hil.xtensa.isa_pie import FFT, PIE
from support.pie_model import State, lanes, pack, step
from support.xtensa import function, run

MEMORY_BYTES = 512
# A state in memory: each field's name, the bits of one element, and how many there are.
LAYOUT = [
    ("memory", 8 * MEMORY_BYTES, 1),
    ("q", 128, 8),
    ("a", 32, 16),
    ("f", 32, 16),
    ("qacc", 320, 1),
    ("accx", 64, 1),
    ("ua_state", 128, 1),
    ("sar", 32, 1),
    ("sar_byte", 32, 1),
]
STATE_BYTES = sum(bits * count for _, bits, count in LAYOUT) // 8
# The memory lies at an address whose low 16 bits are zero, and a4 to a7 point into it.
POINTERS, SCALARS = range(4, 8), range(8, 16)
WORDS = [f"qacc_{half}_{i}" for half in "lh" for i in range(5)] + ["accx_0", "accx_1"]
WORDS += [f"ua_state_{i}" for i in range(4)] + ["sar", "sar_byte"]


def transfers(saving):
    vector, word, real = ("st.qr", "s32i", "ssi") if saving else ("ld.qr", "l32i", "lsi")
    lines = [f"movi a2, state + {MEMORY_BYTES}; movi a3, state"]
    lines += [f"{vector} q{n}, a2, {16 * n}" for n in range(8)]
    lines += [f"sub a{n}, a{n}, a3" for n in POINTERS if saving]
    lines += [f"{word} a{n}, a2, {128 + 4 * n}" for n in (*POINTERS, *SCALARS)]
    lines += [f"add a{n}, a{n}, a3" for n in POINTERS if not saving]
    lines += [f"{real} f{n}, a2, {192 + 4 * n}" for n in range(16)]
    for index, name in enumerate(WORDS):
        kind, copy = "sr" if name == "sar" else "ur", f"{word} a3, a2, {256 + 4 * index}"
        lines.append(f"r{kind}.{name} a3; {copy}" if saving else f"{copy}; w{kind}.{name} a3")
    return "\n".join(lines)


def simulate(folder, cases, **options):
    """Run each case's assembly from its state, and return the states after."""
    assembly = f".bss\n.balign 65536\nstate: .space {STATE_BYTES}\n.text\n"
    assembly += (
        f".balign 4\nrestore: {transfers(False)}; ret\n.balign 4\nsave: {transfers(True)}; ret\n"
    )
    assembly += ".section .rodata\nstates:\n"
    body = "s32i a0, a1, 0\n"
    for index, (code, state) in enumerate(cases):
        assembly += f".byte {', '.join(map(str, to_bytes(state)))}\n"
        body += f"""movi a10, state; movi a11, states + {index * STATE_BYTES}
            movi a12, {STATE_BYTES}; call8 memcpy; call0 restore; {code}; call0 save
            movi a10, state; movi a11, {STATE_BYTES}; call8 sim_write\n"""
    assembly += function("main", body + "l32i a0, a1, 0", ".text")
    output = run(folder, assembly=assembly, **options).stdout
    return [from_bytes(output[i * STATE_BYTES :][:STATE_BYTES]) for i in range(len(cases))]


def to_bytes(state):
    fields = [(getattr(state, name), bits, count) for name, bits, count in LAYOUT]
    return b"".join(
        pack(value if count > 1 else [value], bits).to_bytes(bits * count // 8, "little")
        for value, bits, count in fields
    )


def from_bytes(data):
    bits_left, fields = int.from_bytes(data, "little"), {}
    for name, bits, count in LAYOUT:
        values = lanes(bits_left, bits, False, bits * count)
        fields[name] = values if count > 1 else values[0]
        bits_left >>= bits * count
    return State(**fields)


def random_state(choose):
    def edgy(total, widths):
        width = choose.choice(widths)
        half = 1 << width - 1
        edges = [0, 1, -1, half, half - 1, half + 9, half - 9]
        return pack(
            [
                choose.choice([*edges, *[choose.getrandbits(width)] * 5])
                for _ in range(total // width)
            ],
            width,
        )

    return State(
        q=[edgy(128, [8, 16, 32]) for _ in range(8)],
        a=[0] * 4
        + [choose.randrange(128, 384) for _ in POINTERS]
        + [choose.choice([choose.getrandbits(32), choose.randrange(20)]) for _ in SCALARS],
        f=[choose.getrandbits(32) for _ in range(16)],
        memory=choose.getrandbits(8 * MEMORY_BYTES),
        qacc=edgy(320, [20, 40]),
        accx=edgy(40, [40]),
        ua_state=choose.getrandbits(128),
        sar=choose.choice([choose.randrange(32), choose.randrange(9)]),
        sar_byte=choose.randrange(16),
    )


def random_case(choose, instruction):
    """Registers are distinct where two are written; any other may be the one that is written."""
    state, numbers, written = random_state(choose), [], set()
    for operand in instruction.operands:
        low, high = operand.limits
        choices = range(low, high + 1, operand.step)
        if operand.file == "a":
            choices = POINTERS if operand.name == "as" else SCALARS
            if "vector(core" not in instruction.effect and "load_" not in instruction.effect:
                choices = SCALARS
        if operand.write_stage or instruction.mnemonic == "ee.src.q.qup":
            choices = [each for each in choices if (operand.file, each) not in written]
        numbers.append(choose.choice(choices))
        if operand.write_stage:
            written.add((operand.file, numbers[-1]))
    if instruction.mnemonic == "ee.vsl.32":
        state.q[numbers[1]] = pack([x >> state.sar for x in lanes(state.q[numbers[1]], 32)], 32)
    if instruction.mnemonic in ("ee.ldxq.32", "ee.stxq.32"):
        state.q[numbers[1]] = pack([choose.randrange(30) for _ in range(8)], 16)
    spelled = [
        str(number) if operand.file == "immediate" else f"{operand.file}{number}"
        for operand, number in zip(instruction.operands, numbers, strict=True)
    ]
    expected = from_bytes(to_bytes(step(state, instruction.mnemonic, numbers)))
    return f"{instruction.mnemonic} {', '.join(spelled)}", state, expected


@pytest.mark.parametrize("seed", range(6))
def test_every_instruction_agrees_with_the_model(tmp_path, seed):
    """rur and wur are tested by carrying the state in and out."""
    choose = random.Random(seed)
    tested = [each for each in PIE if each not in FFT and each.mnemonic[:3] not in ("rur", "wur")]
    cases = [random_case(choose, instruction) for instruction in tested]
    states = simulate(tmp_path, [(code, before) for code, before, _ in cases])
    for (code, _, expected), found in zip(cases, states, strict=True):
        assert found == expected, code


def test_qacc_is_one_bit_string_whatever_its_lanes(tmp_path):
    choose = random.Random(0)
    mnemonics = [f"ee.vmulas.{kind}.qacc" for kind in ("s8", "u8", "s16", "u16")]
    lines = [(choose.choice(mnemonics), choose.sample(range(8), 2)) for _ in range(60)]
    before = expected = random_state(choose)
    for mnemonic, registers in lines:
        expected = step(expected, mnemonic, registers)
    code = "\n".join(f"{mnemonic} q{x}, q{y}" for mnemonic, (x, y) in lines)
    assert simulate(tmp_path, [(code, before)]) == [expected]


ZERO = from_bytes(bytes(STATE_BYTES))
WORDS_32 = [0x12345678, -1, -(2**31), 1]
# What an ESP32-S3 gave where Espressif's QEMU differs, from that project's issue reports and an
# audit of it: the code, the lanes' width, q0 and q1 before, and q2 after.
SILICON = {
    "vadds.s8 reaches -128": (
        "ee.vadds.s8 q2, q0, q1",
        8,
        [-1, -128, 120],
        [-127, -1, 20],
        [-128, -128, 127],
    ),
    "vsubs.s16 reaches -32768": (
        "ee.vsubs.s16 q2, q0, q1",
        16,
        [-1, -32768],
        [32767, 5],
        [-32768] * 2,
    ),
    "vsr.32 by 32": (
        "movi a8, 32; wsr.sar a8; ee.notq q2, q2; ee.vsr.32 q2, q0",
        32,
        WORDS_32,
        [],
        [],
    ),
    "vsl.32 by 32": (
        "movi a8, 32; wsr.sar a8; ee.vsl.32 q2, q0",
        32,
        WORDS_32,
        [],
        [2**31 - 1, -(2**31), -(2**31), 2**31 - 1],
    ),
    "vmul.s8 by 32": (
        "movi a8, 32; wsr.sar a8; ee.notq q2, q2; ee.vmul.s8 q2, q0, q1",
        8,
        [2, -2],
        [3, 3],
        [],
    ),
    "cmul onto its source": (
        "mv.qr q2, q0; ee.cmul.s16 q2, q2, q1, 0",
        16,
        [*range(2, 10)],
        [7, 11, 13, 17, 19, 23, 29, 31],
        [-19, 43, -33, 133, 6, 7, 8, 9],
    ),
    "slcxxp masks its count": (
        "movi a8, 16; mv.qr q2, q0; ee.slcxxp.2q q1, q2, a8, a9",
        8,
        [1, 2],
        [],
        [0, 1, 2],
    ),
    "srcxxp masks its count": (
        "movi a8, 16; mv.qr q2, q0; ee.srcxxp.2q q1, q2, a8, a9",
        8,
        [1, 2],
        [],
        [2],
    ),
}
# These two follow the manual, where QEMU does not.
MANUAL = {
    "srcmb masks its count": (
        "ee.mov.s8.qacc q0; movi a8, 33; ee.srcmb.s8.qacc q2, a8, 0",
        8,
        [8, -3],
        [],
        [4, -2],
    ),
    "vrelu masks its count": (
        "mv.qr q2, q0; movi a8, 3; movi a9, 33; ee.vrelu.s8 q2, a8, a9",
        8,
        [8, -3],
        [],
        [8, -5],
    ),
}


@pytest.mark.parametrize("name", SILICON | MANUAL)
def test_edges_where_qemu_is_wrong(tmp_path, name):
    code, width, first, second, expected = (SILICON | MANUAL)[name]
    before = replace(ZERO, q=[pack(first, width), pack(second, width), *ZERO.q[2:]])
    [after] = simulate(tmp_path, [(code, before)])
    assert after.q[2] == pack(expected, width)


@pytest.mark.parametrize(
    ("line", "width", "x", "y", "field", "expected"),
    [
        ("ee.vmulas.s8.qacc q0, q1", 8, -128, 127, "qacc", pack([-(2**19)] * 16, 20)),
        ("ee.vmulas.s8.qacc q0, q1", 8, -128, -128, "qacc", pack([2**19 - 1] * 16, 20)),
        ("ee.vsmulas.s8.qacc q0, q1, 3", 8, -128, 127, "qacc", pack([-(2**19)] * 16, 20)),
        ("ee.vmulas.u8.qacc q0, q1", 8, 255, 255, "qacc", 2**320 - 1),
        ("ee.vmulas.s16.accx q0, q1", 16, -32768, 32767, "accx", 2**39),
        ("ee.vmulas.s16.accx q0, q1", 16, -32768, -32768, "accx", 2**39 - 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sums_saturate_at_the_full_range(tmp_path, line, width, x, y, field, expected):
    before = replace(ZERO, q=[pack([each] * (128 // width), width) for each in (x, y, *[0] * 6)])
    [after] = simulate(tmp_path, [(f".rept 70; {line}; .endr", before)])
    assert getattr(after, field) == expected


def test_the_coprocessors_are_on_from_reset(tmp_path):
    assert run(tmp_path, assembly=function("main", "rsr.cpenable a2")).exit_code == 0xFF


def test_unaligned_vectors_trap_only_on_request_and_not_in_the_realigning_forms(tmp_path):
    before = replace(ZERO, a=[0] * 4 + [5] * 12, memory=pack(range(64), 8))
    realigning = "ee.ld.128.usar.ip q0, a4, 16; ee.src.q.ld.ip q2, a4, 0, q0, q1"
    simulate(tmp_path, [(realigning, before)], trap_unaligned=True)
    plain = [("ee.vld.128.ip q0, a4, 0", before)]
    assert simulate(tmp_path, plain)[0].q[0] == pack(range(16), 8)
    with pytest.raises(ProgramStopped, match=r"16 bytes at unaligned address 0x3fc.0005"):
        simulate(tmp_path, plain, trap_unaligned=True)
