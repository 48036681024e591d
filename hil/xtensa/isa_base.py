"""The Xtensa LX7's integer instructions. table.py explains the notation.

LLVM and GNU as encode these themselves, so an immediate here is the raw field.
"""

from .table import Instruction, family, single

_RRR = ".... .... rrrr ssss tttt 0000"

# fmt: off
ARITHMETIC = [
    *family("ar= as at", _RRR, """
        and    0001 0000  ar = as & at
        or     0010 0000  ar = as | at
        xor    0011 0000  ar = as ^ at
        add    1000 0000  ar = as + at
        addx2  1001 0000  ar = as * 2 + at
        addx4  1010 0000  ar = as * 4 + at
        addx8  1011 0000  ar = as * 8 + at
        sub    1100 0000  ar = as - at
        subx2  1101 0000  ar = as * 2 - at
        subx4  1110 0000  ar = as * 4 - at
        subx8  1111 0000  ar = as * 8 - at
        saltu  0110 0010  ar = as < at
        salt   0111 0010  ar = S32(as) < S32(at)
        min    0100 0011  ar = MIN(S32(as), S32(at))
        max    0101 0011  ar = MAX(S32(as), S32(at))
        minu   0110 0011  ar = MIN(as, at)
        maxu   0111 0011  ar = MAX(as, at)
        moveqz  1000 0011  if (at == 0) ar = as
        movnez  1001 0011  if (at != 0) ar = as
        movltz  1010 0011  if (S32(at) < 0) ar = as
        movgez  1011 0011  if (S32(at) >= 0) ar = as
        quou   1100 0010  ar = as / divisor(core, at)
        quos   1101 0010  ar = S64(as) / S64(divisor(core, at))
        remu   1110 0010  ar = as % divisor(core, at)
        rems   1111 0010  ar = S64(as) % S64(divisor(core, at))
    """),
    *family("ar=multiply as at", _RRR, """
        mul16u  1100 0001  ar = (as & 0xffff) * (at & 0xffff)
        mul16s  1101 0001  ar = (int16_t)as * (int16_t)at
        mull    1000 0010  ar = as * at
        muluh   1010 0010  ar = (uint64_t)as * at >> 32
        mulsh   1011 0010  ar = S64(as) * S64(at) >> 32
    """),
    *family("ar= at", "0110 0000 rrrr 000. tttt 0000", """
        neg  0  ar = -at
        abs  1  ar = S32(at) < 0 ? -at : at
    """),
    *family("at= as", "0100 0000 111. ssss tttt 0000", """
        nsa   0  at = __builtin_clrsb(S32(as))
        nsau  1  at = as ? __builtin_clz(as) : 32
    """),
    *family("ar= as imm", "001. 0011 rrrr ssss iiii 0000", """
        sext    0  ar = sign_extend(as, imm + 8)
        clamps  1  ar = saturate(S32(as), imm + 8)
    """),
    *family("at= as -imm", "iiiiiiii 110. ssss tttt 0010", """
        addi   0  at = as + imm
        addmi  1  at = as + imm * 256
    """),
    *single("movi", "at= -imm", "iiiiiiii 1010 IIII tttt 0010", "at = imm"),
    *single("add.n", "ar= as at", "rrrr ssss tttt 1010", "ar = as + at"),
    *single("addi.n", "ar= as imm", "rrrr ssss iiii 1011", "ar = as + (imm ? imm : -1)"),
    *single("mov.n", "at= as", "0000 ssss tttt 1101", "at = as"),
    *single("movi.n", "as= imm", "iiii ssss 0III 1100", "as = imm < 96 ? imm : imm - 128"),
]

SHIFTS = [
    *single("slli", "ar= as imm", "000i 0001 rrrr ssss iiii 0000", "ar = as << (-imm & 31)"),
    *single("srai", "ar= at imm", "001i 0001 rrrr iiii tttt 0000", "ar = S32(at) >> imm"),
    *single("srli", "ar= at imm", "0100 0001 rrrr iiii tttt 0000", "ar = at >> imm"),
    *single("extui", "ar= at imm num", "nnnn 010i rrrr iiii tttt 0000",
            "ar = at >> imm & ((2u << num) - 1)"),
    *single("src", "ar= as at", "1000 0001 rrrr ssss tttt 0000", "ar = funnel(core, as, at)"),
    *single("sll", "ar= as", "1010 0001 rrrr ssss 0000 0000", "ar = funnel(core, as, 0)"),
    *family("ar= at", "10.1 0001 rrrr 0000 tttt 0000", """
        srl  0  ar = funnel(core, 0, at)
        sra  1  ar = S64(at) >> core->sar
    """),
    *family("as", "0100 0000 00.. ssss 0000 0000", """
        ssr    00  core->sar = as & 31
        ssl    01  core->sar = 32 - (as & 31)
        ssa8l  10  core->sar = (as & 3) * 8
        ssa8b  11  core->sar = 32 - (as & 3) * 8
    """),
    *single("ssai", "imm", "0100 0000 0100 iiii 000I 0000", "core->sar = imm"),
]

MEMORY = [
    *family("at=late as imm", "iiiiiiii .... ssss tttt 0010", """
        l8ui   0000  at = load(core, as + imm, 1)
        l16ui  0001  at = load(core, as + imm * 2, 2)
        l16si  1001  at = (int16_t)load(core, as + imm * 2, 2)
        l32i   0010  at = load(core, as + imm * 4, 4)
        l32ai  1011  at = load(core, as + imm * 4, 4)
    """),
    *family("at as imm", "iiiiiiii .... ssss tttt 0010", """
        s8i    0100  store(core, as + imm, 1, at)
        s16i   0101  store(core, as + imm * 2, 2, at)
        s32i   0110  store(core, as + imm * 4, 4, at)
        s32ri  1111  store(core, as + imm * 4, 4, at)
    """),
    *single("s32c1i", "at+ as imm*4", "iiiiiiii 1110 ssss tttt 0010",
            "at = compare_and_swap(core, as + imm, at)"),
    *single("l32r", "at=late imm*4", "iiiiiiii iiiiiiii tttt 0001",
            "at = load_literal(core, ((pc + 3) & ~3u) + imm - 0x40000)"),
    *single("l32i.n", "at=late as imm*4", "iiii ssss tttt 1000", "at = load(core, as + imm, 4)"),
    *single("s32i.n", "at as imm*4", "iiii ssss tttt 1001", "store(core, as + imm, 4, at)"),
]

_BRANCH = "if ({}) jump(core, pc + 4 + imm)"
CONTROL = [
    *family("as at -imm", "iiiiiiii .... ssss tttt 0111", """
        bnone  0000  !(as & at)
        beq    0001  as == at
        blt    0010  S32(as) < S32(at)
        bltu   0011  as < at
        ball   0100  !(~as & at)
        bbc    0101  !(as >> (at & 31) & 1)
        bany   1000  as & at
        bne    1001  as != at
        bge    1010  S32(as) >= S32(at)
        bgeu   1011  as >= at
        bnall  1100  ~as & at
        bbs    1101  as >> (at & 31) & 1
    """, effect=_BRANCH),
    *family("as num -imm", "iiiiiiii .11n ssss nnnn 0111", """
        bbci  0  !(as >> num & 1)
        bbsi  1  as >> num & 1
    """, effect=_BRANCH),
    *family("as num -imm", "iiiiiiii nnnn ssss .... 0110", """
        beqi   0010  S32(as) == branch_constant(num)
        bnei   0110  S32(as) != branch_constant(num)
        blti   1010  S32(as) < branch_constant(num)
        bgei   1110  S32(as) >= branch_constant(num)
        bltui  1011  as < unsigned_branch_constant(num)
        bgeui  1111  as >= unsigned_branch_constant(num)
    """, effect=_BRANCH),
    *family("as -imm", "iiiiiiii iiii ssss ..01 0110", """
        beqz  00  as == 0
        bnez  01  as != 0
        bltz  10  S32(as) < 0
        bgez  11  S32(as) >= 0
    """, effect=_BRANCH),
    *family("as imm", "iiii ssss 1.II 1100", """
        beqz.n  0  as == 0
        bnez.n  1  as != 0
    """, effect=_BRANCH),
    *family("bs -imm", "iiiiiiii 000. ssss 0111 0110", """
        bf  0  !bs
        bt  1  bs
    """, effect=_BRANCH),
    *family("as imm", "iiiiiiii 10.. ssss 0111 0110", """
        loop     00  true
        loopnez  01  as != 0
        loopgtz  10  S32(as) > 0
    """, effect="start_loop(core, as, pc + 3, pc + 4 + imm, {})"),
    *single("j", "-imm", "iiiiiiii iiiiiiii ii00 0110", "jump(core, pc + 4 + imm)"),
    *single("jx", "as", "0000 0000 0000 ssss 1010 0000", "jump(core, as)"),
    *family("-imm*4", "iiiiiiii iiiiiiii ii.. 0101", """
        call0   00  0
        call4   01  1
        call8   10  2
        call12  11  3
    """, effect="call(core, (pc & ~3u) + 4 + imm, {})"),
    *family("as", "0000 0000 0000 ssss 11.. 0000", """
        callx0   00  0
        callx4   01  1
        callx8   10  2
        callx12  11  3
    """, effect="call(core, as, {})"),
    *single("entry", "as imm*8", "iiiiiiii iiii ssss 0011 0110", "enter_frame(core, as - imm)"),
    *single("movsp", "at= as", "0000 0000 0001 ssss tttt 0000", "at = move_stack(core, as)"),
    *family("", "0000 0000 .... .... .... 0000", """
        ret      0000 0000 1000  jump(core, core->a[0])
        retw     0000 0000 1001  leave_frame(core)
        isync    0010 0000 0000  hold(core, CYCLES_ISYNC)
        rsync    0010 0000 0001  (void)0
        esync    0010 0000 0010  (void)0
        dsync    0010 0000 0011  (void)0
        memw     0010 0000 1100  (void)0
        extw     0010 0000 1101  (void)0
        nop      0010 0000 1111  (void)0
        simcall  0101 0001 0000  serve_request(core)
    """),
    *family("", "1111 0000 00.. 1101", """
        ret.n   00  jump(core, core->a[0])
        retw.n  01  leave_frame(core)
        nop.n   11  (void)0
    """),
]

BOOLEANS = [
    *family("br= bs bt", "0... 0010 rrrr ssss tttt 0000", """
        andb   000  br = bs && bt
        andbc  001  br = bs && !bt
        orb    010  br = bs || bt
        orbc   011  br = bs || !bt
        xorb   100  br = bs != bt
    """),
    *family("ar= as bt", "110. 0011 rrrr ssss tttt 0000", """
        movf  0  if (!bt) ar = as
        movt  1  if (bt) ar = as
    """),
]

SPECIAL_REGISTERS = [
    *single("rsr", "at=special num", "0000 0011 nnnnnnnn tttt 0000",
            "at = read_special(core, num)"),
    *single("wsr", "at num", "0001 0011 nnnnnnnn tttt 0000", "write_special(core, num, at)"),
    *single("xsr", "at+special num", "0110 0001 nnnnnnnn tttt 0000",
            "uint32_t old = read_special(core, num); write_special(core, num, at); at = old"),
    *single("rur.threadptr", "ar=special", "1110 0011 rrrr 11100111 0000", "ar = core->threadptr"),
    *single("wur.threadptr", "at", "1111 0011 11100111 tttt 0000", "core->threadptr = at"),
]
# fmt: on


def _mac16() -> list[Instruction]:
    """The 16-bit multiply-accumulate unit. `my` names m2 or m3, hence the pattern's lone bit."""
    sources = {
        "aa": ("as at", "0111 .... 0000 ssss tttt 0100", "as", "at"),
        "ad": ("as sel", "0011 .... 0000 ssss 0e00 0100", "as", "core->m[2 + sel]"),
        "da": ("mx at", "0110 .... 0x00 0000 tttt 0100", "mx", "at"),
        "dd": ("mx sel", "0010 .... 0x00 0000 0e00 0100", "mx", "core->m[2 + sel]"),
    }
    loading = {
        "da": ("mw=late as+ mx at", "010. .... 0xww ssss tttt 0100"),
        "dd": ("mw=late as+ mx sel", "000. .... 0xww ssss 0e00 0100"),
    }
    kinds = {"mul": "{}", "mula": "core->acc + {}", "muls": "core->acc - {}"}
    steps = {"ldinc": "as += 4", "lddec": "as -= 4"}
    load = "; mw = load(core, as, 4)"
    table = []
    for direction, (name, step) in enumerate(steps.items()):
        pattern = f"100{direction} 0000 00ww ssss 0000 0100"
        table += single(name, "mw=late as+", pattern, step + load)
    for half, halves in enumerate(("ll", "hl", "lh", "hh")):
        left_shift, right_shift = (16 * (letter == "h") for letter in halves)
        unsigned = f"(int64_t)(uint16_t)(as >> {left_shift}) * (uint16_t)(at >> {right_shift})"
        table += family(*sources["aa"][:2], f"umul.aa.{halves}  {half:04b}  core->acc = {unsigned}")
        for source, (operands, pattern, left, right) in sources.items():
            product = f"(int16_t)({left} >> {left_shift}) * (int16_t)({right} >> {right_shift})"
            for code, (kind, total) in enumerate(kinds.items(), start=1):
                mnemonic, opcode = f"{kind}.{source}.{halves}", f"{code:02b}{half:02b}"
                effect = f"core->acc = sign_extend({total.format(product)}, 40)"
                table += family(operands, pattern, f"{mnemonic}  {opcode}  {effect}")
                if kind == "mula" and source in loading:
                    for direction, (name, step) in enumerate(steps.items()):
                        row = f"{mnemonic}.{name}  {direction}{opcode}  {effect}; {step}{load}"
                        table += family(*loading[source], row)
    return table


BASE = [*ARITHMETIC, *SHIFTS, *MEMORY, *CONTROL, *BOOLEANS, *SPECIAL_REGISTERS, *_mac16()]
