"""The single-precision FPU's instructions. table.py explains the notation.

Effects see a float register as its 32 bits. The steps of the hardware's division and square root
sequences are left out: firmware/sim has its own routines.
"""

from .table import family, single

# fmt: off
FLOAT = [
    *family("fr=float fs@late ft@late", "00.. 1010 rrrr ssss tttt 0000", """
        add.s  00  fr = float_result(F(fs) + F(ft), ft, fs, 0)
        sub.s  01  fr = float_result(F(fs) - F(ft), ft, fs, 0)
        mul.s  10  fr = float_result(F(fs) * F(ft), ft, fs, 0)
    """),
    *family("fr@late+float fs@late ft@late", "010. 1010 rrrr ssss tttt 0000", """
        madd.s  0  fr = float_result(fmaf(F(fs), F(ft), F(fr)), fr, ft, fs)
        msub.s  1  fr = float_result(fmaf(-F(fs), F(ft), F(fr)), fr, ft, fs)
    """),
    *family("ar=to_integer fs@late imm", "1... 1010 rrrr ssss iiii 0000", """
        round.s   000  ar = to_signed(nearbyint(scaled(fs, imm)))
        trunc.s   001  ar = to_signed(trunc(scaled(fs, imm)))
        floor.s   010  ar = to_signed(floor(scaled(fs, imm)))
        ceil.s    011  ar = to_signed(ceil(scaled(fs, imm)))
        utrunc.s  110  ar = to_unsigned(trunc(scaled(fs, imm)))
    """),
    *family("fr=float as imm", "110. 1010 rrrr ssss iiii 0000", """
        float.s   0  fr = float_bits((float)S32(as) / (1 << imm))
        ufloat.s  1  fr = float_bits((float)as / (1 << imm))
    """),
    *family("fr=float_move fs@late", "1111 1010 rrrr ssss 0... 0000", """
        mov.s  000  fr = fs
        abs.s  001  fr = fs & ~SIGN_BIT
        neg.s  110  fr = fs ^ SIGN_BIT
    """),
    *single("const.s", "fr=float_move imm", "1111 1010 rrrr 00ii 0011 0000",
            "fr = float_bits(imm == 3 ? 0.5f : imm)"),
    *single("rfr", "ar=float_move fs@late", "1111 1010 rrrr ssss 0100 0000", "ar = fs"),
    *single("wfr", "fr=float_move as", "1111 1010 rrrr ssss 0101 0000", "fr = as"),
    *family("br=float_move fs@late ft@late", "0... 1011 rrrr ssss tttt 0000", """
        un.s   001  br = isunordered(F(fs), F(ft))
        oeq.s  010  br = F(fs) == F(ft)
        ueq.s  011  br = !islessgreater(F(fs), F(ft))
        olt.s  100  br = F(fs) < F(ft)
        ult.s  101  br = !(F(fs) >= F(ft))
        ole.s  110  br = F(fs) <= F(ft)
        ule.s  111  br = !(F(fs) > F(ft))
    """),
    *family("fr=float_move fs@late at", "10.. 1011 rrrr ssss tttt 0000", """
        moveqz.s  00  if (at == 0) fr = fs
        movnez.s  01  if (at != 0) fr = fs
        movltz.s  10  if (S32(at) < 0) fr = fs
        movgez.s  11  if (S32(at) >= 0) fr = fs
    """),
    *family("fr=float_move fs@late bt", "110. 1011 rrrr ssss tttt 0000", """
        movf.s  0  if (!bt) fr = fs
        movt.s  1  if (bt) fr = fs
    """),
    *single("lsi", "ft=late as imm*4", "iiiiiiii 0000 ssss tttt 0011",
            "ft = load(core, as + imm, 4)"),
    *single("lsip", "ft=late as+ imm*4", "iiiiiiii 1000 ssss tttt 0011",
            "ft = load(core, as, 4); as += imm"),
    *single("lsx", "fr=late as at", "0000 1000 rrrr ssss tttt 0000",
            "fr = load(core, as + at, 4)"),
    *single("lsxp", "fr=late as+ at", "0001 1000 rrrr ssss tttt 0000",
            "fr = load(core, as, 4); as += at"),
    *single("ssi", "ft@float_store as imm*4", "iiiiiiii 0100 ssss tttt 0011",
            "store(core, as + imm, 4, ft)"),
    *single("ssip", "ft@float_store as+ imm*4", "iiiiiiii 1100 ssss tttt 0011",
            "store(core, as, 4, ft); as += imm"),
    *single("ssx", "fr@float_store as at", "0100 1000 rrrr ssss tttt 0000",
            "store(core, as + at, 4, fr)"),
    *single("ssxp", "fr@float_store as+ at", "0101 1000 rrrr ssss tttt 0000",
            "store(core, as, 4, fr); as += at"),
]
# fmt: on
