"""The ESP32-S3's vector instructions (PIE). table.py explains the notation.

Stages follow table 1.7-2 of the Technical Reference Manual. `unit` is no register: it stands for
the lane arithmetic, which a shift of an accumulator cannot use in the cycle after another has.
"""

from .table import Instruction, family, single

_MAC_QACC = "qacc_l@late+late qacc_h@late+late unit=late"
_MAC_ACCX = "accx@late+late unit=late"
_LOAD_NEXT = "{}; qu = load_vector(core, as, 16); as += 16"
_STORE_NEXT = "{}; store_vector(core, as, 16, qv); as += 16"
_UNSIMULATED = "unsimulated(core)"

# fmt: off
# The opcode columns: alone, with a load, with a store.
_LANE_WISE = """
    vadds.s8   0 1000  001 1100  0100 1 0010  qz = add_s8(qx, qy)
    vadds.s16  0 0110  010 1101  0100 1 0000  qz = add_s16(qx, qy)
    vadds.s32  0 0111  011 1101  0100 1 0001  qz = add_s32(qx, qy)
    vsubs.s8   1 1111  110 1101  1000 1 0011  qz = subtract_s8(qx, qy)
    vsubs.s16  1 1101  100 1101  1000 1 0001  qz = subtract_s16(qx, qy)
    vsubs.s32  1 1110  101 1101  1000 1 0010  qz = subtract_s32(qx, qy)
    vmax.s8    1 0100  001 1111  0101 1 0000  qz = max_s8(qx, qy)
    vmax.s16   1 0010  001 1101  0100 1 0011  qz = max_s16(qx, qy)
    vmax.s32   1 0011  001 1110  0101 0 0000  qz = max_s32(qx, qy)
    vmin.s8    1 0111  010 1111  0101 0 0010  qz = min_s8(qx, qy)
    vmin.s16   1 0101  010 1110  0101 0 0001  qz = min_s16(qx, qy)
    vmin.s32   1 0110  011 1110  0101 1 0001  qz = min_s32(qx, qy)
"""
_PRODUCTS = """
    vmul.s8   1 1001  100 1100  0101 0 0011  qz = multiply_s8(qx, qy, core->sar)
    vmul.s16  1 1000  011 1111  0101 1 0010  qz = multiply_s16(qx, qy, core->sar)
    vmul.u8   1 1011  110 1100  1000 1 0000  qz = multiply_u8(qx, qy, core->sar)
    vmul.u16  1 1010  101 1100  0101 1 0011  qz = multiply_u16(qx, qy, core->sar)
"""


def _with_loads_and_stores(rows: str, result: str) -> list[Instruction]:
    operands = f"{result} qx qy unit=late"
    return [
        *family(operands, "10zz1110 zy.yyxxx ....0100", rows, name="ee.{}"),
        *family(f"qu=late as+ {operands}", "111000uu y...uzzz xxYY.... ssss111X", rows,
                name="ee.{}.ld.incp", effect=_LOAD_NEXT, column=1),
        *family(f"qv as+ {operands}", "1110.... yvvv.zzz xxYY.... ssss111X", rows,
                name="ee.{}.st.incp", effect=_STORE_NEXT, column=2),
    ]


_CMUL = "qz = multiply_complex(qz, qx, qy, sel, core->sar)"
ARITHMETIC = [
    *_with_loads_and_stores(_LANE_WISE, "qz="),
    *_with_loads_and_stores(_PRODUCTS, "qz=late"),
    *family("qz= qx qy unit=late", "10zz1110 zy.yyxxx ....0100", """
        eq.s8   0 1011  qz = equal_s8(qx, qy)
        eq.s16  0 1001  qz = equal_s16(qx, qy)
        eq.s32  0 1010  qz = equal_s32(qx, qy)
        gt.s8   0 1110  qz = less_s8(qy, qx)
        gt.s16  0 1100  qz = less_s16(qy, qx)
        gt.s32  0 1101  qz = less_s32(qy, qx)
        lt.s8   1 0001  qz = less_s8(qx, qy)
        lt.s16  0 1111  qz = less_s16(qx, qy)
        lt.s32  1 0000  qz = less_s32(qx, qy)
    """, name="ee.vcmp.{}"),
    *single("ee.cmul.s16", "qz=late qx qy sel unit=late", "10zz1110 zy0yyxxx 00ee0100", _CMUL),
    *single("ee.cmul.s16.ld.incp", "qu=late as+ qz=late qx qy sel unit=late",
            "111000uu y000uzzz xxYY11ee ssss111X", _LOAD_NEXT.format(_CMUL)),
    *single("ee.cmul.s16.st.incp", "qv@late as+ qz=late qx qy sel unit=late",
            "11100100 yvvv0zzz xxYY00ee ssss111X", _STORE_NEXT.format(_CMUL)),
    *family("qz+late ax ay unit=late", "11zz1101 z.01xxxx yyyy0100", """
        ee.vrelu.s8   1  qz = leak_s8(qz, broadcast(ax, 1), ay & 31)
        ee.vrelu.s16  0  qz = leak_s16(qz, broadcast(ax, 2), ay & 63)
    """),
    *family("qz=late qx qy as unit=late", "10zz1100 zy.yyxxx ssss0100", """
        ee.vprelu.s8   1  qz = leak_s8(qx, qy, as & 31)
        ee.vprelu.s16  0  qz = leak_s16(qx, qy, as & 63)
    """),
    *family("qz= qx qy", "11zz1101 z.11yy0. xxyx0100", """
        ee.andq  0 0  qz = qx & qy
        ee.orq   1 0  qz = qx | qy
        ee.xorq  0 1  qz = qx ^ qy
    """),
    *single("ee.notq", "qz= qx", "11zz1101 z1111111 xx0x0100", "qz = ~qx"),
    *family("qz= qx", "11xx1101 x0111111 .zzz0100", """
        ee.vsl.32  0  qz = shift_left_32(core, qx)
        ee.vsr.32  1  qz = shift_right_32(qx, core->sar)
    """),
]

# The opcode columns: alone, .ld.ip and .ld.xp, .ld.ip.qup, .ld.xp.qup, .ldbc.incp and its .qup.
_INTO_ACCX = """
    s8.accx   1 0 1  010  010  01110  dot_s8(core, qx, qy)
    s16.accx  1 0 0  000  000  01100  dot_s16(core, qx, qy)
    u8.accx   0 0 1  110  110  10010  dot_u8(core, qx, qy)
    u16.accx  0 0 0  100  100  10000  dot_u16(core, qx, qy)
"""
_INTO_QACC_8 = """
    s8.qacc   1 1 1  011  011  01111  01  accumulate_s8(core, qx, qy)
    u8.qacc   0 1 1  111  111  10011  11  accumulate_u8(core, qx, qy)
"""
_INTO_QACC_16 = """
    s16.qacc  1 1 0  001  001  01101  00  accumulate_s16(core, qx, qy)
    u16.qacc  0 1 0  101  101  10001  10  accumulate_u16(core, qx, qy)
"""
_QUP = "; ql = window(ql, qh, core->sar_byte)"


def _multiply_accumulates(rows: str, state: str) -> list[Instruction]:
    by_immediate, by_register = "qu=late as+ -imm*16 qx qy", "qu=late as+ ad qx qy"
    load = "{}; qu = load_vector(core, as, 16); as += "
    load_unaligned = "{}; qu = load_vector(core, as & ~15u, 16); as += "
    return [
        *family(f"qx qy {state}", "000.1010 0y.yyxxx 1.000100", rows, name="ee.vmulas.{}"),
        *family(f"{by_immediate} {state}", "1111iiuu y000u... xxYYiiii ssss111X", rows,
                name="ee.vmulas.{}.ld.ip", effect=load + "imm", column=1),
        *family(f"{by_register} {state}", "111100uu y001u... xxYYdddd ssss111X", rows,
                name="ee.vmulas.{}.ld.xp", effect=load + "ad", column=1),
        *family(f"{by_immediate} ql+ qh {state}", "0...iiuu yllluhhh xxYYiiii ssss111X", rows,
                name="ee.vmulas.{}.ld.ip.qup", effect=load_unaligned + "imm" + _QUP, column=2),
        *family(f"{by_register} ql+ qh {state}", "1.....uu yllluhhh xxYYdddd ssss111X", rows,
                name="ee.vmulas.{}.ld.xp.qup", effect=load_unaligned + "ad" + _QUP, column=3),
    ]


def _broadcasting_accumulates(rows: str, size: int) -> list[Instruction]:
    operands = f"qu=late as+ qx qy {_MAC_QACC}"
    effect = f"{{}}; qu = load_broadcast(core, as, {size}); as += {size}"
    return [
        *family(operands, "1..u0111 uyuyyxxx ssss0100", rows,
                name="ee.vmulas.{}.ldbc.incp", effect=effect, column=4),
        *family(f"{operands} ql+ qh", "111000uu yllluhhh xxYY10.. ssss111X", rows,
                name="ee.vmulas.{}.ldbc.incp.qup", effect=effect + _QUP, column=4),
    ]


_BY_LANE_8 = "accumulate_s8(core, qx, broadcast(LANES(u8, qy)[sel], 1))"
_BY_LANE_16 = "accumulate_s16(core, qx, broadcast(LANES(u16, qy)[sel], 2))"
ACCUMULATORS = [
    *_multiply_accumulates(_INTO_ACCX, _MAC_ACCX),
    *_multiply_accumulates(_INTO_QACC_8, _MAC_QACC),
    *_multiply_accumulates(_INTO_QACC_16, _MAC_QACC),
    *_broadcasting_accumulates(_INTO_QACC_8, 1),
    *_broadcasting_accumulates(_INTO_QACC_16, 2),
    *single("ee.vsmulas.s8.qacc", f"qx qy sel {_MAC_QACC}",
            "10ee1110 ey0yyxxx 010e0100", _BY_LANE_8),
    *single("ee.vsmulas.s16.qacc", f"qx qy sel {_MAC_QACC}",
            "10ee1110 ey1yyxxx 11000100", _BY_LANE_16),
    *single("ee.vsmulas.s8.qacc.ld.incp", f"qu=late as+ qx qy sel {_MAC_QACC}",
            "111000uu y01euEEE xxYY1100 ssss111X", _LOAD_NEXT.format(_BY_LANE_8)),
    *single("ee.vsmulas.s16.qacc.ld.incp", f"qu=late as+ qx qy sel {_MAC_QACC}",
            "111000uu y111ueee xxYY1100 ssss111X", _LOAD_NEXT.format(_BY_LANE_16)),
    # The manual shows only 0 for these shifts' last operand. ESP-DSP also passes 1, to no effect.
    *family("qz= as sel qacc_l+ qacc_h+ unit", "11zz1101 z111.e10 ssss0100", """
        ee.srcmb.s8.qacc   1  qz = shift_qacc_s8(core, as & 31)
        ee.srcmb.s16.qacc  0  qz = shift_qacc_s16(core, as & 63)
    """),
    *single("ee.srs.accx", "ar= as sel accx+ unit", "01111110 0e01rrrr ssss0100",
            "ar = shift_accx(core, as & 63)"),
    *single("ee.zero.accx", "accx=", "00100101 00001000 00000100", "core->accx = 0"),
    *single("ee.zero.qacc", "qacc_l= qacc_h=", "00100101 00001000 01000100", "zero_qacc(core)"),
    *family("qx qacc_l= qacc_h=", "11xx1101 x1111111 0.1.0100", """
        s8   01  widen_s8(core, qx)
        s16  00  widen_s16(core, qx)
        u8   11  widen_u8(core, qx)
        u16  10  widen_u16(core, qx)
    """, name="ee.mov.{}.qacc"),
]


def _addressed(
    name: str, data: str, step: str, by_immediate: str, by_register: str, effect: str
) -> list[Instruction]:
    """An access that then moves its pointer by an immediate (.ip) or by a register (.xp)."""
    operands = f"{data} as+ {step}"
    table = single(f"ee.{name}.ip", operands, by_immediate, f"{effect}; as += imm")
    if by_register:
        table += single(f"ee.{name}.xp", f"{data} as+ ad", by_register, f"{effect}; as += ad")
    return table


def _vector_access(name: str, data: str, step: str, codes: str, effect: str) -> list[Instruction]:
    with_immediate, high, low = codes.split()
    by_immediate = f"1{with_immediate[0]}uu{with_immediate[1:]} uiiiiiii ssss0100"
    by_register = f"1{high}uu1101 u{low}dddd ssss0100"
    return _addressed(name, data, step, by_immediate, by_register, effect)


def _state_access(name: str, state: str, size: int, code: str, effect: str) -> list[Instruction]:
    return _addressed(name, state, f"-imm*{size}", f"0i{code} 0iiiiiii ssss0100", "", effect)


def _qacc_accesses(half: str, codes: str) -> list[Instruction]:
    load_low, load_high, store_low, store_high = codes.split()
    state, upper = f"qacc_{half}", int(half == "h")
    return [
        *_state_access(f"ld.{state}.l.128", f"{state}+late", 16, load_low,
                       f"write_qacc(core, {upper}, 0, 16, load_vector(core, as, 16))"),
        *_state_access(f"ld.{state}.h.32", f"{state}+late", 4, load_high,
                       f"write_qacc(core, {upper}, 16, 4, load_vector(core, as, 4))"),
        *_state_access(f"st.{state}.l.128", state, 16, store_low,
                       f"store_vector(core, as, 16, read_qacc(core, {upper}, 0, 16))"),
        *_state_access(f"st.{state}.h.32", state, 4, store_high,
                       f"store_vector(core, as, 4, read_qacc(core, {upper}, 16, 4))"),
    ]


def _qacc_widening_load(kind: str, with_immediate: str, with_register: str) -> list[Instruction]:
    return _addressed(f"ldqa.{kind}.128", "qacc_l=late qacc_h=late", "-imm*16",
                      f"0i{with_immediate} 0iiiiiii ssss0100",
                      f"0111{with_register} 0100dddd ssss0100",
                      f"widen_{kind}(core, load_vector(core, as, 16))")


_TWO_FLOATS = "Vector v = load_vector(core, as, 8); fy = v[1]; fx = v[0]"
_FOUR_FLOATS = "Vector v = load_vector(core, as, 16); fz = v[3]; fy = v[2]; fx = v[1]; fw = v[0]"
_INDEXED = "as + LANES(u16, qx)[num] * 4"
MEMORY = [
    *_vector_access("vld.128", "qu=late", "-imm*16", "i0011 0 010",
                    "qu = load_vector(core, as, 16)"),
    *_vector_access("ld.128.usar", "qu=late", "-imm*16", "i0001 0 000",
                    "qu = load_vector(core, as & ~15u, 16); core->sar_byte = as & 15"),
    *_vector_access("vld.l.64", "qu=late", "-imm*8", "i1001 0 011",
                    "qu = with_half(qu, 0, load_vector(core, as, 8))"),
    *_vector_access("vld.h.64", "qu=late", "-imm*8", "i1000 0 110",
                    "qu = with_half(qu, 1, load_vector(core, as, 8))"),
    *_vector_access("vldbc.8", "qu=late", "imm", "10101 0 101", "qu = load_broadcast(core, as, 1)"),
    *_vector_access("vldbc.16", "qu=late", "imm*2", "00101 0 100",
                    "qu = load_broadcast(core, as, 2)"),
    *_vector_access("vldbc.32", "qu=late", "-imm*4", "i0010 0 001",
                    "qu = load_broadcast(core, as, 4)"),
    *_vector_access("vst.128", "qu", "-imm*16", "i1010 0 111", "store_vector(core, as, 16, qu)"),
    *_vector_access("vst.l.64", "qu", "-imm*8", "i0100 1 100", "store_vector(core, as, 8, qu)"),
    *_vector_access("vst.h.64", "qu", "-imm*8", "i1011 1 000",
                    "store_vector(core, as, 8, window(qu, qu, 8))"),
    *family("qu=late as", "11uu1101 u.11..11 ssss0100", """
        ee.vldbc.8   0 10  qu = load_broadcast(core, as, 1)
        ee.vldbc.16  1 00  qu = load_broadcast(core, as, 2)
        ee.vldbc.32  1 01  qu = load_broadcast(core, as, 4)
    """),
    *single("ee.vldhbc.16.incp", "qu=late qv=late as+", "11uu1100 uvvv0010 ssss0100",
            "qu = qv = load_vector(core, as, 16); zip(&qu, &qv, 2); as += 16"),
    *single("ld.qr", "qu=late as -imm*16", "11uu1101 u010iiii ssss0100",
            "qu = load_vector(core, as + imm, 16)"),
    *single("st.qr", "qv@late as -imm*16", "11vv1101 v110iiii ssss0100",
            "store_vector(core, as + imm, 16, qv)"),
    *single("ee.ldxq.32", "qu=late qx as sel num", "1110000e n111euuu xxNN1101 ssss111X",
            f"qu[sel] = load_vector(core, {_INDEXED}, 4)[0]"),
    *single("ee.stxq.32", "qv qx as sel num", "1110011e nvvve000 xxNN0000 ssss111X",
            f"store_vector(core, {_INDEXED}, 4, broadcast(qv[sel], 4))"),
    *_addressed("ldf.64", "fy=late fx=late", "-imm*8", "111000II xxxxIIII yyyy010i ssss111I",
                "xxxx0110 yyyydddd ssss0000", _TWO_FLOATS),
    *_addressed("stf.64", "fy@float_store fx@float_store", "-imm*8",
                "111000II xxxxIIII yyyy011i ssss111I", "xxxx0111 yyyydddd ssss0000",
                "store_vector(core, as, 8, (Vector){fx, fy})"),
    *_addressed("ldf.128", "fz=late fy=late fx=late fw=late", "-imm*16",
                "10000zzz wwwwzyyy xxxxiiii ssss111y", "10001zzz wwwwzyyy xxxxdddd ssss111y",
                _FOUR_FLOATS),
    *_addressed("stf.128", "fz@float_store fy@float_store fx@float_store fw@float_store",
                "-imm*16",
                "10010zzz wwwwzyyy xxxxiiii ssss111y", "10011zzz wwwwzyyy xxxxdddd ssss111y",
                "store_vector(core, as, 16, (Vector){fw, fx, fy, fz})"),
    *_qacc_widening_load("s8", "010001", "0001"),
    *_qacc_widening_load("s16", "000001", "1110"),
    *_qacc_widening_load("u8", "010101", "0000"),
    *_qacc_widening_load("u16", "000101", "1010"),
    *_qacc_accesses("l", "000000 010110 001100 011101"),
    *_qacc_accesses("h", "000110 011110 001101 010010"),
    *_state_access("ld.accx", "accx=late", 8, "001110",
                   "core->accx = LANES(u64, load_vector(core, as, 8))[0] & ACCX_MASK"),
    *_state_access("st.accx", "accx", 8, "000010",
                   "store_vector(core, as, 8, (Vector){core->accx, core->accx >> 32})"),
    *_state_access("ld.ua_state", "ua_state=late", 16, "010000",
                   "core->ua_state = load_vector(core, as, 16)"),
    *_state_access("st.ua_state", "ua_state", 16, "011100",
                   "store_vector(core, as, 16, core->ua_state)"),
]

_REALIGN = "ql = window(ql, qh, core->sar_byte); qu = load_vector(core, as & ~15u, 16)"
MOVES = [
    *single("mv.qr", "qz= qx", "10zz1111 z000xx00 00x00100", "qz = qx"),
    *single("ee.zero.q", "qz=", "11zz1101 z1111111 10100100", "qz = (Vector){0}"),
    *single("ee.movi.32.a", "qx ar= sel", "11xx1101 x111ee01 rrrr0100", "ar = qx[sel]"),
    *single("ee.movi.32.q", "qz= as sel", "11zz1101 z011ee10 ssss0100", "qz[sel] = as"),
    *family("ql+ qh+", "11hh1100 hlll0011 1...0100", """
        ee.vzip.8     101  zip(&ql, &qh, 1)
        ee.vzip.16    011  zip(&ql, &qh, 2)
        ee.vzip.32    100  zip(&ql, &qh, 4)
        ee.vunzip.8   010  unzip(&ql, &qh, 1)
        ee.vunzip.16  000  unzip(&ql, &qh, 2)
        ee.vunzip.32  001  unzip(&ql, &qh, 4)
    """),
    *family("qh+ ql+ num", "11hh1100 hlll..10 nnnn0100", """
        ee.slci.2q  01  shift_pair_up(&ql, &qh, num + 1)
        ee.srci.2q  10  shift_pair_down(&ql, &qh, num + 1)
    """),
    *family("qh+ ql+ as+ ad", "1.hh0110 hllldddd ssss0100", """
        ee.slcxxp.2q  0  shift_pair_up(&ql, &qh, (as & 15) + 1); as += ad
        ee.srcxxp.2q  1  shift_pair_down(&ql, &qh, (as & 15) + 1); as += ad
    """),
    *single("ee.src.q", "qz= ql qh", "11hh1100 hlll0011 0zzz0100",
            "qz = window(ql, qh, core->sar_byte)"),
    *single("ee.src.q.qup", "qz= ql+ qh", "11hh1100 hlll0111 0zzz0100",
            "qz = window(ql, qh, core->sar_byte); ql = qh"),
    *single("ee.src.q.ld.ip", "qu=late as+ -imm*16 ql+ qh", "111000II ihhhIuuu llII00ii ssss111L",
            f"{_REALIGN}; as += imm"),
    *single("ee.src.q.ld.xp", "qu=late as+ ad ql+ qh", "11101000 0hhh0uuu ll00dddd ssss111L",
            f"{_REALIGN}; as += ad"),
    *single("ee.srcq.128.st.incp", "ql qh as+", "11hh1100 hlll1110 ssss0100",
            "store_vector(core, as, 16, window(ql, qh, core->sar_byte)); as += 16"),
]

# These are encoded and decoded, but nothing independent was at hand to check their effects by.
FFT = [
    *single("ee.fft.r2bf.s16", "qz= qw= qx qy sel", "11zz1100 zwwwyy0e xxyx0100", _UNSIMULATED),
    *single("ee.fft.r2bf.s16.st.incp", "qz= qx qy as+ num",
            "11101000 nyyy1zzz xx0N0100 ssss111X", _UNSIMULATED),
    *single("ee.fft.cmul.s16.ld.xp", "qu= as+ ad qz= qx qy sel",
            "110111ee uyyyezzz xxUUdddd ssss111X", _UNSIMULATED),
    *single("ee.fft.cmul.s16.st.xp", "qx qy qv as+ ad sel num imm",
            "10101iin eyyynvvv xxEEdddd ssss111X", _UNSIMULATED),
    *family("qu= as+ qz= qw= qx qy qm sel", "1101..ew zyyywmmm xxZZwuuu ssss111X", f"""
        ld.incp       00  {_UNSIMULATED}
        ld.incp.uaup  01  {_UNSIMULATED}
        ld.r32.decp   10  {_UNSIMULATED}
    """, name="ee.fft.ams.s16.{}"),
    *single("ee.fft.ams.s16.st.incp", "qv qz= at+ as+ qx qy qm sel",
            "10100ezz mvvvzxxx yyMMssss tttt111Y", _UNSIMULATED),
    *single("ee.fft.vst.r32.decp", "qv as+ num", "11vv1101 v0110n11 ssss0100", _UNSIMULATED),
    *single("ee.bitrev", "qz= as+", "11zz1101 z1111011 ssss0100", _UNSIMULATED),
]
# fmt: on


def _user_registers() -> list[Instruction]:
    """`rur` and `wur`, which reach PIE's state a word at a time. This is the order of numbers."""
    words = {"accx": 2, "qacc_h": 5, "qacc_l": 5, "gpio_out": 1}
    words |= {"sar_byte": 1, "fft_bit_width": 1, "ua_state": 4}
    registers = [(state, word) for state, count in words.items() for word in range(count)]
    table = []
    for number, (state, word) in enumerate(registers):
        if state == "gpio_out":
            continue
        name, tracked = (f"{state}_{word}", state) if words[state] > 1 else (state, "")
        table += single(
            f"rur.{name}",
            f"ar=special {tracked}",
            f"1110 0011 rrrr {number:08b} 0000",
            f"ar = read_user(core, USER_{state.upper()}, {word})",
        )
        table += single(
            f"wur.{name}",
            f"at {tracked and tracked + '=special'}",
            f"1111 0011 {number:08b} tttt 0000",
            f"write_user(core, USER_{state.upper()}, {word}, at)",
        )
    return table


PIE = [*ARITHMETIC, *ACCUMULATORS, *MEMORY, *MOVES, *FFT, *_user_registers()]
